//! The order of elimination, its tree of fronts, and how that is cut into tasks.

use std::ops::Range;

use faer::Side;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::perm::PermRef;
use faer::sparse::SymbolicSparseColMatRef;
use faer::sparse::linalg::cholesky::{
    CholeskySymbolicParams, SymbolicCholeskyRaw, SymmetricOrdering, factorize_symbolic_cholesky,
};
use faer::sparse::linalg::{SupernodalThreshold, SymbolicSupernodalParams, amd};

use crate::linalg::Solved;
use crate::{List, OutOfMemory, Structure, zeroed_vec};

/// About the nanoseconds that a node costs in a factorization and two solves: for being one, for
/// moving its front, for its share of the factor, and for its arithmetic.
fn cost(pivots: usize, border: usize) -> f64 {
    let (pivots, border, size) = (pivots as f64, border as f64, (pivots + border) as f64);
    600.0
        + size * size
        + 4.0 * pivots * (size - pivots / 2.0)
        + (size.powi(3) - border.powi(3)) / 150.0
}

/// Variables are numbered in the order of elimination.
pub(super) struct Tree {
    /// Each variable's number in the matrix.
    pub order: List<u32>,
    pub nodes: Vec<Supernode>,
    pub roots: Vec<usize>,
    borders: Vec<u32>,
}

#[derive(Default, Clone)]
pub(super) struct Supernode {
    pub pivots: Range<usize>,
    border: Range<usize>,
    pub children: Vec<usize>,
}

impl Supernode {
    pub fn size(&self) -> usize {
        self.pivots.len() + self.border.len()
    }

    /// The elements of its Schur complement.
    fn leftover(&self) -> usize {
        self.border.len().pow(2)
    }

    fn work(&self) -> usize {
        cost(self.pivots.len(), self.border.len()) as usize
    }
}

impl Tree {
    /// For a symmetric matrix with this `lower` triangle, by approximate minimum degree.
    pub fn new(lower: &Structure) -> Solved<Self> {
        let widened = |list: &[u32]| List::collect(list.iter().map(|&index| index as usize));
        let (n, offsets, indices) =
            (lower.shape()[0], widened(lower.offsets()?)?, widened(lower.columns())?);
        let upper = SymbolicSparseColMatRef::new_checked(n, n, &offsets, None, &indices);
        let (mut order, mut places) = (List::new(n)?, List::new(n)?);
        let room = amd::order_scratch::<usize>(n, indices.len());
        let no_room = OutOfMemory { bytes: room.size_bytes() };
        let mut scratch = MemBuffer::try_new(room).map_err(|_| no_room)?;
        let counts = amd::order(
            &mut order,
            &mut places,
            upper,
            Default::default(),
            MemStack::new(&mut scratch),
        );
        drop(scratch);
        // What follows takes time in proportion to the factor, so one that cannot fit stops here.
        zeroed_vec::<f64>(counts.map_err(|_| no_room)?.n_div as usize)?;
        let settings = CholeskySymbolicParams {
            supernodal_flop_ratio_threshold: SupernodalThreshold(-1.0),
            supernodal_params: SymbolicSupernodalParams { relax: None },
            ..Default::default()
        };
        let ordering = SymmetricOrdering::Custom(PermRef::new_checked(&order, &places, n));
        let symbolic = factorize_symbolic_cholesky(upper, Side::Upper, ordering, settings);
        let order = List::collect(order.iter().map(|&variable| variable as u32))?;
        let mut tree = Self { order, nodes: Vec::new(), roots: Vec::new(), borders: Vec::new() };
        if let SymbolicCholeskyRaw::Supernodal(found) = symbolic.map_err(|_| no_room)?.raw() {
            for (number, &end) in found.supernode_end().iter().enumerate() {
                let (node, start) = (found.supernode(number), tree.borders.len());
                tree.borders.extend(node.pattern().iter().map(|&variable| variable as u32));
                let border = start..tree.borders.len();
                tree.nodes.push(Supernode {
                    pivots: node.start()..end,
                    border,
                    children: Vec::new(),
                });
            }
        }
        tree.link();
        tree.amalgamate()?;
        (0..tree.nodes.len()).for_each(|number| tree.bound_children(number));
        Ok(tree)
    }

    /// The later variables that a node's own are coupled to, in rising order.
    pub fn border(&self, node: usize) -> &[u32] {
        &self.borders[self.nodes[node].border.clone()]
    }

