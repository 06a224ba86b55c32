//! Assembling each front, eliminating in it, and keeping its share of the factors.

use std::sync::Arc;

use super::analysis::{Analysis, Node, Pair, Part};
use super::complements::{Block, Complement, Complements, Stack};
use super::{each_alone, each_column, in_runs};
use crate::linalg::front::{Front, Pivoting};
use crate::linalg::{SolveError, Solved};
use crate::{Context, zeroed_vec};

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
    is_symmetric: bool,
}

/// One part's columns of the factors.
pub(super) struct Panels {
    /// Each node's columns of `L`, and of any `U`. They are as long as its front.
    pub factors: Vec<Stack>,
    /// For each node, the variables of the rows that were on offer, and then of the columns.
    pub variables: Vec<u32>,
    /// For each node, how many were on offer and how many of those were eliminated.
    pub counts: Vec<[u32; 2]>,
    smallest_pivot: f64,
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
        let is_symmetric = self.method == Method::Cholesky;
        let factors = (usize::from(is_symmetric)..2).map(|_| Stack::with_room(part.factor_len));
        let mut panels = Panels {
            factors: factors.collect::<Result<_, _>>()?,
            variables: Vec::new(),
            counts: Vec::with_capacity(part.nodes.len()),
            smallest_pivot: f64::INFINITY,
        };
        let room = part.largest_front.pow(2);
        let (mut waiting, mut scratch) =
            (Complements::new(room, is_symmetric)?, Stack::with_room(room)?);
        let (mut pivoting, mut places) = (Pivoting::default(), Vec::new());
        for node in &part.nodes {
            if node.stacked == 0 {
                waiting.settle(cx)?;
            }
            let under = waiting.count() - node.stacked as usize;
            let grouped =
                &self.analysis.grouped[node.grouped.start as usize..node.grouped.end as usize];
            let children = (under..waiting.count()).map(|number| waiting.get(number)).chain(
                grouped.iter().map(|&[group, number]| groups[group as usize].get(number as usize)),
            );

            let delayed = children.clone().flat_map(|child| &child.lines.delayed);
            for (axis, list) in [&mut pivoting.rows, &mut pivoting.cols].into_iter().enumerate() {
                list.clear();
                list.extend(node.variables.clone());
                list.extend(delayed.clone().map(|both| both[axis]));
            }
            let (offered, size) = (pivoting.rows.len(), pivoting.rows.len() + node.border.len());
            let mut front =
                Front { cx, elements: scratch.replace(size.saturating_mul(size))?, size };
            self.assemble(&mut front, node, children, &mut places)?;

            let done = match self.method {
                Method::Cholesky => front.cholesky(offered).map(|()| offered)?,
                Method::Lu { threshold } => {
                    pivoting.threshold = threshold;
                    front.lu(&mut pivoting)?
                }
            };
            panels.keep(&front, &pivoting, done)?;
            let delayed =
                (done..offered).map(|at| [pivoting.rows[at], pivoting.cols[at]]).collect();
            waiting.replace_from(
                under,
                Complement { delayed, border: node.border.clone() },
                &mut scratch,
                size,
            );
        }
        waiting.finish(cx)?;
        Ok((panels, waiting))
    }

    fn assemble<'a>(
        &self,
        front: &mut Front,
        node: &Node,
        children: impl Iterator<Item = Block<'a>> + Clone + Sync,
        places: &mut Vec<u32>,
    ) -> Solved {
        let (is_symmetric, size, own) =
            (self.method == Method::Cholesky, front.size, node.variables.len() as u32);
        let delayed = (size - node.border.len()) as u32 - own;
        let shifted = |place: u32| if place < own { place } else { place + delayed };
        // Where each row of each child goes.
        places.clear();
        let mut next = own;
        for Block { lines: child, .. } in children.clone() {
            places.extend(next..next + child.delayed.len() as u32);
            places.extend(
                self.analysis.in_parent[child.border.clone()].iter().map(|&place| shifted(place)),
            );
            next += child.delayed.len() as u32;
        }
        let (places, isa) = (&places[..], front.cx.isa);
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
            for child in children.clone() {
                let places =
                    places.split_off(..child.lines.size()).expect("each child has its places");
                child.add_to(isa, (out, size), columns.clone(), places);
            }
        });
        let (elements, values) = (&mut *front.elements, self.values);
        let value = |entry: u32| values.get(entry as usize).copied().unwrap_or(0.0);
        let mut asymmetry = 0;
        for &Pair { place: [row, col], entries: [lower, upper] } in
            &self.analysis.pairs[node.pairs.start as usize..node.pairs.end as usize]
        {
            let (row, col, lower, upper) =
                (shifted(row) as usize, col as usize, value(lower), value(upper));
            elements[col * size + row] += lower;
            match is_symmetric {
                true => asymmetry = (lower - upper).abs().to_bits().max(asymmetry),
                false => elements[row * size + col] += if row == col { 0.0 } else { upper },
            }
        }
        if asymmetry <= ASYMMETRY.to_bits() { Ok(()) } else { Err(SolveError::Indefinite) }
    }
}

impl Panels {
    fn keep(&mut self, front: &Front, pivoting: &Pivoting, done: usize) -> Solved {
        let (size, elements, is_symmetric) =
            (front.size, &*front.elements, self.factors.len() == 1);
        self.counts.push([pivoting.rows.len() as u32, done as u32]);
        self.variables.extend(&pivoting.rows);
        self.variables.extend(&pivoting.cols);
        let pivots = (0..done).map(|pivot| elements[pivot * (size + 1)].abs());
        self.smallest_pivot = pivots.fold(self.smallest_pivot, f64::min);
        each_column(front.cx, self.factors[0].push(done * size)?, size, |col, out| {
            out[col..].copy_from_slice(&elements[col * size..][col..size]);
            out[col] = if is_symmetric { out[col] } else { 1.0 };
        });
        if !is_symmetric {
            each_column(front.cx, self.factors[1].push(done * size)?, size, |row, out| {
                let across = elements[row * (size + 1)..].iter().step_by(size);
                out[row..].iter_mut().zip(across).for_each(|(out, element)| *out = *element);
            });
        }
        Ok(())
    }
}
