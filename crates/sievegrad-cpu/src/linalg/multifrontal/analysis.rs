//! All that depends on the pattern alone: where each entry and each complement goes in its front.

use std::ops::Range;
use std::sync::Arc;

use super::matching::match_rows;
use super::tree::Tree;
use crate::linalg::Solved;
use crate::{Arrangement, Context, List, Structure};

/// No entry.
pub(super) const ABSENT: u32 = u32::MAX;

/// A front lists its own variables, then any that its children could not eliminate, then its border.
///
/// A solve keeps one *slot* for each variable. A group of subtrees has *ghost* slots in place of the
/// top's variables, so no two groups name the same slot.
pub(crate) struct Analysis {
    /// The matrix's row for each variable, and its column.
    pub(super) lines: [List<u32>; 2],
    /// The entries on the diagonal, if the matrix could be positive definite.
    diagonal: Option<List<u32>>,
    pub(super) groups: Vec<Part>,
    pub(super) top: Part,
    /// The slots of the nodes' borders, and the place of each in the parent's front.
    pub(super) borders: Vec<u32>,
    pub(super) in_parent: Vec<u32>,
    pub(super) pairs: List<Pair>,
    /// The variable that each ghost stands for.
    pub(super) ghosts: Vec<u32>,
    /// For the nodes of the top, each child in a group: that, and which of its complements it left.
    pub(super) grouped: Vec<[u32; 2]>,
}

/// Nodes, with children before parents.
#[derive(Default)]
pub(super) struct Part {
    pub nodes: Vec<Node>,
    /// The elements of its share of one triangular factor.
    pub factor_len: usize,
    pub largest_front: usize,
}

pub(super) struct Node {
    pub variables: Range<u32>,
    pub border: Range<usize>,
    pub pairs: Range<u32>,
    /// Its children in its own part, whose complements are the latest there.
    pub stacked: u32,
    pub grouped: Range<u32>,
}

/// The entries at a place on or below a front's diagonal, and at its mirror image.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Pair {
    pub place: [u32; 2],
    pub entries: [u32; 2],
}

/// The lower triangle of `A + A.T`, where each row of `A` is moved to its place in `moved`.
fn paired(cx: &Context, a: &Structure, moved: Option<&[u32]>) -> Solved<(Structure, List<Pair>)> {
    let (rows, cols) = (a.entry_rows()?, a.columns());
    let place =
        |entry: usize| [moved.map_or(rows[entry], |to| to[rows[entry] as usize]), cols[entry]];
    let list = |pick: fn(u32, u32) -> u32| {
        List::collect((0..a.nnz()).map(place).map(|[row, col]| pick(row, col)))
    };
    let (lower, arrangement) =
        Structure::from_coordinates(cx, a.shape(), list(u32::max)?, list(u32::min)?)?;
    let places = lower.entry_rows()?.iter().zip(lower.columns());
    let mut list =
        List::collect(places.map(|(&row, &col)| Pair { place: [row, col], entries: [ABSENT; 2] }))?;
    let pairs = &mut list[..];
    let mut enter = |pair: usize, entry: usize| {
        let [row, col] = place(entry);
        for side in usize::from(row < col)..=usize::from(row <= col) {
            pairs[pair].entries[side] = entry as u32;
        }
    };
    match arrangement {
        Arrangement::Unchanged => (0..a.nnz()).for_each(|entry| enter(entry, entry)),
        Arrangement::Sorted(from) => {
            (0..).zip(&*from).for_each(|(pair, &e)| enter(pair, e as usize))
        }
        Arrangement::Merged(to) => (0..).zip(&*to).for_each(|(e, &pair)| enter(pair as usize, e)),
    }
    Ok((lower, list))
}

impl Analysis {
    /// The one that is kept with `a`. The values count only if its rows must be put in another order.
    pub(in crate::linalg) fn of(cx: &Context, a: &Structure, values: &[f64]) -> Solved<Arc<Self>> {
        if a.plans.elimination.get().is_none() {
            let _ = a.plans.elimination.set(Arc::new(Self::new(cx, a, values)?));
        }
        Ok(a.plans.elimination.wait().clone())
    }

    fn new(cx: &Context, a: &Structure, values: &[f64]) -> Solved<Self> {
        let (n, (mut lower, mut pairs)) = (a.shape()[0], paired(cx, a, None)?);
        let on_diagonal = pairs.iter().filter(|pair| pair.place[0] == pair.place[1]);
        let diagonal: Vec<u32> = on_diagonal.map(|pair| pair.entries[0]).collect();
        let mut rows = List::collect(0..n as u32)?;
        let filled = diagonal.iter().filter(|&&entry| values[entry as usize] != 0.0).count();
        if filled < n {
            let moved = match_rows(a, values)?;
            // Pivoting copes with a saddle point's gaps, with less fill than moved rows give.
            let mirrored = 2 * (a.nnz() - pairs.len());
            if 2 * filled < n || 2 * mirrored < a.nnz() - diagonal.len() {
                (lower, pairs) = paired(cx, a, Some(&moved))?;
                (0..).zip(&*moved).for_each(|(row, &to)| rows[to as usize] = row);
            }
        }
        let tree = Tree::new(&lower)?;
        let rows_are_moved = !rows.is_sorted();
        let mut analysis = Self {
            lines: [
                List::collect(tree.order.iter().map(|&col| rows[col as usize]))?,
                List::joined(&[&tree.order])?,
            ],
            diagonal: (diagonal.len() == n && !rows_are_moved).then(|| diagonal.into()),
            groups: Vec::new(),
            top: Part::default(),
            borders: Vec::new(),
            in_parent: Vec::new(),
            pairs: List::new(pairs.len())?,
            ghosts: Vec::new(),
            grouped: Vec::new(),
        };
        let starts = analysis.sort_pairs(&mut pairs)?;
        analysis.lay_out(&tree, tree.parts(cx.executor.threads()), &starts)?;
        Ok(analysis)
    }

