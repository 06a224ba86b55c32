//! Assembling each front, eliminating in it, and keeping its share of the factors.

use std::ops::Range;
use std::sync::Arc;

use super::analysis::{Analysis, Node, Pair, Part};
use super::each_alone;
use crate::linalg::front::{Front, Pivoting};
use crate::linalg::{SolveError, Solved};
use crate::{Context, List, OutOfMemory, zeroed_vec};

/// Mirrored entries may differ by this much, where the diagonal is from 1 to 4. It is within the
/// rounding of the factorization itself, and lets through matrices that were summed in two orders.
const ASYMMETRY: f64 = 16.0 * f64::EPSILON;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::linalg) enum Method {
    /// It gives [`SolveError::Indefinite`] for a matrix that is not symmetric, too.
    Cholesky,
    Lu {
        threshold: f64,
    },
}

/// `A = L @ U.T` but for the order of rows and columns. For Cholesky's method, the two are one.
pub(in crate::linalg) struct Multifrontal {
    pub(super) analysis: Arc<Analysis>,
    /// For each group, and then for the top.
    pub(super) parts: Vec<Panels>,
    pub(super) is_symmetric: bool,
}

/// One part's columns of the factors.
pub(super) struct Panels {
    /// For each node, its columns of `L` and then those of `U`, each as long as its front.
    pub elements: Stack,
    /// For each node, the variables of the rows that were on offer, and then of the columns.
    pub variables: Vec<u32>,
    /// For each node, how many were on offer and how many of those were eliminated.
    pub counts: Vec<[u32; 2]>,
    smallest_pivot: f64,
}

/// A list that grows, or says that it cannot.
pub(super) struct Stack {
    list: List<f64>,
    len: usize,
}

impl Stack {
    fn with_room(len: usize) -> Result<Self, OutOfMemory> {
        Ok(Self { list: List::new(len)?, len: 0 })
    }

    /// `len` more elements, of no particular value.
    fn push(&mut self, len: usize) -> Result<&mut [f64], OutOfMemory> {
        let (start, end) = (self.len, self.len.saturating_add(len));
        if end > self.list.len() {
            let mut larger = List::new(end.saturating_add(start / 2))?;
            larger[..start].copy_from_slice(&self.list[..start]);
            self.list = larger;
        }
        self.len = end;
        Ok(&mut self.list[start..end])
    }

    pub fn as_slice(&self) -> &[f64] {
        &self.list[..self.len]
    }
}

/// The Schur complements that are waiting for their parents.
struct Complements {
    elements: Stack,
    blocks: Vec<Complement>,
}

struct Complement {
    start: usize,
    /// The row and the column of each variable that was not eliminated. They come first.
    delayed: Vec<[u32; 2]>,
    border: Range<usize>,
}

impl Complements {
    fn get(&self, number: usize) -> (&Complement, &[f64]) {
        (&self.blocks[number], &self.elements.as_slice()[self.blocks[number].start..])
    }
}

impl Multifrontal {
    pub fn new(
        cx: &Context,
        analysis: Arc<Analysis>,
        values: &[f64],
        method: Method,
    ) -> Solved<Self> {
        let is_symmetric = method == Method::Cholesky;
        let factor_len: usize = analysis.parts().map(|part| part.factor_len).sum();
        if factor_len > 1 << 26 {
            zeroed_vec::<f64>(factor_len << usize::from(!is_symmetric))?;
        }
        let mut jobs: Vec<_> = analysis.groups.iter().map(|part| (part, None)).collect();
        let job = Job { analysis: &analysis, values, method };
        each_alone(cx, &mut jobs, &|cx, (part, done)| *done = Some(job.run(cx, part, &[])));
        let (mut parts, waiting): (Vec<_>, Vec<_>) =
            jobs.into_iter().filter_map(|(_, done)| done).collect::<Solved<_>>()?;
        parts.push(job.run(cx, &analysis.top, &waiting)?.0);
        Ok(Self { analysis, parts, is_symmetric })
    }

