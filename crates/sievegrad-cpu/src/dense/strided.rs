//! Reading an array through strides: broadcasting and permuting.

use bytemuck::Pod;

use crate::Context;
use crate::context::lines;

/// A view of a slice as an array of some shape, read in row-major order.
pub struct Strided<'a, T> {
    data: &'a [T],
    /// `(size, stride)`, innermost first, with neighbours merged. Empty if the view is `data`.
    axes: Vec<(usize, usize)>,
}

impl<'a, T: Pod> Strided<'a, T> {
    /// `data` as it lies.
    pub fn contiguous(data: &'a [T]) -> Self {
        Self { data, axes: Vec::new() }
    }

    /// The view whose step along each axis of `shape` is that many elements. A stride of 0 repeats.
    pub fn new(data: &'a [T], shape: &[usize], strides: &[usize]) -> Self {
        let mut axes: Vec<(usize, usize)> = Vec::new();
        for (&size, &stride) in shape.iter().zip(strides).rev().filter(|(size, _)| **size > 1) {
            match axes.last_mut() {
                Some((inner, step)) if *inner * *step == stride => *inner *= size,
                _ => axes.push((size, stride)),
            }
        }
        if let [(_, 1)] = axes[..] {
            axes.clear();
        }
        Self { data, axes }
    }

    pub(super) fn cast<U: Pod>(self) -> Strided<'a, U> {
        Strided { data: bytemuck::cast_slice(self.data), axes: self.axes }
    }

    pub(super) fn as_contiguous(&self) -> Option<&'a [T]> {
        self.axes.is_empty().then_some(self.data)
    }

    /// After how many elements the view repeats itself, if it does.
    pub(super) fn period(&self) -> Option<usize> {
        let (&(_, outer_stride), inner) = self.axes.split_last()?;
        (outer_stride == 0).then(|| inner.iter().map(|axis| axis.0).product())
    }

    /// Copies the view's elements from number `start` on.
    pub(super) fn read(&self, mut start: usize, mut out: &mut [T]) {
        let Some((&(run, step), outer)) = self.axes.split_first() else {
            return out.copy_from_slice(&self.data[start..][..out.len()]);
        };
        let (runs, run_stride) = outer.first().copied().unwrap_or((1, 0));
        // Finding a position divides, so it is done once per plane of the two innermost axes.
        while !out.is_empty() {
            let (skipped, mut rest) = (start % run, start / run);
            let runs_left = if skipped > 0 { 1 } else { runs - rest % runs };
            let mut offset = skipped * step;
            for &(size, stride) in outer {
                offset += rest % size * stride;
                rest /= size;
            }
            let len = out.len().min(runs_left * (run - skipped));
            let (plane, later) = out.split_at_mut(len);
            for (index, out) in plane.chunks_mut(run).enumerate() {
                let source = &self.data[offset + index * run_stride..];
                match step {
                    0 => out.fill(source[0]),
                    1 => out.copy_from_slice(&source[..out.len()]),
                    _ => out.iter_mut().enumerate().for_each(|(i, out)| *out = source[i * step]),
                }
            }
            (start, out) = (start + len, later);
        }
    }
}

/// Writes the elements of `view` to `out`.
pub fn copy_strided<T: Pod + Send + Sync>(cx: &Context, view: &Strided<T>, out: &mut [T]) {
    cx.split(out, 64, lines::<T>(out.len()), &|start, out| view.read(start, out));
}
