//! Block-sparse matrices. A block's rows share each load of the dense operand.

use std::ops::Range;

use fearless_simd::Simd;

use super::panels::Panels;
use super::schedule::rows_of;
use super::structure::{Rows, Structure, StructureError, entries_of};
use crate::context::{Destination, assert_shape, lines, take_front};
use crate::simd::{StripKernel, Strips, Vector, run_in_strips};
use crate::{Context, List, Number, OutOfMemory};

/// Which blocks of a matrix are stored. Those on its lower and right edges are cut to fit, so there
/// is no padding. Entries come block by block, and row by row within a block.
pub struct Blocks {
    shape: [usize; 2],
    size: [usize; 2],
    grid: Structure,
    /// Each row of blocks' first entry, and then nnz.
    starts: List<u32>,
}

impl Blocks {
    /// The blocks of `size` at the entries of `grid`, which must just cover `shape`.
    pub fn new(
        shape: [usize; 2],
        size: [usize; 2],
        grid: Structure,
    ) -> Result<Self, StructureError> {
        assert!(shape[0].max(shape[1]) <= Structure::LIMIT);
        assert_eq!(grid.shape(), [0, 1].map(|axis| shape[axis].div_ceil(size[axis])));
        let mut starts = List::filled(grid.shape()[0] + 1, 0)?;
        let mut blocks = Self { shape, size, grid, starts: Vec::new().into() };
        let (offsets, mut nnz) = (blocks.grid.offsets()?, 0);
        for (band, end) in starts[1..].iter_mut().enumerate() {
            let widths = blocks.grid.columns()[entries_of(offsets, band)]
                .iter()
                .map(|&at| blocks.span(1, at as usize).len());
            nnz += blocks.span(0, band).len() * widths.sum::<usize>();
            Structure::check_count(nnz)?;
            *end = nnz as u32;
        }
        blocks.starts = starts;
        Ok(blocks)
    }

    /// Rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// A whole block's height and width.
    pub fn size(&self) -> [usize; 2] {
        self.size
    }

    /// An entry per block.
    pub fn grid(&self) -> &Structure {
        &self.grid
    }

    /// The number of entries.
    pub fn nnz(&self) -> usize {
        self.starts[self.starts.len() - 1] as usize
    }

    /// The bytes held now.
    pub fn bytes_held(&self) -> usize {
        self.grid.bytes_held() + size_of_val(&self.starts[..])
    }

    /// The rows, or columns, of the blocks at place `at` along `axis`.
    #[inline(always)]
    pub fn span(&self, axis: usize, at: usize) -> Range<usize> {
        at * self.size[axis]
            ..self.shape[axis].min((at * self.size[axis]).saturating_add(self.size[axis]))
    }

    /// The transpose, and for each of its entries the number of that entry here.
    pub fn transpose(&self, cx: &Context) -> Result<(Blocks, List<u32>), StructureError> {
        let (bands, places, mut nnz) = (self.grid.entry_rows()?, self.grid.columns(), 0);
        let sizes = |block: usize| {
            [self.span(0, bands[block] as usize).len(), self.span(1, places[block] as usize).len()]
        };
        let firsts = List::collect((0..places.len()).map(|block| {
            let first = nnz;
            nnz += sizes(block).iter().product::<usize>();
            first
        }))?;
        let ((grid, blocks), mut sources) = (self.grid.transpose(cx)?, List::new(nnz)?);
        let mut later = &mut sources[..];
        for &block in &*blocks {
            let ([height, width], first) = (sizes(block as usize), firsts[block as usize]);
            for column in 0..width {
                for (line, source) in take_front(&mut later, height).iter_mut().enumerate() {
                    *source = (first + line * width + column) as u32;
                }
            }
        }
        let reversed = |[rows, cols]: [usize; 2]| [cols, rows];
        Ok((Self::new(reversed(self.shape), reversed(self.size), grid)?, sources))
    }

    /// The same entries in row-major order, and the number that each has here.
    pub fn by_rows(&self) -> Result<(Structure, List<u32>), OutOfMemory> {
        let (mut offsets, mut columns, mut sources) =
            (List::filled(self.shape[0] + 1, 0)?, List::new(self.nnz())?, List::new(self.nnz())?);
        let (grid, mut out, mut len) =
            (self.grid.offsets()?, columns.iter_mut().zip(sources.iter_mut()), 0);
        for band in 0..grid.len() - 1 {
            let rows = self.span(0, band);
            for (line, row) in rows.clone().enumerate() {
                let mut first = self.starts[band] as usize;
                for span in self.grid.columns()[entries_of(grid, band)]
                    .iter()
                    .map(|&at| self.span(1, at as usize))
                {
                    for ((column, source), out) in
                        span.clone().zip(first + line * span.len()..).zip(&mut out)
                    {
                        (*out.0, *out.1) = (column as u32, source as u32);
                    }
                    (first, len) = (first + rows.len() * span.len(), len + span.len());
                }
                offsets[row + 1] = len as u32;
            }
        }
        Ok((Structure::trusted(self.shape, Rows::Offsets(offsets), columns), sources))
    }
}