    pub fn smallest_pivot(&self) -> f64 {
        let smallest = self.parts.iter().map(|part| part.smallest_pivot).fold(1.0, f64::min);
        if self.is_symmetric { smallest * smallest } else { smallest }
    }
}

struct Job<'a> {
    analysis: &'a Analysis,
    values: &'a [f64],
    method: Method,
}

impl Job<'_> {
    fn run(
        &self,
        cx: &Context,
        part: &Part,
        groups: &[Complements],
    ) -> Solved<(Panels, Complements)> {
        let (is_symmetric, room) = (self.method == Method::Cholesky, part.largest_front.pow(2));
        let mut panels = Panels {
            elements: Stack::with_room(part.factor_len << usize::from(!is_symmetric))?,
            variables: Vec::new(),
            counts: Vec::with_capacity(part.nodes.len()),
            smallest_pivot: f64::INFINITY,
        };
        let mut waiting = Complements { elements: Stack::with_room(2 * room)?, blocks: Vec::new() };
        let (mut scratch, mut pivoting, mut places) =
            (Stack::with_room(room)?, Pivoting::default(), Vec::new());
        for node in &part.nodes {
            let under = waiting.blocks.len() - node.stacked as usize;
            let grouped =
                &self.analysis.grouped[node.grouped.start as usize..node.grouped.end as usize];
            let children = (under..waiting.blocks.len()).map(|number| waiting.get(number)).chain(
                grouped.iter().map(|&[group, number]| groups[group as usize].get(number as usize)),
            );

            let delayed = children.clone().flat_map(|(child, _)| &child.delayed);
            for (axis, list) in [&mut pivoting.rows, &mut pivoting.cols].into_iter().enumerate() {
                list.clear();
                list.extend(node.variables.clone().chain(delayed.clone().map(|both| both[axis])));
            }
            let (offered, size) = (pivoting.rows.len(), pivoting.rows.len() + node.border.len());
            scratch.len = 0;
            let mut front = Front { cx, elements: scratch.push(size.saturating_mul(size))?, size };
            self.assemble(&mut front, node, children, &mut places)?;

            let done = match self.method {
                Method::Cholesky => front.cholesky(offered).map(|()| offered)?,
                Method::Lu { threshold } => {
                    pivoting.threshold = threshold;
                    front.lu(&mut pivoting)?
                }
            };
            panels.keep(&front, &pivoting, done, is_symmetric)?;

            waiting.elements.len =
                waiting.blocks.get(under).map_or(waiting.elements.len, |block| block.start);
            waiting.blocks.truncate(under);
            let delayed =
                (done..offered).map(|at| [pivoting.rows[at], pivoting.cols[at]]).collect();
            waiting.blocks.push(Complement {
                start: waiting.elements.len,
                delayed,
                border: node.border.clone(),
            });
            let (left, out) = (size - done, waiting.elements.push((size - done).pow(2))?);
            each_column(cx, out, left, |col, out| {
                let first = if is_symmetric { col } else { 0 };
                out[first..]
                    .copy_from_slice(&front.elements[(done + col) * size..][done + first..size]);
            });
        }
        Ok((panels, waiting))
    }

    fn assemble<'a>(
        &self,
        front: &mut Front,
        node: &Node,
        children: impl Iterator<Item = (&'a Complement, &'a [f64])> + Clone + Sync,
        places: &mut Vec<u32>,
    ) -> Solved {
        let (is_symmetric, size, own) =
            (self.method == Method::Cholesky, front.size, node.variables.len() as u32);
        let delayed = (size - node.border.len()) as u32 - own;
        let shifted = |place: u32| if place < own { place } else { place + delayed };
        // Where each row of each child goes.
        places.clear();
        let mut next = own;
        for (child, _) in children.clone() {
            places.extend(next..next + child.delayed.len() as u32);
            places.extend(
                self.analysis.in_parent[child.border.clone()].iter().map(|&place| shifted(place)),
            );
            next += child.delayed.len() as u32;
        }
        let places = &places[..];
        in_runs(front.cx, front.elements, size, |columns, out| {
            match is_symmetric && size > 64 {
                // Updates reach a little over the diagonal.
                true => columns
                    .clone()
                    .zip(out.chunks_mut(size))
                    .for_each(|(col, out)| out[col.saturating_sub(12)..].fill(0.0)),
                false => out.fill(0.0),
            }
            let mut places = places;
            for (child, elements) in children.clone() {
                let len = child.delayed.len() + child.border.len();
                let rows = places.split_off(..len).expect("each child has its places");
                for (col, &to) in
                    rows.iter().enumerate().filter(|(_, to)| columns.contains(&(**to as usize)))
                {
                    let (first, out) = (
                        if is_symmetric { col } else { 0 },
                        &mut out[(to as usize - columns.start) * size..][..size],
                    );
                    for (&row, element) in rows[first..].iter().zip(&elements[col * len + first..])
                    {
                        out[row as usize] += element;
                    }
                }
            }
        });
        let value = |entry: u32| self.values.get(entry as usize).copied().unwrap_or(0.0);
        for &Pair { place, entries } in
            &self.analysis.pairs[node.pairs.start as usize..node.pairs.end as usize]
        {
            let ([row, col], [lower, upper]) =
                (place.map(|place| shifted(place) as usize), entries.map(value));
            front.elements[col * size + row] += lower;
            if !is_symmetric && row != col {
                front.elements[row * size + col] += upper;
            } else if (lower - upper).abs() > ASYMMETRY {
                return Err(SolveError::Indefinite);
            }
        }
        Ok(())
    }
}

