//! Sparse x dense products.
//!
//! Entries are loaded as aligned quads and those outside the slot are masked, after Gale et al.,
//! "Sparse GPU Kernels for Deep Learning" (SC 2020).

use cubecl::prelude::*;

use super::Structure;
use super::schedule::{Pass, finish_slot, own_slot, own_vector};
use crate::dense::Reduction;
use crate::element::{N, Out, Quad, Stored, Wide, convert, convert_all};
use crate::error::require;
use crate::kernel::{Grid, Types, Write, launch};
use crate::{Buffer, Kind, Result};

/// The operands of a sparse x dense product.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    /// `[nnz, heads]`
    pub values: &'a Buffer,
    /// `[cols, heads, width]`
    pub x: &'a Buffer,
    /// Sets of values.
    pub heads: usize,
    /// Columns of each head.
    pub width: usize,
}

impl Product<'_> {
    /// The types of a kernel for it, if it fits a matrix of this many entries and columns.
    pub(super) fn types(&self, nnz: usize, cols: usize) -> Result<Types> {
        let kind = self.x.kind();
        self.values.expect(&[nnz, self.heads], kind)?;
        self.x.expect(&[cols, self.heads, self.width], kind)?;
        Ok(Types::of(kind).across(self.width))
    }
}

impl Structure {
    /// The `[rows, heads, width]` product.
    pub fn spmm(&self, product: Product) -> Result<Buffer> {
        match product.heads {
            1 => self.spmm_as(product, product.x.kind()),
            _ => self.reduce_products(Reduction::Sum, product),
        }
    }

    /// The product of one head, rounded once to `kind`.
    pub fn spmm_as(&self, product: Product, kind: Kind) -> Result<Buffer> {
        let Product { values, x, heads, width } = product;
        require(heads == 1, "this kernel takes one head")?;
        let types = product.types(self.nnz, self.cols)?.giving(kind);
        let resident = if matches!(types.wide, Kind::F32 | Kind::I32) { 4 } else { 3 };
        self.by_slots((Reduction::Sum, types), width, (2, None), |pass| {
            let Pass { cubes, slots, out, partials, sizes, team, per_lane } = pass;
            // SAFETY: the structure is valid, its schedule stays within its entries and rows, and
            // the operands' sizes were checked.
            unsafe {
                launch!(
                    self.gpu(),
                    Grid { cubes, resident },
                    types,
                    sum_products(
                        slots,
                        &self.columns,
                        values,
                        x,
                        Write(out),
                        Write(partials),
                        &sizes[..]
                    ),
                    [team, per_lane]
                )
            }
        })
    }
}

/// One team per slot and tile of columns.
#[cube]
fn sum_products(
    slots: &Array<Quad<u32>>,
    columns: &Array<Quad<u32>>,
    values: &Array<Quad<Stored>>,
    dense: &Array<Vector<Stored, N>>,
    out: &mut Array<Vector<Out, N>>,
    partials: &mut Array<Vector<Wide, N>>,
    sizes: &Sequence<usize>,
    #[comptime] team: usize,
    #[comptime] per_lane: usize,
) {
    let (slot, vectors, quads) = (own_slot(slots, sizes, team), sizes[3], comptime![2 / per_lane]);
    let (start, end) = (slot[0] as usize, slot[1] as usize);

    // Lanes past the row's end repeat its last vector and store nothing.
    let mut lanes = Array::<usize>::new(per_lane);
    let mut sums = Array::<Vector<Wide, N>>::new(per_lane);
    #[unroll]
    for k in 0..per_lane {
        lanes[k] = min(own_vector(sizes, team, per_lane) + k * team, vectors - 1);
        sums[k] = Vector::new(Wide::from_int(0));
    }

    let mut quad = start / 4;
    while quad * 4 < end {
        // All loads are issued before the first is used.
        let mut weights = Array::<Wide>::new(comptime![4 * quads]);
        let mut loaded = Array::<Vector<Stored, N>>::new(comptime![4 * quads * per_lane]);
        #[unroll]
        for q in 0..quads {
            let at = min(quad + q, (end - 1) / 4);
            let quad_columns = columns[at];
            let quad_values = values[at];
            #[unroll]
            for j in 0..4usize {
                let entry = (quad + q) * 4 + j;
                let inside = entry >= start && entry < end;
                weights[q * 4 + j] =
                    select(inside, convert::<Stored, Wide>(quad_values[j]), Wide::from_int(0));
                let row = quad_columns[j] as usize * vectors;
                #[unroll]
                for k in 0..per_lane {
                    let mut vector = Vector::<Stored, N>::new(Stored::from_int(0));
                    if inside {
                        vector = dense[row + lanes[k]];
                    }
                    loaded[(q * 4 + j) * per_lane + k] = vector;
                }
            }
        }
        #[unroll]
        for j in 0..comptime![4 * quads] {
            #[unroll]
            for k in 0..per_lane {
                sums[k] += Vector::new(weights[j])
                    * convert_all::<Stored, Wide, N>(loaded[j * per_lane + k]);
            }
        }
        quad += quads;
    }
    finish_slot(slot, &mut sums, out, partials, sizes, team, per_lane, Reduction::Sum);
}
