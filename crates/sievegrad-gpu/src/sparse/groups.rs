//! N:M products, straight from the mask.

use std::sync::atomic::Ordering::Relaxed;

use cubecl::prelude::*;

use super::Product;
use super::blocks::parts_for;
use crate::element::{N, Out, Stored, Wide, convert, convert_all};
use crate::error::{countable, require};
use crate::kernel::{Grid, Write, lane_below, launch};
use crate::{Buffer, Gpu, Kind, Result};

/// An N:M matrix whose groups are no longer than a byte of its mask.
pub struct Groups {
    pub(super) shape: [usize; 2],
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub(super) ratio: [usize; 2],
    pub(super) mask: Buffer,
    per_byte: usize,
    per_row: usize,
}

impl Gpu {
    /// Whether half-precision 2:4 products go to sparse tensor cores. Gives whether the device has any.
    pub fn use_tensor_cores(&self, uses: bool) -> bool {
        #[cfg(feature = "cuda")]
        let has_them = self.cuda().is_some_and(super::tensor_cores::exist_on);
        #[cfg(not(feature = "cuda"))]
        let has_them = false;
        self.uses_tensor_cores.store(uses && has_them, Relaxed);
        has_them
    }
}

impl Groups {
    /// The longest group that the kernel takes.
    pub const LONGEST: usize = 8;

    /// Checks a `mask`, in rows of whole bytes with the first column in the lowest bit, and uploads it.
    pub fn upload(
        gpu: &'static Gpu,
        shape: [usize; 2],
        ratio: [usize; 2],
        mask: &[u8],
    ) -> Result<Self> {
        let ([kept, size], cols) = (ratio, shape[1]);
        require(Self::LONGEST.is_multiple_of(size) && kept <= size, "groups must divide a byte")?;
        let entries_in = |cols: usize| cols / size * kept + kept.min(cols % size);
        let is_valid = |(byte, bits): (usize, &u8)| {
            let len = (cols - 8 * byte).min(8);
            u32::from(*bits) >> len == 0 && bits.count_ones() as usize == entries_in(len)
        };
        let mut rows = mask.chunks(cols.div_ceil(8).max(1));
        let fits = mask.len() == shape[0] * cols.div_ceil(8)
            && rows.all(|row| row.iter().enumerate().all(is_valid));
        require(fits, "the mask is not N:M")?;
        countable(shape[0] as u64 * entries_in(cols) as u64)?;
        Ok(Self {
            shape,
            ratio,
            mask: gpu.upload(mask, Kind::Bool)?,
            per_byte: entries_in(8),
            per_row: entries_in(cols),
        })
    }

    /// The device memory that it takes.
    pub fn bytes_held(&self) -> u64 {
        self.mask.bytes_held()
    }

    /// The product of one head.
    pub fn spmm(&self, product: Product) -> Result<Buffer> {
        let ([rows, cols], Product { values, x, heads, width }) = (self.shape, product);
        require(heads == 1, "an N:M kernel takes one head")?;
        let (gpu, types) = (self.mask.gpu(), product.types(rows * self.per_row, cols)?);
        #[cfg(feature = "cuda")]
        if gpu.uses_tensor_cores.load(Relaxed)
            && let Some(out) = self.on_tensor_cores(product)?
        {
            return Ok(out);
        }
        let (vectors, bytes) = (width / types.vector, cols.div_ceil(8));
        let parts = parts_for(rows.saturating_mul(vectors), self.per_row);
        // SAFETY: each byte of the mask has its count of entries, and the operands' sizes were checked.
        gpu.in_parts(types, [rows, parts, width], |types, out| unsafe {
            let count = out.len() / types.vector;
            launch!(
                gpu,
                Grid::lanes(count),
                types,
                sum_groups(
                    &self.mask,
                    values,
                    x,
                    Write(out),
                    count,
                    bytes,
                    self.per_row,
                    parts,
                    vectors
                ),
                [self.per_byte]
            )
        })
    }
}

/// One lane per row, part of its mask, and vector.
#[cube]
fn sum_groups(
    mask: &Array<u8>,
    values: &Array<Stored>,
    x: &Array<Vector<Stored, N>>,
    out: &mut Array<Vector<Out, N>>,
    count: usize,
    bytes: usize,
    per_row: usize,
    parts: usize,
    vectors: usize,
    #[comptime] per_byte: usize,
) {
    let lane = lane_below(count);
    let (vector, mut byte, row) = (lane % vectors, lane / vectors % parts, lane / vectors / parts);
    let mut sum = Vector::<Wide, N>::new(Wide::from_int(0));
    while byte < bytes {
        let mut bits = u32::cast_from(mask[row * bytes + byte]);
        #[unroll]
        for k in 0..per_byte {
            // Only a row's last byte can run out.
            if bits != 0 {
                let column = 8 * byte + ((bits - 1) & !bits).count_ones() as usize;
                let value = convert::<Stored, Wide>(values[row * per_row + byte * per_byte + k]);
                sum += Vector::new(value)
                    * convert_all::<Stored, Wide, N>(x[column * vectors + vector]);
                bits &= bits - 1;
            }
        }
        byte += parts;
    }
    out[lane] = convert_all::<Wide, Out, N>(sum);
}