impl Panels {
    fn keep(
        &mut self,
        front: &Front,
        pivoting: &Pivoting,
        done: usize,
        is_symmetric: bool,
    ) -> Solved {
        let (size, elements) = (front.size, &*front.elements);
        self.counts.push([pivoting.rows.len() as u32, done as u32]);
        self.variables.extend(&pivoting.rows);
        self.variables.extend(&pivoting.cols);
        let pivots = (0..done).map(|pivot| elements[pivot * (size + 1)].abs());
        self.smallest_pivot = pivots.fold(self.smallest_pivot, f64::min);
        each_column(front.cx, self.elements.push(done * size)?, size, |col, out| {
            out[col..].copy_from_slice(&elements[col * size..][col..size]);
            out[col] = if is_symmetric { out[col] } else { 1.0 };
        });
        if !is_symmetric {
            in_runs(front.cx, self.elements.push(done * size)?, size, |rows, out| {
                // Eight rows at a time read whole cache lines.
                for (first, out) in rows.step_by(8).zip(out.chunks_mut(8 * size)) {
                    for col in first..size {
                        let row = &elements[col * size + first..][..out.len() / size];
                        row.iter()
                            .enumerate()
                            .for_each(|(n, &element)| out[n * size + col] = element);
                    }
                }
            });
        }
        Ok(())
    }
}

/// Calls `fill` on runs of the columns of `out`, in parallel if it is large.
#[inline(always)]
fn in_runs(
    cx: &Context,
    out: &mut [f64],
    height: usize,
    fill: impl Fn(Range<usize>, &mut [f64]) + Sync,
) {
    match out.len() {
        0 => {}
        len @ ..16384 => fill(0..len / height, out),
        len => cx.split(out, height, len / 2, &|start, out| {
            fill(start / height..(start + out.len()) / height, out)
        }),
    }
}

#[inline(always)]
fn each_column(
    cx: &Context,
    out: &mut [f64],
    height: usize,
    fill: impl Fn(usize, &mut [f64]) + Sync,
) {
    in_runs(cx, out, height, |columns, out| {
        columns.zip(out.chunks_mut(height)).for_each(|(col, out)| fill(col, out))
    });
}
