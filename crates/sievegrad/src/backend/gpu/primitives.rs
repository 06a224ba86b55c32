//! Arithmetic on a GPU.

use std::sync::Arc;

use sievegrad_gpu::{self as kernels, Buffer, Indices, Product, Strided, Structure};

use super::trace::traced;
use super::{Adapter, Compact, buffer};
use crate::backend::{Primitives, Spmm, Winners};
use crate::ops::{Elementwise, Extreme, IndexMap, Reduction};
use crate::sparse::{Layout, Packed};
use crate::tensor::{Array, Memory, shape};
use crate::{DType, Result};

fn stored(made: kernels::Result<Buffer>) -> Result<Memory> {
    Ok(Memory::Gpu(made?))
}

fn how(op: Reduction) -> kernels::Reduction {
    match op {
        Reduction::Sum => kernels::Reduction::Sum,
        Reduction::Extreme(Extreme::Max) => kernels::Reduction::Max,
        Reduction::Extreme(Extreme::Min) => kernels::Reduction::Min,
    }
}

fn operands(Spmm { values, x, heads, width, .. }: Spmm) -> Product {
    Product { values: buffer(values), x: buffer(x), heads, width }
}

fn won(Winners { values, x, best }: Winners) -> kernels::Winners {
    kernels::Winners { values: buffer(values), x: buffer(x), best: buffer(best) }
}

impl Adapter {
    fn masked(
        &self,
        layouts: [&Layout; 3],
        values: [&Array; 2],
        gradient: bool,
        room: usize,
    ) -> Result<Memory> {
        let all = self.structures(layouts)?;
        stored(Structure::masked_product(
            all.each_ref().map(Arc::as_ref),
            values.map(buffer),
            gradient,
            room as u64,
        ))
    }
}

impl Primitives for Adapter {
    fn upload(&self, bytes: &[u8], dtype: DType) -> Result<Memory> {
        stored(self.gpu.upload(bytes, self.kind(dtype)?))
    }

    fn synchronize(&self) -> Result<()> {
        Ok(self.gpu.synchronize()?)
    }

    fn checksum(&self, x: &Array) -> Result<u32> {
        Ok(buffer(x).checksum()?)
    }

    fn cast(&self, x: &Array, to: DType) -> Result<Memory> {
        stored(buffer(x).converted(self.kind(to)?))
    }

    fn map(
        &self,
        op: Elementwise,
        inputs: &[&Array],
        shape: &[usize],
        dtype: DType,
    ) -> Result<Memory> {
        let wide = op.computed_in(inputs);
        let (formula, parameters) = traced(op, wide);
        let strides: Vec<_> =
            inputs.iter().map(|x| shape::strides(&x.shape, shape.len())).collect();
        let inputs: Vec<_> = inputs
            .iter()
            .zip(&strides)
            .map(|(x, strides)| Strided { buffer: buffer(x), strides })
            .collect();
        stored(self.gpu.map(
            (&formula, &parameters),
            &inputs,
            shape,
            [self.kind(wide)?, self.kind(dtype)?],
        ))
    }

    fn restride(&self, x: &Array, shape: &[usize], strides: &[usize]) -> Result<Memory> {
        stored(buffer(x).restrided(shape, strides))
    }

    fn reduce(&self, op: Reduction, x: &Array, shape: [usize; 3]) -> Result<Memory> {
        stored(buffer(x).reduce(how(op), shape, buffer(x).kind()))
    }

    fn locate(&self, which: Extreme, x: &Array, shape: [usize; 3]) -> Result<Memory> {
        stored(buffer(x).locate(how(Reduction::Extreme(which)), shape))
    }

    fn matmul(&self, operands: [(&Array, bool); 2], sizes: [usize; 4]) -> Result<Memory> {
        stored(self.gpu.matmul(operands.map(|(x, flipped)| (buffer(x), flipped)), sizes))
    }

    fn dropout(&self, x: &Array, rate: f64, seed: u64) -> Result<Memory> {
        stored(buffer(x).dropout(rate, seed))
    }

    fn gather(&self, map: &IndexMap, x: &Array, [outer, _, width]: [usize; 3]) -> Result<Memory> {
        stored(self.indices(map)?.gather(buffer(x), outer, width))
    }

