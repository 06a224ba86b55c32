//! SpMM a block at a time, for matrices dense enough to reuse what L1 holds.

use super::SORTED_ROW_BYTES;
use super::kernel::{Product, Task};
use crate::simd::run_in_strips;
use crate::sparse::panels::Panels;
use crate::sparse::schedule::rows_of;
use crate::sparse::tiles::{BLOCK, entries_within};
use crate::{Context, OutOfMemory, Scalar, Structure};

const PANEL_BYTES: usize = 256;
const L1_BYTES: usize = 32 << 10;

/// Each row loads and stores its sums once per block, and that must be a small part of its work.
const LEAST_ENTRIES_PER_BLOCK: f64 = 8.0;
/// With fewer rows, packing the panels costs more than it saves.
const LEAST_ROWS: usize = 64;
/// The sums of this many rows stay in L2 from one block to the next.
const ROWS_PER_SWEEP: usize = 256;

/// Cuts the dense operand into panels of columns and blocks of rows, one of which fits in L1.
pub(super) struct Blocking {
    panel: usize,
    /// How many of the plan's blocks are taken at once.
    span: usize,
}

impl Blocking {
    pub fn choose<T: Scalar>(cx: &Context, structure: &Structure, width: usize) -> Option<Self> {
        let panel = width.min(cx.isa.strip_bytes().min(PANEL_BYTES) / size_of::<T>());
        let span = L1_BYTES / (BLOCK * panel * size_of::<T>());
        let [rows, cols] = structure.shape();
        // Sums rest in `out` between blocks, so storing them must not round.
        let pays = size_of::<T>() == size_of::<T::Wide>()
            && width * size_of::<T>() > SORTED_ROW_BYTES
            && cols > span * BLOCK
            && rows >= LEAST_ROWS
            && entries_within(structure, span * BLOCK) >= LEAST_ENTRIES_PER_BLOCK;
        pays.then_some(Self { panel, span })
    }

    pub fn multiply<T: Scalar>(
        &self,
        cx: &Context,
        tasks: usize,
        whole: Product<T>,
        offsets: &[u32],
        block_starts: &[u32],
    ) -> Result<(), OutOfMemory> {
        let (rows, width) = (whole.starts.len(), whole.out_width);
        let blocks = block_starts.len() / rows - 1;
        let packed = Panels::pack(cx, whole.dense, width, self.panel)?;
        let panels = packed.count();

        let parts = tasks.div_ceil(panels);
        let multiply_part = |job: usize| {
            let (panel, part) = (job / parts, rows_of(offsets, parts, job % parts));
            let (columns, dense) = packed.get(panel);
            for first in part.clone().step_by(ROWS_PER_SWEEP) {
                for block in (0..blocks).step_by(self.span) {
                    let product = Product {
                        starts: &block_starts[block * rows..][..rows],
                        ends: &block_starts[blocks.min(block + self.span) * rows..][..rows],
                        dense,
                        resumes: block > 0,
                        out: whole.out.skip(columns.start),
                        ..whole
                    };
                    let turns = first..part.end.min(first + ROWS_PER_SWEEP);
                    run_in_strips(cx.isa, columns.len(), Task { product, turns });
                }
            }
        };
        match tasks {
            1 => (0..panels).for_each(multiply_part),
            _ => cx.run(panels * parts, &multiply_part),
        }
        Ok(())
    }
}
