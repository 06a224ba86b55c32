//! Row gathers, which also put a matrix's values in transposed order.

use cubecl::prelude::*;

use crate::error::require;
use crate::kernel::{CUBE, Kernel, kernel, vector_size};
use crate::{Buffer, Gpu, Precision, Result};

/// Row numbers on the device, all below a bound.
pub struct Indices {
    buffer: Buffer,
    len: usize,
    bound: usize,
}

impl Indices {
    /// Checks that every index is below `bound`, and uploads them.
    pub fn new(gpu: &'static Gpu, indices: &[u32], bound: usize) -> Result<Self> {
        require(indices.iter().all(|&index| (index as usize) < bound), "an index is out of range")?;
        Ok(Self { buffer: gpu.upload(bytemuck::cast_slice(indices))?, len: indices.len(), bound })
    }

    /// These rows of `source`, which is `bound` x `width`.
    pub fn gather(&self, source: &Buffer, width: usize, precision: Precision) -> Result<Buffer> {
        let gpu = self.buffer.gpu();
        source.expect(gpu, self.bound, width, precision)?;
        let out = gpu.allocate(self.len, width, precision)?;
        let vector = vector_size(width, precision);
        let count = self.len * width / vector;
        let buffers = [&self.buffer, source, &out];
        // SAFETY: every index is a row of `source`, whose size was checked above.
        unsafe {
            gpu.launch(
                rows_kernel(precision, vector),
                count.div_ceil(CUBE),
                buffers,
                &[count, width / vector],
            )?
        };
        Ok(out)
    }
}

pub(crate) fn rows_kernel(precision: Precision, vector: usize) -> Kernel {
    kernel!(copy_rows(precision, vector; indices: input, source: input, out: output; count, vectors;))
}

#[cube]
fn copy_rows<F: Float, N: Size>(
    indices: &Array<u32>,
    source: &Array<Vector<F, N>>,
    out: &mut Array<Vector<F, N>>,
    count: usize,
    vectors: usize,
) {
    let position = CUBE_POS * CUBE + UNIT_POS as usize;
    if position < count {
        out[position] = source[indices[position / vectors] as usize * vectors + position % vectors];
    }
}