    fn scatter_add(
        &self,
        parts: &[(&IndexMap, &Array)],
        sizes @ [outer, _, width]: [usize; 3],
    ) -> Result<Memory> {
        // First, so that a result too large to number is refused by its bytes.
        self.gpu.check_room(&sizes, buffer(parts[0].1).kind())?;
        let indices = parts.iter().map(|(map, _)| self.indices(map)).collect::<Result<Vec<_>>>()?;
        let parts: Vec<_> =
            indices.iter().zip(parts).map(|(indices, (_, x))| (&**indices, buffer(x))).collect();
        stored(Indices::scatter_add(&parts, outer, width))
    }

    fn overwrite_rows(&self, target: &mut Memory, map: &IndexMap, rows: &Array) -> Result<()> {
        let Memory::Gpu(target) = target else {
            unreachable!("the operands' devices were compared")
        };
        Ok(self.indices(map)?.overwrite(target, buffer(rows), rows.shape[1..].iter().product())?)
    }

    fn concat(&self, parts: &[&Array], outer: usize) -> Result<Memory> {
        stored(self.gpu.concat(&parts.iter().map(|part| buffer(part)).collect::<Vec<_>>(), outer))
    }

    fn segment_reduce(
        &self,
        op: Reduction,
        layout: &Layout,
        x: &Array,
        width: usize,
    ) -> Result<Memory> {
        stored(self.structure(layout)?.reduce_rows(how(op), buffer(x), width))
    }

    fn spmm(&self, product: Spmm) -> Result<Memory> {
        stored(self.structure(product.layout)?.spmm(operands(product)))
    }

    fn widening_spmm(&self, product: Spmm) -> Result<Option<Memory>> {
        stored(self.structure(product.layout)?.spmm_as(operands(product), kernels::Kind::F32))
            .map(Some)
    }

    fn spmm_many(&self, products: &[Spmm]) -> Result<Vec<Memory>> {
        let jobs = products
            .iter()
            .map(|&product| Ok((self.structure(product.layout)?, operands(product))));
        Ok(Structure::spmm_many(&jobs.collect::<Result<Vec<_>>>()?)?
            .into_iter()
            .map(Memory::Gpu)
            .collect())
    }

    fn has_packed_kernels(&self) -> bool {
        true
    }

    fn packed_spmm(
        &self,
        packed: &Packed,
        values: &Array,
        x: &Array,
        width: usize,
    ) -> Result<Option<Memory>> {
        let product = Product { values: buffer(values), x: buffer(x), heads: 1, width };
        let made = match &*self.compact(packed)? {
            Compact::Blocks(blocks) => blocks.spmm(product)?,
            Compact::Groups(groups) => Some(groups.spmm(product)?),
            Compact::Neither => None,
        };
        Ok(made.map(Memory::Gpu))
    }

    fn sddmm(
        &self,
        layout: &Layout,
        left: &Array,
        right: &Array,
        heads_and_width: [usize; 2],
    ) -> Result<Memory> {
        stored(self.structure(layout)?.sddmm([left, right].map(buffer), heads_and_width, None))
    }

    fn spmm_extreme(&self, which: Extreme, product: Spmm) -> Result<Memory> {
        stored(
            self.structure(product.layout)?
                .reduce_products(how(Reduction::Extreme(which)), operands(product)),
        )
    }

    fn winning_spmm(&self, winners: Winners, product: Spmm, transposed: bool) -> Result<Memory> {
        stored(self.structure(product.layout)?.winning_spmm(
            won(winners),
            operands(product),
            transposed,
        ))
    }

    fn winning_sddmm(
        &self,
        winners: Winners,
        layout: &Layout,
        operands: [&Array; 2],
    ) -> Result<Memory> {
        stored(self.structure(layout)?.sddmm(
            operands.map(buffer),
            [1, winners.x.shape[1]],
            Some(won(winners)),
        ))
    }

    fn masked_product(
        &self,
        layouts: [&Layout; 3],
        values: [&Array; 2],
        room: usize,
    ) -> Result<Memory> {
        self.masked(layouts, values, false, room)
    }

    fn masked_gradient(
        &self,
        layouts: [&Layout; 3],
        values: [&Array; 2],
        room: usize,
    ) -> Result<Memory> {
        self.masked(layouts, values, true, room)
    }
}
