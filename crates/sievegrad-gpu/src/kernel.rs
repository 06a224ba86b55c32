//! What all kernels share: how one is named and specialized, and the launch geometry.
//!
//! A *team* is a few neighbouring lanes that work on the same entries, each lane on its own
//! vector of the dense operand's row, so that a team's load is one contiguous run.

use cubecl::prelude::*;

use crate::Precision;

/// Four neighbouring elements, loaded at once.
pub(crate) type Quad<T> = Vector<T, Const<4>>;

/// Lanes per cube.
pub(crate) const CUBE: usize = 256;

/// Eight lanes of 16 bytes read a whole cache line, and fit in the narrowest subgroup we run on.
pub(crate) const WIDEST_TEAM: usize = 8;

/// One compiled form of a `#[cube]` function.
#[derive(Clone, Copy)]
pub(crate) struct Kernel {
    pub variant: Variant,
    /// How many cubes should fit on a multiprocessor, which decides each lane's registers.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub resident_cubes: usize,
    /// Declares the function's parameters and expands it.
    pub expand: fn(&mut Signature, Variant),
}

/// What tells compiled kernels apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Variant {
    pub name: &'static str,
    pub precision: Precision,
    /// Elements per load.
    pub vector: usize,
    /// Its `#[comptime]` arguments.
    pub constants: [usize; 3],
}

/// A kernel's parameters. A launch passes buffers and sizes in the order that they are declared.
pub(crate) struct Signature(KernelBuilder);

impl Signature {
    pub fn input<T: CubePrimitive>(&mut self) -> NativeExpand<Array<T>> {
        self.0.input_array(T::as_type(&self.0.scope)).into()
    }

    pub fn output<T: CubePrimitive>(&mut self) -> NativeExpand<Array<T>> {
        self.0.output_array(T::as_type(&self.0.scope)).into()
    }

    pub fn size(&mut self) -> NativeExpand<usize> {
        <usize as LaunchArg>::expand(&(), &mut self.0)
    }

    pub fn scope(&mut self) -> &mut Scope {
        &mut self.0.scope
    }
}

/// The [`Kernel`] for `$function<F, N>`, whose parameters are arrays, then sizes, then constants.
macro_rules! kernel {
    ($function:ident($precision:expr, $vector:expr; $($array:ident: $access:ident),*; $($size:ident),*; $($constant:ident),*)) => {{
        fn expand<F: Float, N: Size>(signature: &mut $crate::kernel::Signature, constants: [usize; 3]) {
            $(let $array = signature.$access();)*
            $(let $size = signature.size();)*
            let [$($constant,)* ..] = constants;
            $function::expand::<F, N>(signature.scope(), $($array,)* $($size,)* $($constant),*);
        }
        let mut constants = [$($constant),*].into_iter();
        $crate::kernel::Kernel {
            variant: $crate::kernel::Variant {
                name: stringify!($function),
                precision: $precision,
                vector: $vector,
                constants: std::array::from_fn(|_| constants.next().unwrap_or(0)),
            },
            resident_cubes: 2,
            expand: |signature, variant| match (variant.precision, variant.vector) {
                (Precision::F32, 4) => expand::<f32, Const<4>>(signature, variant.constants),
                (Precision::F32, 2) => expand::<f32, Const<2>>(signature, variant.constants),
                (Precision::F32, _) => expand::<f32, Const<1>>(signature, variant.constants),
                (Precision::F64, 2) => expand::<f64, Const<2>>(signature, variant.constants),
                (Precision::F64, _) => expand::<f64, Const<1>>(signature, variant.constants),
            },
        }
    }};
}
pub(crate) use kernel;

impl KernelMetadata for Kernel {
    fn name(&self) -> &'static str {
        self.variant.name
    }

    fn id(&self) -> KernelId {
        KernelId::new::<Self>().info(self.variant).cube_dim(CubeDim::new_1d(CUBE as u32))
    }

    fn address_type(&self) -> StorageType {
        AddressType::U32.unsigned_type()
    }
}

impl CubeKernel for Kernel {
    fn define(&self) -> KernelDefinition {
        let mut signature = Signature(KernelBuilder::new());
        AddressType::U32.register(signature.scope());
        (self.expand)(&mut signature, self.variant);
        let settings = KernelSettings::default().kernel_name(self.name());
        signature.0.build(settings.cube_dim(CubeDim::new_1d(CUBE as u32)))
    }
}

/// Elements per load: up to 16 bytes, and a divisor of `width` so that every row is aligned.
pub(crate) fn vector_size(width: usize, precision: Precision) -> usize {
    (16 / precision.bytes()).min(1 << width.trailing_zeros().min(2))
}

/// The smallest team that covers a row of `vectors`, up to the widest.
pub(crate) fn team_for(vectors: usize) -> usize {
    vectors.next_power_of_two().min(WIDEST_TEAM)
}
