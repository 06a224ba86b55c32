//! Adding up the gradients that reach one tensor.

use std::sync::Arc;

use crate::ops::{IndexMap, scatter_sum};
use crate::{Result, Tensor};

/// A gradient, or one term of it.
#[derive(Clone)]
pub(crate) enum Contribution {
    Whole(Tensor),
    /// Values for the listed rows, and zeros elsewhere. So reading a few rows of a large tensor,
    /// however often, does not cost its whole size each time.
    Rows(Arc<IndexMap>, Tensor),
}

impl From<Tensor> for Contribution {
    fn from(whole: Tensor) -> Self {
        Self::Whole(whole)
    }
}

impl Contribution {
    pub fn whole(&self) -> Result<Tensor> {
        match self {
            Self::Whole(whole) => Ok(whole.clone()),
            Self::Rows(rows, values) => values.scatter_by(rows),
        }
    }

    pub fn values(&self) -> &Tensor {
        let (Self::Whole(values) | Self::Rows(_, values)) = self;
        values
    }

    pub fn with_values(&self, values: Tensor) -> Self {
        match self {
            Self::Whole(_) => Self::Whole(values),
            Self::Rows(rows, _) => Self::Rows(rows.clone(), values),
        }
    }
}

pub(super) struct Sum {
    keeps_rows: bool,
    whole: Option<Tensor>,
    parts: Vec<(Arc<IndexMap>, Tensor)>,
    rows_held: usize,
}

impl Sum {
    /// If it `keeps_rows`, a total that reaches only some rows is given as those.
    pub fn new(keeps_rows: bool) -> Self {
        Self { keeps_rows, whole: None, parts: Vec::new(), rows_held: 0 }
    }

    pub fn add(&mut self, term: Contribution) -> Result<()> {
        match term {
            Contribution::Whole(term) => {
                self.whole =
                    Some(self.whole.take().map_or(Ok(term.clone()), |sum| sum.add(&term))?);
            }
            Contribution::Rows(rows, values) => {
                self.rows_held += rows.len();
                let outgrows_the_whole = self.rows_held >= rows.bound;
                self.parts.push((rows, values));
                if outgrows_the_whole && !self.keeps_rows {
                    return self.spread_parts();
                }
            }
        }
        Ok(())
    }

    fn spread_parts(&mut self) -> Result<()> {
        self.rows_held = 0;
        match std::mem::take(&mut self.parts) {
            parts if parts.is_empty() => Ok(()),
            parts => self.add(scatter_sum(&parts, 0)?.into()),
        }
    }

    /// The total so far, if anything was added. Rows are listed once each, in order.
    pub fn take(&mut self) -> Result<Option<Contribution>> {
        if !self.keeps_rows || self.whole.is_some() || self.parts.is_empty() {
            self.spread_parts()?;
            return Ok(self.whole.take().map(Contribution::Whole));
        }
        let (mut parts, mut used) = (std::mem::take(&mut self.parts), Vec::new());
        for (rows, _) in &parts {
            used.extend(rows.rows()?.iter());
        }
        used.sort_unstable();
        used.dedup();
        let bound = parts[0].0.bound;
        for (rows, _) in &mut parts {
            *rows = IndexMap::collect(
                rows.clone().rows()?.iter().map(|row| used.partition_point(|&other| other < row)),
                used.len(),
            )?;
        }
        Ok(Some(Contribution::Rows(
            IndexMap::collect(used.into_iter(), bound)?,
            scatter_sum(&parts, 0)?,
        )))
    }
}
