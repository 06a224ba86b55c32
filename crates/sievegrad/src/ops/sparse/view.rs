//! A matrix pattern or its transpose, over the same values.

use crate::sparse::Ordered;
use crate::{Pattern, Result};

/// Transposing it moves no values, so gradient rules need no conversions.
#[derive(Clone)]
pub(super) struct View {
    pub pattern: Pattern,
    pub transposed: bool,
}

impl View {
    /// `pattern` is a matrix's.
    pub fn of(pattern: &Pattern) -> Self {
        Self { pattern: pattern.clone(), transposed: false }
    }

    pub fn t(&self) -> Self {
        Self { pattern: self.pattern.clone(), transposed: !self.transposed }
    }

    pub fn rows(&self) -> usize {
        self.pattern.shape()[usize::from(self.transposed)]
    }

    pub fn by_rows(&self) -> Result<Ordered> {
        self.pattern.ordered_by(usize::from(self.transposed))
    }
}
