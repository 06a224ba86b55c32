//! The primitives that a device supplies. Everything else is composed from them in `ops`.

mod cpu;
#[cfg_attr(not(feature = "_gpu"), path = "no_gpu.rs")]
pub(crate) mod gpu;
mod reference;
mod resident;

pub(crate) use resident::{Arranged, Resident};
use sievegrad_cpu::{Blocks, Groups};

use crate::ops::{Elementwise, Extreme, IndexMap, Reduction};
use crate::sparse::{Layout, Packed};
use crate::tensor::{Array, Memory};
use crate::{DType, Device, Error, Result};

pub(crate) type Backend = &'static dyn Primitives;

/// The operands of a sparse x dense product.
#[derive(Clone, Copy)]
pub(crate) struct Spmm<'a> {
    pub layout: &'a Layout,
    /// `[nnz, heads]`
    pub values: &'a Array,
    /// `[cols, heads, width]`
    pub x: &'a Array,
    pub heads: usize,
    pub width: usize,
}

/// A format with product kernels of its own.
#[derive(Clone, Copy)]
pub(crate) enum Packing<'a> {
    Blocks(&'a Blocks),
    Groups(&'a Groups),
}

/// The operands and result of [`Primitives::spmm_extreme`], which say which terms won.
#[derive(Clone, Copy)]
pub(crate) struct Winners<'a> {
    pub values: &'a Array,
    pub x: &'a Array,
    pub best: &'a Array,
}

