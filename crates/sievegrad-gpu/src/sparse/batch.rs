//! Many different products in one launch, as one block-diagonal matrix.

use std::sync::{Arc, Weak};

use super::{Product, Structure};
use crate::dense::Part;
use crate::device::lock;
use crate::{Buffer, Result};

/// Products with more multiplications than this fill a card alone, so copying them would only cost.
const MOST_WORK: usize = 1 << 22;

/// Where a stack is cut, so that its buffers fit every device.
const MOST_ELEMENTS: usize = 1 << 23;

pub(super) struct Stack {
    members: Vec<Weak<Structure>>,
    pub whole: Structure,
}

type Job<'a> = (Arc<Structure>, Product<'a>);

fn elements((matrix, product): &Job) -> usize {
    matrix.nnz.max(matrix.rows.max(matrix.cols).saturating_mul(product.width.max(1)))
}

impl Structure {
    /// Each job's product. Small ones of the same width and kind share a launch.
    pub fn spmm_many(jobs: &[Job]) -> Result<Vec<Buffer>> {
        let mut batches: Vec<(Vec<usize>, usize)> = Vec::new();
        for (number, job @ (matrix, product)) in jobs.iter().enumerate() {
            product.types(matrix.nnz, matrix.cols)?;
            let is_small =
                product.heads == 1 && matrix.nnz.saturating_mul(product.width) <= MOST_WORK;
            let size = if is_small { elements(job) } else { MOST_ELEMENTS + 1 };
            let has_room = |(members, held): &&mut (Vec<usize>, usize)| {
                let first = &jobs[members[0]].1;
                (first.width, first.x.kind()) == (product.width, product.x.kind())
                    && held + size <= MOST_ELEMENTS
            };
            match batches.iter_mut().rev().find(has_room) {
                Some((members, held)) => {
                    members.push(number);
                    *held += size;
                }
                None => batches.push((vec![number], size)),
            }
        }
        let mut results = Vec::new();
        for (members, _) in batches {
            let batch: Vec<_> = members.iter().map(|&number| &jobs[number]).collect();
            results.extend(members.into_iter().zip(Self::spmm_stacked(&batch)?));
        }
        results.sort_by_key(|result| result.0);
        Ok(results.into_iter().map(|result| result.1).collect())
    }

    fn spmm_stacked(batch: &[&Job]) -> Result<Vec<Buffer>> {
        let (first, product) = batch[0];
        if batch.len() == 1 {
            return Ok(vec![first.spmm(*product)?]);
        }
        let (values, operands): (Vec<_>, Vec<_>) =
            batch.iter().map(|job| (job.1.values, job.1.x)).unzip();
        let (values, x) = (&first.gpu().concat(&values, 1)?, &first.gpu().concat(&operands, 1)?);
        let whole = Self::stack(batch)?.whole.spmm(Product { values, x, ..*product })?;
        whole.split(&batch.iter().map(|job| job.0.rows * product.width).collect::<Vec<_>>())
    }

    /// The matrices down a diagonal. The first keeps that, for when the same ones come again.
    fn stack(batch: &[&Job]) -> Result<Arc<Stack>> {
        let (first, members) =
            (&batch[0].0, Vec::from_iter(batch.iter().map(|job| Arc::downgrade(&job.0))));
        let is_same = |kept: &Arc<Stack>| {
            kept.members.iter().map(Weak::as_ptr).eq(members.iter().map(Weak::as_ptr))
        };
        if let Some(kept) = lock(&first.stack).clone().filter(is_same) {
            return Ok(kept);
        }
        let (mut offsets, mut columns, mut shape, mut nnz) = (Vec::new(), Vec::new(), [0, 0], 0);
        for (matrix, _) in batch {
            offsets.push(Part { buffer: matrix.offsets()?, len: matrix.rows, shift: nnz });
            columns.push(Part { shift: shape[1], ..matrix.columns.whole() });
            (shape, nnz) = ([shape[0] + matrix.rows, shape[1] + matrix.cols], nnz + matrix.nnz);
        }
        offsets[batch.len() - 1].len += 1;
        let [offsets, columns] = [offsets, columns].map(|parts| first.gpu().join(&parts, 1));
        let stack = Arc::new(Stack {
            members,
            whole: Self::compressed(shape, offsets?.into(), columns?.into())?,
        });
        *lock(&first.stack) = Some(stack.clone());
        Ok(stack)
    }
}
