//! 2:4 products in half precision on NVIDIA's sparse tensor cores. CubeCL cannot write `mma.sp`, so
//! this one kernel is CUDA C++, and the portable one is its twin.

use super::{Groups, Product};
use crate::driver::cuda::Cuda;
use crate::{Buffer, Kind, Result};

/// A cube's rows and columns of the result, and the depth of one instruction.
const TILE: usize = 128;
const DEPTH: usize = 32;

/// Elements in one load of the dense operand.
const LOAD: usize = 8;

/// Since Ampere.
pub(super) fn exist_on(cuda: &Cuda) -> bool {
    cuda.capability >= 80
}

pub(crate) fn source(kind: Kind) -> String {
    let half = if kind == Kind::BF16 { "bf16" } else { "f16" };
    format!("#define HALF \"{half}\"\n{}", include_str!("tensor_cores.cu"))
}

impl Groups {
    /// The product, whose operands have been checked, or `None` if the kernel does not take it.
    pub(super) fn on_tensor_cores(
        &self,
        Product { values, x, width, .. }: Product,
    ) -> Result<Option<Buffer>> {
        let (gpu, kind, [rows, cols]) = (self.mask.gpu(), x.kind(), self.shape);
        let fits = self.ratio == [2, 4]
            && matches!(kind, Kind::F16 | Kind::BF16)
            && rows.min(cols).min(width) > 0
            && cols.is_multiple_of(DEPTH)
            && width.is_multiple_of(LOAD)
            && width.div_ceil(TILE) <= u16::MAX.into()
            && [values, x].iter().all(|operand| std::ptr::eq(operand.gpu(), gpu));
        let Some(cuda) = gpu.cuda().filter(|_| fits) else { return Ok(None) };
        let out = gpu.allocate(&[rows, width], kind)?;
        let buffers = [&self.mask, values, x, &out].map(|buffer| (buffer.allocation(), false));
        let (grid, sizes) = (
            [rows, width].map(|size| size.div_ceil(TILE) as u32),
            [rows, cols, width].map(|size| size as u32),
        );
        // SAFETY: the kernel clamps its rows and tests its columns, and the depth is whole instructions.
        unsafe {
            cuda.run(
                ("sparse_mma", &[kind as u8]),
                || Ok((source(kind), 0)),
                grid,
                &buffers,
                &sizes,
            )?
        };
        Ok(Some(out))
    }
}