/// Callers have checked shapes, indices, dtypes and devices, and know the result's shape. Unless a
/// method says otherwise, operands and result have one dtype. The methods that give an `Option`
/// are fast paths, whose twins run instead.
pub(crate) trait Primitives: Sync {
    fn upload(&self, bytes: &[u8], _dtype: DType) -> Result<Memory> {
        let mut buffer = sievegrad_cpu::Buffer::new::<u8>(bytes.len())?;
        sievegrad_cpu::concat(&Default::default(), &[bytes], 1, buffer.as_mut_slice());
        Ok(Memory::Host(buffer))
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    /// A hash of the elements' bits, in their order.
    fn checksum(&self, x: &Array) -> Result<u32> {
        let mut hash = flate2::Crc::new();
        hash.update(x.bytes());
        Ok(hash.sum())
    }

    fn cast(&self, x: &Array, to: DType) -> Result<Memory>;

    /// `op` of the inputs, each of any dtype and broadcast to `shape`, as `dtype`.
    fn map(
        &self,
        op: Elementwise,
        inputs: &[&Array],
        shape: &[usize],
        dtype: DType,
    ) -> Result<Memory>;

    /// `x` read as `shape` through `strides`.
    fn restride(&self, x: &Array, shape: &[usize], strides: &[usize]) -> Result<Memory>;

    /// Reduces the middle of `[outer, len, inner]`.
    fn reduce(&self, op: Reduction, x: &Array, shape: [usize; 3]) -> Result<Memory>;

    /// Along the middle of `[outer, len, inner]`, for f32 or f64.
    fn sum_of_squares(&self, _x: &Array, _shape: [usize; 3]) -> Result<Option<Memory>> {
        Ok(None)
    }

    /// Along the last axis, which is not empty, for f32 or f64.
    fn softmax(&self, _x: &Array, _is_log: bool) -> Result<Option<Memory>> {
        Ok(None)
    }

    /// The first position of the extreme along the middle of `[outer, len, inner]`, as i64.
    fn locate(&self, which: Extreme, x: &Array, shape: [usize; 3]) -> Result<Memory>;

    /// `[batch, rows, depth] x [batch, depth, cols]`, for matrices that may be stored transposed.
    fn matmul(&self, operands: [(&Array, bool); 2], sizes: [usize; 4]) -> Result<Memory>;

    fn dropout(&self, x: &Array, rate: f64, seed: u64) -> Result<Memory>;

    /// Row `i` of each slab of the result is row `map[i]` of that of `x`, `[outer, bound, width]`.
    fn gather(&self, map: &IndexMap, x: &Array, sizes: [usize; 3]) -> Result<Memory>;

    /// Row `i` of each slab of each part is added to row `map[i]` of `[outer, bound, width]` zeros.
    fn scatter_add(&self, parts: &[(&IndexMap, &Array)], sizes: [usize; 3]) -> Result<Memory>;

    /// Puts row `i` of `rows` in place of row `map[i]` of `target`. No row is named twice.
    fn overwrite_rows(&self, target: &mut Memory, map: &IndexMap, rows: &Array) -> Result<()> {
        let Memory::Host(target) = target else { unreachable!("this back end is the host's") };
        let (target, rows) = (target.as_mut_slice::<u8>(), rows.bytes());
        let places = map.rows()?;
        for (index, row) in rows.chunks_exact((rows.len() / map.len().max(1)).max(1)).enumerate() {
            target[places.get(index) * row.len()..][..row.len()].copy_from_slice(row);
        }
        Ok(())
    }

    /// Each of the `outer` slabs of the result is that slab of every part in turn.
    fn concat(&self, parts: &[&Array], outer: usize) -> Result<Memory>;

    /// Reduces each row's entries of `x`, `[nnz, width]`. A row with none gives 0.
    fn segment_reduce(
        &self,
        op: Reduction,
        layout: &Layout,
        x: &Array,
        width: usize,
    ) -> Result<Memory>;

    fn segment_softmax(
        &self,
        _layout: &Layout,
        _x: &Array,
        _width: usize,
    ) -> Result<Option<Memory>> {
        Ok(None)
    }

    /// The gradient behind a softmax, from it and its own gradient.
    fn segment_softmax_gradient(
        &self,
        _layout: &Layout,
        _y_and_g: [&Array; 2],
        _width: usize,
    ) -> Result<Option<Memory>> {
        Ok(None)
    }

    fn spmm(&self, product: Spmm) -> Result<Memory>;

    /// The transpose of a layout times a vector, with the bits that [`spmm`](Self::spmm) would give.
    fn transposed_spmv(
        &self,
        _layout: &Layout,
        _values: &Array,
        _x: &Array,
    ) -> Result<Option<Memory>> {
        Ok(None)
    }

    /// A product of one head in half precision, with its result left in f32.
    fn widening_spmm(&self, _product: Spmm) -> Result<Option<Memory>> {
        Ok(None)
    }

    fn spmm_many(&self, products: &[Spmm]) -> Result<Vec<Memory>> {
        products.iter().map(|&product| self.spmm(product)).collect()
    }

    /// Whether [`packed_spmm`](Self::packed_spmm) is worth asking.
    fn has_packed_kernels(&self) -> bool {
        false
    }

    fn packed_spmm(
        &self,
        _packed: &Packed,
        _values: &Array,
        _x: &Array,
        _width: usize,
    ) -> Result<Option<Memory>> {
        Ok(None)
    }

    /// `x @ A.T + bias`, for `x` `[tokens, cols]`.
    fn linear(
        &self,
        _layout: &Layout,
        _values: &Array,
        _x: &Array,
        _bias: Option<&Array>,
    ) -> Result<Option<Memory>> {
        Ok(None)
    }

    /// `[nnz, heads]` dot products of `[_, heads, width]` operands.
    fn sddmm(
        &self,
        layout: &Layout,
        left: &Array,
        right: &Array,
        heads_and_width: [usize; 2],
    ) -> Result<Memory>;

    /// A product of one head that takes each element's extreme term, or 0 if there is none.
    fn spmm_extreme(&self, which: Extreme, product: Spmm) -> Result<Memory>;

    /// A product of one head that sums only winning terms. If `transposed`, so are the layout and
    /// both sets of values.
    fn winning_spmm(&self, winners: Winners, product: Spmm, transposed: bool) -> Result<Memory>;

    /// An SDDMM that sums only winning terms.
    fn winning_sddmm(
        &self,
        winners: Winners,
        layout: &Layout,
        operands: [&Array; 2],
    ) -> Result<Memory>;

    /// For matrices `a`, `b` and `c`, given the values of `a` and `b`: `a @ b` at the entries of `c`.
    /// Scratch space that grows with the work stays within `room` bytes.
    fn masked_product(
        &self,
        layouts: [&Layout; 3],
        values: [&Array; 2],
        room: usize,
    ) -> Result<Memory>;

    /// For matrices `a`, `b` and `c`, given the values of `c` and `b`: `c @ b.T` at the entries of `a`.
    fn masked_gradient(
        &self,
        layouts: [&Layout; 3],
        values: [&Array; 2],
        room: usize,
    ) -> Result<Memory>;
}

impl Device {
    pub(crate) fn backend(self) -> Result<Backend> {
        match self {
            Device::Cpu => Ok(&cpu::Cpu),
            Device::Reference => Ok(&reference::Reference),
            _ => gpu::open(self).map(|(primitives, _)| primitives),
        }
    }

    /// What works on patterns there, if this is a GPU.
    pub(crate) fn resident(self) -> Result<Option<&'static dyn Resident>> {
        self.is_gpu().then(|| gpu::open(self).map(|(_, resident)| resident)).transpose()
    }

    fn not_built(self) -> Error {
        Error::Device(format!(
            "{self} needs a build of sievegrad with the `{}` feature",
            self.kind()
        ))
    }
}
