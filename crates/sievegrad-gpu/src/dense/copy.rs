//! Joining buffers and cutting them apart, several to a launch.

use cubecl::prelude::*;

use crate::element::Stored;
use crate::error::require;
use crate::kernel::{Grid, Types, Write, lane_below, launch};
use crate::{Buffer, Gpu, Kind, Result};

/// Every device can bind this many buffers to a kernel, and a few more.
const PER_LAUNCH: usize = 8;

/// The first `len` elements of each slab of a buffer, plus `shift` if they are indices.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    pub buffer: &'a Buffer,
    pub len: usize,
    pub shift: usize,
}

/// Where each of `lens` ends, if they are laid end to end.
fn ends(lens: impl Iterator<Item = usize>) -> Vec<usize> {
    lens.scan(0, |end, len| {
        *end += len;
        Some(*end)
    })
    .collect()
}

impl Gpu {
    /// Each of the `outer` slabs of the result is that slab of every part in turn.
    pub fn concat(&'static self, parts: &[&Buffer], outer: usize) -> Result<Buffer> {
        let whole =
            parts.iter().map(|buffer| Part { buffer, len: buffer.len() / outer.max(1), shift: 0 });
        self.join(&whole.collect::<Vec<_>>(), outer)
    }

    pub(crate) fn join(&'static self, parts: &[Part], outer: usize) -> Result<Buffer> {
        let (kind, slab) = (parts[0].buffer.kind(), parts.iter().map(|part| part.len).sum());
        let (mut out, mut start) = (self.allocate(&[outer, slab], kind)?, 0);
        for some in parts.chunks(PER_LAUNCH) {
            start = out.fill_from(some, start, [outer, slab])?;
        }
        Ok(out)
    }
}

impl Buffer {
    /// Copies `part` here from element `start` on.
    pub(crate) fn write_at(&mut self, start: usize, part: Part) -> Result<usize> {
        self.fill_from(&[part], start, [1, self.len()])
    }

    /// Copies a few parts into each slab from `start` on, and gives where they end.
    fn fill_from(
        &mut self,
        parts: &[Part],
        start: usize,
        [outer, slab]: [usize; 2],
    ) -> Result<usize> {
        let (kind, ends) = (self.kind(), ends(parts.iter().map(|part| part.len)));
        let (len, fits) = (ends[parts.len() - 1], |part: &Part| {
            part.buffer.kind() == kind && outer * part.len <= part.buffer.len()
        });
        require(parts.iter().all(fits) && start + len <= slab, "the parts do not fit together")?;
        let (buffers, shifts): (Vec<_>, Vec<_>) =
            parts.iter().map(|part| (part.buffer, part.shift)).unzip();
        let (count, types) = (outer * len, Types::of(kind.bits()));
        // SAFETY: each part has `outer` slabs of its length, and they end within a slab here.
        unsafe {
            launch!(
                self.gpu(),
                Grid::lanes(count),
                types,
                join_parts(
                    &buffers[..],
                    &ends[..],
                    &shifts[..],
                    Write(self),
                    count,
                    len,
                    start,
                    slab
                ),
                [kind == Kind::I32]
            )?
        };
        Ok(start + len)
    }

    /// The elements as buffers of these lengths.
    pub(crate) fn split(&self, lens: &[usize]) -> Result<Vec<Buffer>> {
        require(lens.iter().sum::<usize>() == self.len(), "the parts do not fill the whole")?;
        let parts = lens.iter().map(|&len| self.gpu().allocate(&[len], self.kind()));
        let (parts, mut start) = (parts.collect::<Result<Vec<_>>>()?, 0);
        for some in parts.chunks(PER_LAUNCH) {
            let (ends, outs) =
                (ends(some.iter().map(Buffer::len)), Vec::from_iter(some.iter().map(Write)));
            let (count, types) = (ends[some.len() - 1], Types::of(self.kind().bits()));
            // SAFETY: the parts' lengths add up to this buffer's.
            unsafe {
                launch!(
                    self.gpu(),
                    Grid::lanes(count),
                    types,
                    split_parts(self, &outs[..], &ends[..], count, start)
                )?
            };
            start += count;
        }
        Ok(parts)
    }
}

#[cube]
fn join_parts(
    parts: &Sequence<Array<Stored>>,
    ends: &Sequence<usize>,
    shifts: &Sequence<usize>,
    out: &mut Array<Stored>,
    count: usize,
    len: usize,
    start: usize,
    slab: usize,
    #[comptime] is_shifted: bool,
) {
    let lane = lane_below(count);
    let (outer, place) = (lane / len, lane % len);
    let mut first = 0usize;
    #[unroll]
    for part in 0..parts.len() {
        if place >= first && place < ends[part] {
            let mut element = parts.index(part)[outer * (ends[part] - first) + place - first];
            if is_shifted {
                element += Stored::cast_from(shifts[part]);
            }
            out[outer * slab + start + place] = element;
        }
        first = ends[part];
    }
}

#[cube]
fn split_parts(
    whole: &Array<Stored>,
    parts: &mut Sequence<Array<Stored>>,
    ends: &Sequence<usize>,
    count: usize,
    start: usize,
) {
    let place = lane_below(count);
    let mut first = 0usize;
    #[unroll]
    for part in 0..parts.len() {
        if place >= first && place < ends[part] {
            let out = parts.index_mut(part);
            out[place - first] = whole[start + place];
        }
        first = ends[part];
    }
}
