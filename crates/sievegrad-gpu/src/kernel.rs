//! What all kernels share: how one is declared, specialized and launched.
//!
//! A *team* is a few neighbouring lanes that work on the same entries, each lane on its own
//! vector of the dense operand's row, so that a team's load is one contiguous run.

use std::hash::{Hash, Hasher};

use cubecl::prelude::*;

use crate::driver::{Allocation, Launch};
use crate::element::{N, Out, Stored, Wide};
use crate::error::require;
use crate::index::List;
use crate::{Buffer, Error, Gpu, Kind, Result, source};

/// Lanes per cube.
pub(crate) const CUBE: usize = 256;

/// Eight lanes of 16 bytes read a whole cache line, and fit in the narrowest subgroup we run on.
pub(crate) const WIDEST_TEAM: usize = 8;

/// Lanes that it takes to keep a large card busy.
pub(crate) const LANES_TO_FILL: usize = 200_000;

/// What [`Stored`], [`Wide`], [`Out`] and [`N`] stand for in one form of a kernel.
#[derive(Debug, Clone, Copy, Hash)]
pub(crate) struct Types {
    pub stored: Kind,
    pub wide: Kind,
    pub out: Kind,
    pub vector: usize,
}

impl Types {
    /// For a kernel that names none of them.
    pub const INDICES: Self =
        Self { stored: Kind::I32, wide: Kind::I32, out: Kind::I32, vector: 1 };

    pub fn of(kind: Kind) -> Self {
        Self { stored: kind, wide: kind.wide(), out: kind, vector: 1 }
    }

    pub fn giving(self, out: Kind) -> Self {
        Self { out, ..self }
    }

    /// With loads of up to 16 bytes that divide `width`, so that every row is aligned.
    pub fn across(self, width: usize) -> Self {
        Self { vector: (16 / self.wide.bytes()).min(1 << width.trailing_zeros().min(2)), ..self }
    }
}

/// The smallest team that covers a row of `vectors`, up to the widest.
pub(crate) fn team_for(vectors: usize) -> usize {
    vectors.next_power_of_two().min(WIDEST_TEAM)
}

/// How many cubes run. A kernel must ignore any surplus.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub cubes: usize,
    /// How many should fit on a multiprocessor, which decides each lane's registers.
    pub resident: usize,
}

impl Grid {
    pub fn cubes(cubes: usize) -> Self {
        Self { cubes, resident: 2 }
    }

    pub fn lanes(count: usize) -> Self {
        Self::cubes(count.div_ceil(CUBE))
    }
}

/// This lane's number in the grid. The lanes from `count` on end here.
#[cube]
pub(crate) fn lane_below(count: usize) -> usize {
    let lane = CUBE_POS * CUBE + UNIT_POS as usize;
    if lane >= count {
        terminate!();
    }
    lane
}

/// A buffer that a kernel stores to.
pub(crate) struct Write<'a>(pub &'a Buffer);

/// The arguments of one launch, and what tells its compiled form from others.
pub(crate) struct Call<'a> {
    gpu: &'a Gpu,
    name: &'static str,
    types: Types,
    key: Key,
    buffers: Vec<(&'a Allocation, bool)>,
    sizes: Vec<u32>,
    is_on_one_device: bool,
}

/// Keeps all that is hashed, so that equal keys mean equal kernels.
struct Key(Vec<u8>);

impl Hasher for Key {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("only its bytes are used")
    }
}

/// What can be passed to a kernel at run time: buffers, sizes, and slices of either.
pub(crate) trait Argument<'a> {
    fn bind(&self, call: &mut Call<'a>);
}

/// Makes the kernel's parameter for an [`Argument`].
pub(crate) trait Declare<Parameter> {
    fn declare(&self, builder: &mut KernelBuilder) -> Parameter;
}

impl<'a> Argument<'a> for &'a Buffer {
    fn bind(&self, call: &mut Call<'a>) {
        call.add(self, false);
    }
}

impl<'a> Argument<'a> for &'a List {
    fn bind(&self, call: &mut Call<'a>) {
        call.add(self, false);
    }
}

impl<'a> Argument<'a> for Write<'a> {
    fn bind(&self, call: &mut Call<'a>) {
        call.add(self.0, true);
    }
}

impl Argument<'_> for usize {
    fn bind(&self, call: &mut Call) {
        call.sizes.push(*self as u32);
    }
}

impl<'a, A: Argument<'a>> Argument<'a> for &[A] {
    fn bind(&self, call: &mut Call<'a>) {
        call.specialize(self.len());
        self.iter().for_each(|argument| argument.bind(call));
    }
}