/// `out = A @ dense`, where `A` holds `values` in `blocks`. It gives the same bits as [`spmm`].
///
/// [`spmm`]: super::spmm()
pub fn block_spmm<N: Number>(
    cx: &Context,
    blocks: &Blocks,
    values: &[N],
    dense: &[N],
    width: usize,
    out: &mut [N],
) -> Result<(), OutOfMemory> {
    assert_shape(values, blocks.nnz(), 1);
    assert_shape(dense, blocks.shape[1], width);
    assert_shape(out, blocks.shape[0], width);
    if out.is_empty() {
        return Ok(());
    }
    let panels = Panels::pack(cx, dense, width, cx.isa.tile_bytes() / size_of::<N>())?;
    let tasks =
        cx.tasks_for((values.len() + blocks.shape[0]).saturating_mul(1 + lines::<N>(width)) / 8);
    let (offsets, out) = (blocks.grid.offsets()?, Destination::new(out));
    cx.run(tasks, &|task| {
        for (columns, dense) in (0..panels.count()).map(|panel| panels.get(panel)) {
            let (bands, out) = (rows_of(offsets, tasks, task), out.skip(columns.start));
            run_in_strips(
                cx.isa,
                columns.len(),
                Bands { blocks, offsets, values, dense, bands, out, out_width: width },
            );
        }
    });
    Ok(())
}

/// Rows of blocks that no other task has, times one panel.
struct Bands<'a, N> {
    blocks: &'a Blocks,
    offsets: &'a [u32],
    values: &'a [N],
    dense: &'a [N],
    bands: Range<usize>,
    out: Destination<'a, N>,
    out_width: usize,
}

impl<N: Number> StripKernel<N> for Bands<'_, N> {
    const MOST_VECTORS: usize = 4;

    #[inline(always)]
    fn run<S: Simd, V: Vector<S, Lane = N>, const VECTORS: usize, const ROWS: usize>(
        self,
        strips: Strips<S, V, VECTORS>,
    ) {
        for band in self.bands.clone() {
            let (height, mut line) = (self.blocks.span(0, band).len(), 0);
            while line < height {
                line += match height - line {
                    4.. => self.lines::<S, V, VECTORS, 4>(strips, band, line),
                    2.. => self.lines::<S, V, VECTORS, 2>(strips, band, line),
                    _ => self.lines::<S, V, VECTORS, 1>(strips, band, line),
                };
            }
        }
    }
}

impl<N: Number> Bands<'_, N> {
    /// Computes `LINES` rows of a band from `line` on, which it must have, and returns how many.
    #[inline(always)]
    fn lines<S: Simd, V: Vector<S, Lane = N>, const VECTORS: usize, const LINES: usize>(
        &self,
        strips: Strips<S, V, VECTORS>,
        band: usize,
        line: usize,
    ) -> usize {
        let (blocks, rows) = (self.blocks, self.blocks.span(0, band));
        let mut sums = [strips.zeros(); LINES];
        // SAFETY: `starts` counts just these entries, spans lie within the shape, the operands'
        // shapes were asserted, and the panel is one strip.
        unsafe {
            let mut block = self.values.as_ptr().add(blocks.starts[band] as usize);
            for &at in &blocks.grid.columns()[entries_of(self.offsets, band)] {
                let span = blocks.span(1, at as usize);
                let (len, dense) =
                    (span.end - span.start, self.dense.as_ptr().add(span.start * strips.width));
                for step in 0..len {
                    let strip = strips.load(dense.add(step * strips.width));
                    for (r, sums) in sums.iter_mut().enumerate() {
                        strips.add_scaled(sums, *block.add((line + r) * len + step), strip);
                    }
                }
                block = block.add(rows.len() * len);
            }
            for (r, sums) in sums.iter().enumerate() {
                strips.store(sums, self.out.at((rows.start + line + r) * self.out_width));
            }
        }
        LINES
    }
}