    /// Names `pairs` by variables, and sorts them by the earlier one. It gives where each one's start.
    fn sort_pairs(&mut self, pairs: &mut [Pair]) -> Solved<List<u32>> {
        let n = self.lines[1].len();
        let (mut variables, mut list) = (List::new(n)?, List::filled(n + 2, 0)?);
        let (variables, starts, sorted) = (&mut variables[..], &mut list[..], &mut self.pairs[..]);
        (0..).zip(&*self.lines[1]).for_each(|(variable, &col)| variables[col as usize] = variable);
        for pair in &mut *pairs {
            pair.place = pair.place.map(|line| variables[line as usize]);
            if pair.place[0] < pair.place[1] {
                pair.place.reverse();
                pair.entries.reverse();
            }
            starts[pair.place[1] as usize + 2] += 1;
        }
        (2..n + 2).for_each(|at| starts[at] += starts[at - 1]);
        for pair in pairs {
            let next = &mut starts[pair.place[1] as usize + 1];
            sorted[*next as usize] = *pair;
            *next += 1;
        }
        Ok(list)
    }

    fn lay_out(&mut self, tree: &Tree, parts: Vec<Vec<usize>>, starts: &[u32]) -> Solved {
        let (n, top) = (tree.order.len(), parts.len() - 1);
        // For each node: its part, its border, and how many complements lie under its own.
        let mut laid = vec![(0, 0..0, 0); tree.nodes.len()];
        let (mut slots, mut places) = (List::collect(0..n as u32)?, List::new(n)?);
        let (slots, places, mut is_top) = (&mut slots[..], &mut places[..], vec![false; n]);
        parts[top].iter().for_each(|&node| is_top[tree.nodes[node].pivots.clone()].fill(true));
        for (number, nodes) in parts.iter().enumerate() {
            let (mut part, first_ghost, mut depth) = (Part::default(), self.ghosts.len(), 0);
            for &node in nodes {
                let (own, border, start) =
                    (&tree.nodes[node], tree.border(node), self.borders.len());
                for variable in border.iter().map(|&variable| variable as usize) {
                    if number != top && is_top[variable] && (slots[variable] as usize) < n {
                        slots[variable] = (n + self.ghosts.len()) as u32;
                        self.ghosts.push(variable as u32);
                    }
                    self.borders.push(slots[variable]);
                }
                self.in_parent.resize(self.borders.len(), 0);
                let variables = own.pivots.start as u32..own.pivots.end as u32;
                let front = variables.clone().chain(border.iter().copied());
                (0..).zip(front).for_each(|(place, variable)| places[variable as usize] = place);
                let pairs = starts[own.pivots.start]..starts[own.pivots.end];
                for pair in &mut self.pairs[pairs.start as usize..pairs.end as usize] {
                    pair.place = pair.place.map(|variable| places[variable as usize]);
                }
                let (first_grouped, mut stacked) = (self.grouped.len() as u32, 0);
                for &child in &own.children {
                    let (home, border, under) = laid[child].clone();
                    for (place, &variable) in
                        self.in_parent[border].iter_mut().zip(tree.border(child))
                    {
                        *place = places[variable as usize];
                    }
                    match home == number {
                        true => stacked += 1,
                        false => self.grouped.push([home as u32, under]),
                    }
                }
                let (border, grouped) =
                    (start..self.borders.len(), first_grouped..self.grouped.len() as u32);
                laid[node] = (number, border.clone(), depth - stacked);
                depth = depth - stacked + 1;
                part.factor_len += own.size() * own.pivots.len();
                part.largest_front = part.largest_front.max(own.size());
                part.nodes.push(Node { variables, border, pairs, stacked, grouped });
            }
            self.ghosts[first_ghost..]
                .iter()
                .for_each(|&variable| slots[variable as usize] = variable);
            if number == top { self.top = part } else { self.groups.push(part) }
        }
        // Slots are 32 bits. A matrix with more would not fit in any case.
        u32::try_from(n + self.ghosts.len())
            .map_err(|_| crate::OutOfMemory { bytes: usize::MAX })?;
        Ok(())
    }

    pub(in crate::linalg) fn diagonal(&self) -> Option<&[u32]> {
        self.diagonal.as_deref()
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &Part> {
        self.groups.iter().chain([&self.top])
    }

    pub(crate) fn bytes(&self) -> usize {
        let indices = 3 * self.lines[0].len() + 2 * self.borders.len() + self.ghosts.len();
        let nodes: usize = self.parts().map(|part| size_of_val(&part.nodes[..])).sum();
        indices * size_of::<u32>() + size_of_val(&self.pairs[..]) + nodes
    }
}
