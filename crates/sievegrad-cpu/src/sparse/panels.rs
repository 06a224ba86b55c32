//! Cutting a dense operand into panels of columns that fit registers or cache.

use std::ops::Range;

use crate::context::lines;
use crate::{Context, List, OutOfMemory, Scalar};

/// Evaluates `$body` for each panel of a row, with `$first` its start and the constant `$W` its
/// width, the first of the `$size`s that fits.
macro_rules! in_panels {
    ($width:expr, $first:ident, $W:ident in [$($size:literal),*] => $body:expr) => {{
        let mut $first = 0;
        $(while $width - $first >= $size {
            const $W: usize = $size;
            $body;
            $first += $size;
        })*
    }};
}
pub(super) use in_panels;

/// A matrix with each panel contiguous, because rows a power of two apart would share a few cache
/// sets.
pub(super) struct Panels<'a, T> {
    original: &'a [T],
    packed: List<T>,
    width: usize,
    panel: usize,
}

impl<'a, T: Scalar> Panels<'a, T> {
    /// Panels of `panel` columns, and a last one that may be narrower. `width` must not be 0.
    pub fn pack(
        cx: &Context,
        original: &'a [T],
        width: usize,
        panel: usize,
    ) -> Result<Self, OutOfMemory> {
        let mut panels = Self { original, packed: Vec::new().into(), width, panel };
        if panels.count() > 1 {
            let stride = original.len() / width * panel;
            let mut packed = List::new(panels.count() * stride)?;
            cx.split(
                &mut packed,
                stride,
                lines::<T>(original.len()),
                &|start, packed: &mut [T]| {
                    for (number, packed) in (start / stride..).zip(packed.chunks_mut(stride)) {
                        let columns = panels.columns(number);
                        for (packed, row) in
                            packed.chunks_mut(columns.len()).zip(original.chunks(width))
                        {
                            packed.copy_from_slice(&row[columns.clone()]);
                        }
                    }
                },
            );
            panels.packed = packed;
        }
        Ok(panels)
    }

    pub fn count(&self) -> usize {
        self.width.div_ceil(self.panel)
    }

    fn columns(&self, number: usize) -> Range<usize> {
        number * self.panel..self.width.min((number + 1) * self.panel)
    }

    /// A panel's columns, and its elements row by row.
    pub fn get(&self, number: usize) -> (Range<usize>, &[T]) {
        let (columns, rows) = (self.columns(number), self.original.len() / self.width);
        let all = if self.count() > 1 { &self.packed } else { self.original };
        (columns.clone(), &all[columns.start * rows..columns.end * rows])
    }
}
