//! Block-sparse products. The rows of a block share each load of the dense operand.

use cubecl::prelude::*;

use super::{Product, Rows, Structure};
use crate::dense::Reduction;
use crate::element::{N, Out, Stored, Wide, convert, convert_all};
use crate::error::countable;
use crate::index::List;
use crate::kernel::{Grid, LANES_TO_FILL, Types, Write, lane_below, launch};
use crate::{Buffer, Gpu, Result};

/// Rows of a block that a lane takes.
const STRIP: usize = 4;

/// A row's terms are shared among lanes, but each gets at least this many.
const FEWEST_TERMS: usize = 16;

/// A lane's terms, beyond which a row far longer than the mean holds up the rest.
const MOST_TERMS: usize = 512;

/// Which blocks of a matrix are stored. Those on its lower and right edges are cut to fit. Entries
/// come block by block, and row by row within a block.
pub struct Blocks {
    shape: [usize; 2],
    size: [usize; 2],
    grid: Structure,
    /// Each row of blocks' first entry.
    starts: List,
    nnz: usize,
    longest_row: usize,
}

/// Among how many lanes to share each row's `terms`, if `lanes` would take one row each.
pub(super) fn parts_for(lanes: usize, terms: usize) -> usize {
    (LANES_TO_FILL / lanes.max(1)).min(terms / FEWEST_TERMS).max(1)
}

impl Gpu {
    /// The `rows` x `width` sum of what `fills` writes as `[rows, parts, width]`.
    pub(super) fn in_parts(
        &'static self,
        types: Types,
        [rows, parts, width]: [usize; 3],
        fills: impl FnOnce(Types, &Buffer) -> Result<()>,
    ) -> Result<Buffer> {
        let out =
            self.allocate(&[rows, parts, width], if parts == 1 { types.out } else { types.wide })?;
        fills(types.giving(out.kind()), &out)?;
        if parts == 1 {
            Ok(out)
        } else {
            out.reduce(Reduction::Sum, [rows, parts, width], types.out)
        }
    }
}

impl Blocks {
    /// The blocks of `size` whose places in `shape` these CSR arrays give.
    pub fn upload(
        gpu: &'static Gpu,
        shape: [usize; 2],
        size: [usize; 2],
        [offsets, columns]: [&[u32]; 2],
    ) -> Result<Self> {
        let grid = [0, 1].map(|axis| shape[axis].div_ceil(size[axis]));
        let grid = Structure::upload(gpu, grid, Rows::Offsets(offsets), columns)?;
        let span = |axis: usize, at: usize| size[axis].min(shape[axis] - at * size[axis]);
        let (mut starts, mut nnz, mut longest_row) = (Vec::new(), 0, 0);
        for (band, blocks) in offsets.windows(2).enumerate() {
            let row: usize = columns[blocks[0] as usize..blocks[1] as usize]
                .iter()
                .map(|&at| span(1, at as usize))
                .sum();
            starts.push(nnz as u32);
            (nnz, longest_row) =
                (countable((nnz + span(0, band) * row) as u64)?, longest_row.max(row));
        }
        Ok(Self { shape, size, grid, starts: List::upload(gpu, &starts)?, nnz, longest_row })
    }

    /// The device memory that it takes.
    pub fn bytes_held(&self) -> u64 {
        self.grid.bytes_held() + self.starts.bytes_held()
    }

    /// The product of one head, or `None` if the rows are so uneven that CSR's schedule is better.
    pub fn spmm(&self, product: Product) -> Result<Option<Buffer>> {
        let ([rows, cols], Product { values, x, heads, width }) = (self.shape, product);
        let (gpu, types, offsets) =
            (self.grid.gpu(), product.types(self.nnz, cols)?, self.grid.offsets()?);
        let (height, mean_row) = (self.size[0].min(rows), self.nnz / rows.max(1));
        let (vectors, strips) = (width / types.vector, self.grid.rows * height.div_ceil(STRIP));
        let parts = parts_for(strips.saturating_mul(vectors), mean_row);
        if heads != 1 || self.longest_row > (8 * mean_row).max(parts * MOST_TERMS) {
            return Ok(None);
        }
        let (count, sizes) = (
            strips.saturating_mul(parts * vectors),
            [rows, cols, height, self.size[1], parts, vectors],
        );
        // SAFETY: the grid is valid, the starts count its entries, and the operands' sizes were checked.
        gpu.in_parts(types, [rows, parts, width], |types, out| unsafe {
            let count = countable(count as u64)?;
            launch!(
                gpu,
                Grid::lanes(count),
                types,
                sum_blocks(
                    offsets,
                    &self.grid.columns,
                    &self.starts,
                    values,
                    x,
                    Write(out),
                    count,
                    &sizes[..]
                )
            )
        })
        .map(Some)
    }
}

/// One lane per strip of rows, part of their blocks, and vector.
#[cube]
fn sum_blocks(
    offsets: &Array<u32>,
    places: &Array<u32>,
    starts: &Array<u32>,
    values: &Array<Stored>,
    x: &Array<Vector<Stored, N>>,
    out: &mut Array<Vector<Out, N>>,
    count: usize,
    sizes: &Sequence<usize>,
) {
    let (rows, cols, height, width, parts, vectors) =
        (sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5]);
    let (lane, strips) = (lane_below(count), (height - 1) / STRIP + 1);
    let (vector, part, strip) = (lane % vectors, lane / vectors % parts, lane / vectors / parts);
    let (band, line) = (strip / strips, strip % strips * STRIP);
    let lines = min(height, rows - band * height);
    let mut sums = Array::<Vector<Wide, N>>::new(STRIP);
    #[unroll]
    for i in 0..STRIP {
        sums[i] = Vector::new(Wide::from_int(0));
    }

    let first = offsets[band] as usize;
    let mut block = first + part;
    while block < offsets[band + 1] as usize {
        let column = places[block] as usize * width;
        // Only a row's last block can be narrower.
        let (len, start) =
            (min(width, cols - column), starts[band] as usize + (block - first) * lines * width);
        for k in 0..len {
            let loaded = convert_all::<Stored, Wide, N>(x[(column + k) * vectors + vector]);
            #[unroll]
            for i in 0..STRIP {
                let value = values[start + min(line + i, lines - 1) * len + k];
                sums[i] += Vector::new(convert::<Stored, Wide>(value)) * loaded;
            }
        }
        block += parts;
    }

    #[unroll]
    for i in 0..STRIP {
        if line + i < lines {
            out[((band * height + line + i) * parts + part) * vectors + vector] =
                convert_all::<Wide, Out, N>(sums[i]);
        }
    }
}
