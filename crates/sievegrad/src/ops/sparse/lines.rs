//! Entries grouped into the lines that a reduction or a softmax runs along, and reductions of those.

use sievegrad_cpu::{Arrangement, Structure};

use crate::autograd::{Gradient, Recorder};
use crate::ops::{Extreme, IndexMap, Reduction, rule};
use crate::sparse::{Keys, Layout, Listing, Ordered};
use crate::tensor::{Array, shape};
use crate::{Format, Pattern, Result, Tensor};

type MakeKeys = fn(&[usize], &[&[u32]], usize) -> Result<Keys>;

impl Pattern {
    /// A row per place along the axes that are not `reduced`, in row-major order.
    pub(super) fn lines(&self, reduced: &[bool]) -> Result<Ordered> {
        match *reduced {
            [rows, cols] if rows != cols => self.ordered_by(usize::from(rows)),
            _ => self.grouped(reduced, Keys::flat),
        }
    }

    /// As [`lines`](Self::lines), but those with no entries may be left out.
    pub(super) fn occupied_lines(&self, reduced: &[bool]) -> Result<Ordered> {
        match *reduced {
            [rows, cols]
                if rows != cols
                    && !Structure::dwarfs(self.shape()[usize::from(rows)], self.nnz()) =>
            {
                self.lines(reduced)
            }
            _ => self.grouped(reduced, Keys::compact),
        }
    }

    fn grouped(&self, reduced: &[bool], keys: MakeKeys) -> Result<Ordered> {
        let axes = self.shape().iter().copied().zip(self.coordinates()?).zip(reduced);
        let (sizes, lists): (Vec<_>, Vec<_>) =
            axes.filter(|axis| !axis.1).map(|axis| axis.0).unzip();
        let (structure, arrangement) = keys(&sizes, &lists, self.nnz())?.grouped()?;
        let sources = if let Arrangement::Sorted(sources) = arrangement {
            Some(IndexMap::narrow(sources, self.nnz()))
        } else {
            None
        };
        Ok(Ordered { listing: Listing::new(structure, Format::Csr), sources })
    }
}

fn reduced(op: Reduction, layout: &Layout, values: &Array) -> Result<Array> {
    let shape = shape::resized(&values.shape, 0, layout.shape[0]);
    Ok(values.sibling(
        values.backend()?.segment_reduce(op, layout, values, shape[1..].iter().product())?,
        &shape,
    ))
}

/// Each takes values `[nnz, ..]` in this listing's order, and gives 0 for a row with no entries.
impl Listing {
    pub(super) fn sum_rows(&self, values: &Tensor) -> Result<Tensor> {
        let (listing, sums) = (self, reduced(Reduction::Sum, self.layout(), &values.array)?);
        Ok(Recorder::new(sums).input(values, rule!(|g, listing| listing.spread(g))).finish())
    }

    /// For each entry, what `per_row` holds for its row.
    pub(super) fn spread(&self, per_row: &Tensor) -> Result<Tensor> {
        per_row.gather_by(self.layout().along(0)?)
    }

    /// The extreme of each row's entries, and of the zeros that it has `absent`. All that tie share
    /// the gradient, and the absent ones' share is lost.
    pub(super) fn extreme_of_rows(
        &self,
        which: Extreme,
        values: &Tensor,
        absent: Option<Tensor>,
    ) -> Result<Tensor> {
        let mut best =
            Tensor::from(reduced(Reduction::Extreme(which), self.layout(), &values.array)?);
        if let Some(absent) = &absent {
            let with_zero = match which {
                Extreme::Max => best.maximum(false)?,
                Extreme::Min => best.minimum(false)?,
            };
            best = absent.gt(0)?.choose(with_zero, best)?;
        }
        let share_among_winners = |_: &Array| {
            let (listing, values, best) = (self.clone(), values.detach(), best.clone());
            move |g: &Gradient| {
                let winners = listing.winners(&values, &best)?;
                let mut ties = listing.sum_rows(&winners.to_dtype(values.dtype().wide())?)?;
                if let Some(absent) = &absent {
                    ties = best.eq(0)?.choose(absent.to_dtype(ties.dtype())?, 0)?.add(ties)?;
                }
                winners
                    .choose(listing.spread(&g.div(ties.maximum(1)?)?)?, 0)?
                    .to_dtype(values.dtype())
            }
        };
        Ok(Recorder::new(best.array.clone()).input(values, share_among_winners).finish())
    }

    /// Which entries equal their row's `best`, or are NaN.
    pub(super) fn winners(&self, values: &Tensor, best: &Tensor) -> Result<Tensor> {
        values.eq(self.spread(best)?)?.add(values.ne(values)?)
    }
}