macro_rules! arrays {
    ($($Argument:ty => $method:ident),*) => {$(
        impl<T: CubePrimitive> Declare<NativeExpand<Array<T>>> for $Argument {
            fn declare(&self, builder: &mut KernelBuilder) -> NativeExpand<Array<T>> {
                builder.$method(T::as_type(&builder.scope)).into()
            }
        }
    )*};
}
arrays!(&Buffer => input_array, &List => input_array, Write<'_> => output_array);

impl Declare<NativeExpand<usize>> for usize {
    fn declare(&self, builder: &mut KernelBuilder) -> NativeExpand<usize> {
        <usize as LaunchArg>::expand(&(), builder)
    }
}

impl<T: CubeType, A: Declare<T::ExpandType>> Declare<SequenceExpand<T>> for &[A] {
    fn declare(&self, builder: &mut KernelBuilder) -> SequenceExpand<T> {
        let mut all = Sequence::__expand_new(&mut builder.scope);
        for argument in *self {
            let parameter = argument.declare(builder);
            all.__expand_push_method(&mut builder.scope, parameter);
        }
        all
    }
}

impl<'a> Call<'a> {
    pub fn new(gpu: &'a Gpu, name: &'static str, types: Types) -> Self {
        let mut call = Self {
            gpu,
            name,
            types,
            key: Key(Vec::with_capacity(128)),
            buffers: Vec::with_capacity(12),
            sizes: Vec::with_capacity(32),
            is_on_one_device: true,
        };
        call.specialize((name, types));
        call
    }

    fn add(&mut self, buffer: &'a Buffer, is_written: bool) {
        self.is_on_one_device &= std::ptr::eq(buffer.gpu(), self.gpu);
        self.buffers.push((buffer.allocation(), is_written));
    }

    /// Each value of `constant` gets its own compiled kernel.
    pub fn specialize(&mut self, constant: impl Hash) {
        constant.hash(&mut self.key);
    }

    /// Queues the kernel. `expand` writes it, the first time, from parameters that it declares in
    /// the order that the arguments were bound.
    ///
    /// # Safety
    /// Nothing is bounds-checked: the kernel must keep all of its accesses within its buffers.
    pub unsafe fn run(
        mut self,
        grid: Grid,
        expand: &dyn Fn(&mut Scope, &mut KernelBuilder),
    ) -> Result<()> {
        let (name, types) = (self.name, self.types);
        require(self.is_on_one_device, "an operand is on another device")?;
        if !self.gpu.supports(types.wide) {
            return Err(Error::Unsupported(types.wide));
        }
        if grid.cubes == 0 {
            return Ok(());
        }
        let define = || {
            let mut builder = KernelBuilder::new();
            let scope = &mut builder.scope;
            AddressType::U32.register(scope);
            scope.register_type::<Stored>(types.stored.storage());
            scope.register_type::<Wide>(types.wide.storage());
            scope.register_type::<Out>(types.out.storage());
            scope.register_size::<N>(types.vector);
            let mut body = scope.clone();
            expand(&mut body, &mut builder);
            builder.scope = body;
            let settings = KernelSettings::default().kernel_name(name);
            builder.build(settings.cube_dim(CubeDim::new_1d(CUBE as u32)))
        };
        let define = || source::export(name, &define, grid.resident).map(|()| define());
        // CubeCL's parameter block: the sizes, then two lengths per array, which no kernel reads.
        self.sizes.resize(self.sizes.len().next_multiple_of(2) + 2 * self.buffers.len(), 0);
        let launch = Launch {
            name,
            key: &self.key.0,
            define: &define,
            grid,
            buffers: &self.buffers,
            parameters: &self.sizes,
        };
        // SAFETY: the caller's promise.
        unsafe { self.gpu.driver.launch(launch) }
    }
}

/// Queues a `#[cube]` function on its run-time arguments, and then on its `#[comptime]` ones in
/// brackets. It is as unsafe as [`Call::run`].
macro_rules! launch {
    ($gpu:expr, $grid:expr, $types:expr, $kernel:ident($($argument:expr),*) $(, [$($constant:expr),*])?) => {{
        use $crate::kernel::{Argument, Call, Declare};
        let mut call = Call::new($gpu, stringify!($kernel), $types);
        $(Argument::bind(&$argument, &mut call);)*
        $($(call.specialize($constant);)*)?
        call.run($grid, &|scope, builder| {
            $kernel::expand(scope, $(Declare::declare(&$argument, builder),)* $($($constant),*)?);
        })
    }};
}
pub(crate) use launch;