    /// Joins nodes to their parents where the zeros that it stores cost less than another front.
    fn amalgamate(&mut self) -> Solved {
        let mut counts = Vec::from_iter(self.nodes.iter().map(|node| node.pivots.len()));
        let mut hosts = Vec::from_iter(0..self.nodes.len());
        for parent in 0..hosts.len() {
            let mut children = std::mem::take(&mut self.nodes[parent].children);
            let border = |node: usize| self.nodes[node].border.len();
            children.sort_by_key(|&child| std::cmp::Reverse(border(child)));
            for child in children {
                let apart =
                    cost(counts[child], border(child)) + cost(counts[parent], border(parent));
                if cost(counts[child] + counts[parent], border(parent)) < apart {
                    (hosts[child], counts[parent]) = (parent, counts[child] + counts[parent]);
                }
            }
        }
        (0..hosts.len()).rev().for_each(|node| hosts[node] = hosts[hosts[node]]);

        // Each node that is left takes a run of variables, in their old order.
        let (old, mut next, mut end) = (std::mem::take(&mut self.nodes), vec![0; hosts.len()], 0);
        for (number, node) in old.iter().enumerate().filter(|&(number, _)| hosts[number] == number)
        {
            (next[number], end) = (end, end + counts[number]);
            self.nodes.push(Supernode { pivots: next[number]..end, ..node.clone() });
        }
        let (mut renamed, mut order) = (List::new(end)?, List::new(end)?);
        for (node, &host) in old.iter().zip(&hosts) {
            for variable in node.pivots.clone() {
                (renamed[variable], order[next[host]]) = (next[host] as u32, self.order[variable]);
                next[host] += 1;
            }
        }
        self.borders.iter_mut().for_each(|variable| *variable = renamed[*variable as usize]);
        self.order = order;
        self.link();
        Ok(())
    }

    /// A node's parent eliminates the first variable of its border.
    fn link(&mut self) {
        self.roots.clear();
        let mut owners = vec![0; self.order.len()];
        (0..).zip(&self.nodes).for_each(|(number, node)| owners[node.pivots.clone()].fill(number));
        for number in 0..self.nodes.len() {
            match self.border(number).first().map(|&first| owners[first as usize]) {
                None => self.roots.push(number),
                Some::<u32>(parent) => self.nodes[parent as usize].children.push(number),
            }
        }
    }

    /// Children's complements wait side by side. Where they would dwarf the front that they are
    /// for, nodes without pivots add them up in batches.
    fn bound_children(&mut self, parent: usize) {
        let batch = 4 * self.nodes[parent].size().max(64).pow(2);
        let waiting = |tree: &Self, children: &[usize]| {
            children.iter().map(|&child| tree.nodes[child].leftover()).sum::<usize>()
        };
        let mut border = 0..0;
        while waiting(self, &self.nodes[parent].children) > 2 * batch {
            if border.is_empty() {
                let (node, start) = (&self.nodes[parent], self.borders.len());
                self.borders.extend(node.pivots.clone().map(|variable| variable as u32));
                self.borders.extend_from_within(node.border.clone());
                border = start..self.borders.len();
            }
            let mut filled = batch;
            for child in std::mem::take(&mut self.nodes[parent].children) {
                if filled >= batch {
                    let number = self.nodes.len();
                    self.nodes[parent].children.push(number);
                    self.nodes.push(Supernode { border: border.clone(), ..Default::default() });
                    filled = 0;
                }
                filled += self.nodes[child].leftover();
                self.nodes.last_mut().expect("a batch is open").children.push(child);
            }
        }
    }

    /// Lists of nodes with children before parents: some of whole subtrees, then one of the rest.
    pub fn parts(&self, threads: usize) -> Vec<Vec<usize>> {
        let (mut order, mut pending) = (Vec::with_capacity(self.nodes.len()), self.roots.clone());
        while let Some(node) = pending.pop() {
            order.push(node);
            pending.extend(&self.nodes[node].children);
        }
        // The work and the number of nodes of each subtree.
        let mut totals = vec![(0usize, 0); order.len()];
        for &node in order.iter().rev() {
            let below = self.nodes[node].children.iter().map(|&child| totals[child]);
            totals[node] = below.fold((self.nodes[node].work(), 1), |sum, child| {
                (sum.0.saturating_add(child.0), sum.1 + child.1)
            });
        }
        let total = self.roots.iter().fold(0, |sum, &root| totals[root].0.saturating_add(sum));
        let most = if total < 100_000 { 0 } else { total / (4 * threads.max(2)) };
        // Subtrees' complements all wait for the top, so they are held to the size of the factor.
        let mut room: usize =
            self.nodes.iter().map(|node| 2 * node.size() * node.pivots.len()).sum();
        let (mut groups, mut top, mut rest) = (vec![(0, Vec::new())], Vec::new(), &order[..]);
        while let Some(&node) = rest.first() {
            let ((work, count), leftover) = (totals[node], self.nodes[node].leftover());
            if work > most || leftover > room {
                top.extend(rest.split_off_first());
                continue;
            }
            room -= leftover;
            if groups.last().is_some_and(|(filled, _)| filled + work > most) {
                groups.push((0, Vec::new()));
            }
            let (filled, nodes) = groups.last_mut().expect("a group is open");
            *filled += work;
            nodes.extend(rest.split_off(..count).expect("a subtree is listed in one piece"));
        }
        groups.retain(|(work, _)| *work > 0);
        groups.sort_by_key(|(work, _)| std::cmp::Reverse(*work));
        let parts = groups.into_iter().map(|(_, nodes)| nodes).chain([top]);
        parts.map(|nodes: Vec<usize>| nodes.into_iter().rev().collect()).collect()
    }
}
