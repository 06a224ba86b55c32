//! The primitives that a device supplies. Everything else is composed from them in `ops`.

mod cpu;
#[cfg_attr(not(any(feature = "cuda", feature = "vulkan")), path = "no_gpu.rs")]
pub(crate) mod gpu;
mod reference;

use sievegrad_cpu::{Blocks, Groups};

use crate::ops::{Elementwise, Extreme, IndexMap, Reduction};
use crate::sparse::Layout;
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
/// method says otherwise, operands and result have one dtype. What a device leaves out is an error,
/// except for the methods that give an `Option`: those are fast paths, whose twins run instead.
pub(crate) trait Primitives: Sync {
    fn device(&self) -> Device;

    fn upload(&self, bytes: &[u8]) -> Result<Memory> {
        let mut buffer = sievegrad_cpu::Buffer::new::<u8>(bytes.len())?;
        buffer.as_mut_slice().copy_from_slice(bytes);
        Ok(Memory::Host(buffer))
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    /// A hash of the elements' bits, in their order.
    fn checksum(&self, x: &Array) -> Result<u32> {
        let mut hash = flate2::Crc::new();
        hash.update(x.to(Device::Cpu)?.bytes());
        Ok(hash.sum())
    }

    fn cast(&self, _x: &Array, _to: DType) -> Result<Memory> {
        Err(self.unsupported("to_dtype"))
    }

    /// `op` of the inputs, each of any dtype and broadcast to `shape`, as `dtype`.
    fn map(
        &self,
        op: Elementwise,
        _inputs: &[&Array],
        _shape: &[usize],
        _dtype: DType,
    ) -> Result<Memory> {
        Err(self.unsupported(op.name()))
    }

    /// `x` read as `shape` through `strides`.
    fn restride(&self, _x: &Array, _shape: &[usize], _strides: &[usize]) -> Result<Memory> {
        Err(self.unsupported("transposing or broadcasting a dense tensor"))
    }

    /// Reduces the middle of `[outer, len, inner]`.
    fn reduce(&self, op: Reduction, _x: &Array, _shape: [usize; 3]) -> Result<Memory> {
        Err(self.unsupported(op.name()))
    }

    /// The first position of the extreme along the middle of `[outer, len, inner]`, as i64.
    fn locate(&self, _which: Extreme, _x: &Array, _shape: [usize; 3]) -> Result<Memory> {
        Err(self.unsupported("argmax or argmin"))
    }

    /// `[batch, rows, depth] x [batch, depth, cols]`, for matrices that may be stored transposed.
    fn matmul(&self, _operands: [(&Array, bool); 2], _sizes: [usize; 4]) -> Result<Memory> {
        Err(self.unsupported("dense matmul"))
    }

    fn dropout(&self, _x: &Array, _rate: f64, _seed: u64) -> Result<Memory> {
        Err(self.unsupported("dropout"))
    }

    /// Row `i` of each slab of the result is row `map[i]` of that of `x`, `[outer, bound, width]`.
    fn gather(&self, map: &IndexMap, x: &Array, sizes: [usize; 3]) -> Result<Memory>;

    /// Row `i` of each slab of each part is added to row `map[i]` of `[outer, bound, width]` zeros.
    fn scatter_add(&self, _parts: &[(&IndexMap, &Array)], _sizes: [usize; 3]) -> Result<Memory> {
        Err(self.unsupported("scatter_add"))
    }

    /// Puts row `i` of `rows` in place of row `map[i]` of `target`. No row is named twice.
    fn overwrite_rows(&self, target: &mut Memory, map: &IndexMap, rows: &Array) -> Result<()> {
        let Memory::Host(target) = target else { return Err(self.unsupported("updating rows")) };
        let (target, rows) = (target.as_mut_slice::<u8>(), rows.bytes());
        for (index, row) in rows.chunks_exact((rows.len() / map.len().max(1)).max(1)).enumerate() {
            target[map.get(index) * row.len()..][..row.len()].copy_from_slice(row);
        }
        Ok(())
    }

    /// Each of the `outer` slabs of the result is that slab of every part in turn.
    fn concat(&self, _parts: &[&Array], _outer: usize) -> Result<Memory> {
        Err(self.unsupported("concat"))
    }

    /// Reduces each row's entries of `x`, `[nnz, width]`. A row with none gives 0.
    fn segment_reduce(
        &self,
        op: Reduction,
        _layout: &Layout,
        _x: &Array,
        _width: usize,
    ) -> Result<Memory> {
        Err(self.unsupported(&format!("sparse {}", op.name())))
    }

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

    fn spmm_many(&self, products: &[Spmm]) -> Result<Vec<Memory>> {
        products.iter().map(|&product| self.spmm(product)).collect()
    }

    /// Whether [`packed_spmm`](Self::packed_spmm) is worth asking.
    fn has_packed_kernels(&self) -> bool {
        false
    }

    fn packed_spmm(
        &self,
        _packing: Packing,
        _values: &Array,
        _x: &Array,
        _width: usize,
    ) -> Result<Memory> {
        Err(self.unsupported("a block or N:M kernel"))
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
    fn spmm_extreme(&self, _which: Extreme, _product: Spmm) -> Result<Memory> {
        Err(self.unsupported("a max or min product"))
    }

    /// A product of one head that sums only winning terms. If `transposed`, so are the layout and
    /// both sets of values.
    fn winning_spmm(&self, _winners: Winners, _product: Spmm, _transposed: bool) -> Result<Memory> {
        Err(self.unsupported("a max or min product"))
    }

    /// An SDDMM that sums only winning terms.
    fn winning_sddmm(
        &self,
        _winners: Winners,
        _layout: &Layout,
        _operands: [&Array; 2],
    ) -> Result<Memory> {
        Err(self.unsupported("a max or min product"))
    }

    /// For matrices `a`, `b` and `c`, given the values of `a` and `b`: `a @ b` at the entries of `c`.
    fn masked_product(&self, _layouts: [&Layout; 3], _values: [&Array; 2]) -> Result<Memory> {
        Err(self.unsupported("sparse @ sparse"))
    }

    /// For matrices `a`, `b` and `c`, given the values of `c` and `b`: `c @ b.T` at the entries of `a`.
    fn masked_gradient(&self, _layouts: [&Layout; 3], _values: [&Array; 2]) -> Result<Memory> {
        Err(self.unsupported("sparse @ sparse"))
    }

    fn unsupported(&self, operation: &str) -> Error {
        Error::Unsupported { operation: operation.into(), device: self.device() }
    }
}

impl Device {
    pub(crate) fn backend(self) -> Result<Backend> {
        match self {
            Device::Cpu => Ok(&cpu::Cpu),
            Device::Reference => Ok(&reference::Reference),
            Device::Cuda(_) | Device::Vulkan(_) => gpu::open(self),
        }
    }

    fn not_built(self) -> Error {
        let feature = if let Device::Cuda(_) = self { "cuda" } else { "vulkan" };
        Error::Device(format!("{self} needs a build of sievegrad with the `{feature}` feature"))
    }
}
