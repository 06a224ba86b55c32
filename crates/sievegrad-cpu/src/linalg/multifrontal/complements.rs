//! Schur complements, while they wait for their parents' fronts.

use std::ops::Range;

use super::each_column;
use crate::{Context, Isa, List, OutOfMemory};

/// A list that grows, or says that it cannot.
pub(super) struct Stack {
    list: List<f64>,
    len: usize,
}

impl Stack {
    pub fn with_room(len: usize) -> Result<Self, OutOfMemory> {
        Ok(Self { list: List::new(len)?, len: 0 })
    }

    /// `len` more elements, of no particular value.
    pub fn push(&mut self, len: usize) -> Result<&mut [f64], OutOfMemory> {
        let (start, end) = (self.len, self.len.saturating_add(len));
        if end > self.list.len() {
            let mut larger = List::new(end.saturating_add(self.list.len() / 2))?;
            larger[..start].copy_from_slice(&self.list[..start]);
            self.list = larger;
        }
        self.len = end;
        Ok(&mut self.list[start..end])
    }

    /// [`push`](Self::push), in place of all that it holds.
    pub fn replace(&mut self, len: usize) -> Result<&mut [f64], OutOfMemory> {
        self.len = 0;
        self.push(len)
    }

    pub fn as_slice(&self) -> &[f64] {
        &self.list[..self.len]
    }
}

/// The rows and columns that are left of a front.
pub(super) struct Complement {
    /// The row and the column of each variable that was not eliminated. They come first.
    pub delayed: Vec<[u32; 2]>,
    pub border: Range<usize>,
}

impl Complement {
    pub fn size(&self) -> usize {
        self.delayed.len() + self.border.len()
    }
}

/// A stack of them. The latest stays in its front, since the next node is most often its parent.
pub(super) struct Complements {
    is_lower: bool,
    /// Each with where it starts in `settled`, or will.
    listed: Vec<(Complement, usize)>,
    settled: Stack,
    front: Stack,
    /// That front's size, if it holds the latest.
    unsettled: Option<usize>,
}

/// A complement with its elements, by columns.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub lines: &'a Complement,
    elements: &'a [f64],
    stride: usize,
    is_lower: bool,
}

impl Complements {
    pub fn new(room: usize, is_lower: bool) -> Result<Self, OutOfMemory> {
        let (settled, front) = (Stack::with_room(4 * room)?, Stack::with_room(room)?);
        Ok(Self { is_lower, listed: Vec::new(), settled, front, unsettled: None })
    }

    pub fn count(&self) -> usize {
        self.listed.len()
    }

    pub fn get(&self, number: usize) -> Block<'_> {
        let (lines, start) = &self.listed[number];
        let (elements, stride) = match self.unsettled {
            Some(size) if number + 1 == self.count() => (corner(&self.front, size, lines), size),
            _ => (&self.settled.as_slice()[*start..], lines.size()),
        };
        Block { lines, elements, stride, is_lower: self.is_lower }
    }

    /// Drops all from number `first` on, for the one in `front`, which it swaps for a spare.
    pub fn replace_from(
        &mut self,
        first: usize,
        lines: Complement,
        front: &mut Stack,
        size: usize,
    ) {
        self.settled.len = self.listed.get(first).map_or(self.settled.len, |(_, start)| *start);
        self.listed.truncate(first);
        self.listed.push((lines, self.settled.len));
        std::mem::swap(&mut self.front, front);
        self.unsettled = Some(size);
    }

    /// Copies the latest out of its front.
    pub fn settle(&mut self, cx: &Context) -> Result<(), OutOfMemory> {
        if let (Some(stride), Some((lines, _))) = (self.unsettled.take(), self.listed.last()) {
            let (size, source, is_lower) =
                (lines.size(), corner(&self.front, stride, lines), self.is_lower);
            each_column(cx, self.settled.push(size * size)?, size, |col, out| {
                let first = if is_lower { col } else { 0 };
                out[first..].copy_from_slice(&source[col * stride..][first..size]);
            });
        }
        Ok(())
    }

    /// Lets go of what only a part at work needs.
    pub fn finish(&mut self, cx: &Context) -> Result<(), OutOfMemory> {
        self.settle(cx)?;
        self.front = Stack::with_room(0)?;
        Ok(())
    }
}

fn corner<'a>(front: &'a Stack, size: usize, lines: &Complement) -> &'a [f64] {
    front.as_slice().get((size - lines.size()) * (size + 1)..).unwrap_or_default()
}

impl Block<'_> {
    /// Adds each row and column to the one that `places` names. `out` holds those `columns` of a
    /// front of `size`.
    pub fn add_to(
        self,
        isa: Isa,
        (out, size): (&mut [f64], usize),
        columns: Range<usize>,
        places: &[u32],
    ) {
        const RUN: usize = 4;
        // Where places only rise, the ends of a run tell whether it stays together.
        let span = if self.lines.delayed.is_empty() { RUN as u32 - 1 } else { 0 };
        isa.vectorize(
            #[inline(always)]
            || {
                for (col, &to) in places.iter().enumerate() {
                    if !columns.contains(&(to as usize)) {
                        continue;
                    }
                    let first = if self.is_lower { col } else { 0 };
                    let out = &mut out[(to as usize - columns.start) * size..][..size];
                    let (singles, runs) = places[first..].as_rchunks::<RUN>();
                    let source =
                        self.elements[col * self.stride..][first..places.len()].as_rchunks::<RUN>();
                    singles
                        .iter()
                        .zip(source.0)
                        .for_each(|(&row, element)| out[row as usize] += element);
                    for (rows, elements) in runs.iter().zip(source.1) {
                        if rows[RUN - 1].wrapping_sub(rows[0]) == span {
                            let (out, elements) = (&mut out[rows[0] as usize..][..RUN], *elements);
                            (0..RUN).for_each(|at| out[at] += elements[at]);
                        } else {
                            (0..RUN).for_each(|at| out[rows[at] as usize] += elements[at]);
                        }
                    }
                }
            },
        );
    }
}
