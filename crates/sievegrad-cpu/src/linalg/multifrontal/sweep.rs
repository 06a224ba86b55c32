//! Solving with the factors: up the tree through one of them, and down through the other.

use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::prelude::{Reborrow, ReborrowMut};
use faer::{Accum, MatMut, MatRef, Par};

use super::analysis::Part;
use super::each_alone;
use super::numeric::{Multifrontal, Panels};
use crate::context::Destination;
use crate::linalg::Solved;
use crate::linalg::front::in_column_runs;
use crate::simd::prefetch;
use crate::{Context, Isa, List};

/// Right-hand sides go through this many at a time, which bounds the scratch space.
const MOST_COLUMNS: usize = 64;

/// Elements of a factor that are asked for ahead of their use.
const AHEAD: isize = 2048;

/// One node's share of a triangular factor.
struct Panel<'a> {
    /// Column-major, `size` by `done`. Nothing above the diagonal has a value.
    elements: &'a [f64],
    size: usize,
    done: usize,
    /// The slots of its rows: those that were on offer, then the border.
    slots: [&'a [u32]; 2],
}

impl Multifrontal {
    /// Replaces the right-hand sides with the solutions.
    pub fn solve(&self, cx: &Context, transposed: bool, x: &mut [f64], width: usize) -> Solved {
        let analysis = &*self.analysis;
        let (n, ghosts) = (analysis.lines[0].len(), &analysis.ghosts);
        let [up, down] = [transposed, !transposed].map(usize::from);
        for first in (0..width).step_by(MOST_COLUMNS) {
            let count = MOST_COLUMNS.min(width - first);
            let (slot, line) =
                (|at: usize| at * count..(at + 1) * count, |at: u32| at as usize * width + first);
            let (mut middle, mut solved) =
                (List::new((n + ghosts.len()) * count)?, List::new((n + ghosts.len()) * count)?);
            let (middle, solved) = (&mut middle[..], &mut solved[..]);
            for (out, &at) in middle.chunks_mut(count).zip(&*analysis.lines[up]) {
                copy(out, &x[line(at)..]);
            }
            middle[n * count..].fill(0.0);

            let rise = |cx: &Context, part, middle: Slots| {
                let mut scratch = Vec::new();
                self.each_node(part, up, false, |panel, _| panel.forward(cx, middle, &mut scratch));
            };
            self.in_groups(cx, Slots::new(middle, count), &rise);
            for (ghost, &variable) in (n..).zip(ghosts) {
                slot(variable as usize)
                    .zip(slot(ghost))
                    .for_each(|(to, from)| middle[to] += middle[from]);
            }
            rise(cx, analysis.groups.len(), Slots::new(middle, count));

            let middle = &*middle;
            let descend = |cx: &Context, part, solved: Slots| {
                let mut scratch = Vec::new();
                self.each_node(part, down, true, |panel, rows| {
                    panel.backward(cx, (middle, rows), solved, &mut scratch)
                });
            };
            descend(cx, analysis.groups.len(), Slots::new(solved, count));
            for (ghost, &variable) in (n..).zip(ghosts) {
                solved.copy_within(slot(variable as usize), ghost * count);
            }
            self.in_groups(cx, Slots::new(solved, count), &descend);
            for (row, &at) in solved.chunks(count).zip(&*analysis.lines[down]) {
                copy(&mut x[line(at)..][..count], row);
            }
        }
        Ok(())
    }

    fn in_groups(
        &self,
        cx: &Context,
        slots: Slots,
        sweep: &(dyn Fn(&Context, usize, Slots) + Sync),
    ) {
        let mut groups = Vec::from_iter(0..self.analysis.groups.len());
        each_alone(cx, &mut groups, &|cx, &mut group| sweep(cx, group, slots));
    }

    /// Visits each node of a part with its panel of `L` or of `U`, and the other one's pivots.
    #[inline(always)]
    fn each_node(
        &self,
        part: usize,
        factor: usize,
        backwards: bool,
        mut visit: impl FnMut(Panel, &[u32]),
    ) {
        let (analysis, Panels { factors, variables, counts, .. }) =
            (&*self.analysis, &self.parts[part]);
        let Part { nodes, .. } = analysis.groups.get(part).unwrap_or(&analysis.top);
        let (mut elements, mut variables) =
            (factors[factor % factors.len()].as_slice(), &variables[..]);
        for step in 0..nodes.len() {
            let number = if backwards { nodes.len() - 1 - step } else { step };
            let [offered, done] = counts[number].map(|count| count as usize);
            let border = &analysis.borders[nodes[number].border.clone()];
            let size = offered + border.len();
            let elements = take(&mut elements, size * done, backwards);
            let both: [_; 2] =
                take(&mut variables, 2 * offered, backwards).split_at(offered).into();
            if done > 0 {
                visit(
                    Panel { elements, size, done, slots: [both[factor], border] },
                    both[1 - factor],
                );
            }
        }
    }
}

#[inline(always)]
fn take<'a, T>(list: &mut &'a [T], len: usize, from_the_end: bool) -> &'a [T] {
    let taken =
        if from_the_end { list.split_off(list.len() - len..) } else { list.split_off(..len) };
    taken.expect("the nodes' shares add up to the whole")
}

/// Spares one element the call to `memcpy`.
#[inline(always)]
fn copy(out: &mut [f64], source: &[f64]) {
    match out {
        [only] => *only = source[0],
        _ => out.copy_from_slice(&source[..out.len()]),
    }
}

/// A row of right-hand sides for each slot, which all groups work on at once.
#[derive(Clone, Copy)]
struct Slots<'a> {
    start: Destination<'a, f64>,
    len: usize,
    width: usize,
}

impl<'a> Slots<'a> {
    fn new(rows: &'a mut [f64], width: usize) -> Self {
        Self { len: rows.len(), start: Destination::new(rows), width }
    }

    /// Calls `visit` with each row of a `panel`, up to `count` of them, and that row of `front`.
    #[inline(always)]
    fn pair(
        self,
        panel: &Panel,
        count: usize,
        front: &mut [f64],
        visit: impl Fn(&mut f64, &mut f64),
    ) {
        let mut front = &mut front[..count * self.width];
        for slots in panel.slots {
            let own = front
                .split_off_mut(..front.len().min(slots.len() * self.width))
                .expect("it is within");
            let row = |slot: u32, width: usize| {
                assert!((slot as usize + 1) * width <= self.len);
                // SAFETY: it is in range. Only groups run at the same time, and the analysis gives no
                // two of them the same slot: a variable that is delayed stays within its subtree.
                unsafe {
                    std::slice::from_raw_parts_mut(self.start.at(slot as usize * width), width)
                }
            };
            match self.width {
                1 => own
                    .iter_mut()
                    .zip(slots)
                    .for_each(|(own, &slot)| visit(&mut row(slot, 1)[0], own)),
                width => own.chunks_mut(width).zip(slots).for_each(|(own, &slot)| {
                    row(slot, width)
                        .iter_mut()
                        .zip(own)
                        .for_each(|(shared, own)| visit(shared, own));
                }),
            }
        }
    }
}

impl Panel<'_> {
    fn blocks(&self) -> (MatRef<'_, f64>, MatRef<'_, f64>) {
        MatRef::from_column_major_slice(self.elements, self.size, self.done).split_at_row(self.done)
    }

    #[inline(always)]
    fn front<'a>(&self, scratch: &'a mut Vec<f64>, width: usize) -> &'a mut [f64] {
        scratch.resize(scratch.len().max(self.size * width), 0.0);
        &mut scratch[..self.size * width]
    }

    fn forward(&self, cx: &Context, slots: Slots, scratch: &mut Vec<f64>) {
        let front = self.front(scratch, slots.width);
        slots.pair(self, self.size, front, |shared, own| *own = *shared);
        if slots.width == 1 {
            self.forward_one(cx.isa, front);
        } else {
            let (triangle, below) = self.blocks();
            in_column_runs(
                cx,
                MatMut::from_row_major_slice_mut(front, self.size, slots.width),
                &|x| {
                    let (mut own, rest) = x.split_at_row_mut(self.done);
                    solve_lower_triangular_in_place(triangle, own.rb_mut(), Par::Seq);
                    faer::linalg::matmul::matmul(rest, Accum::Add, below, own.rb(), -1.0, Par::Seq);
                },
            );
        }
        slots.pair(self, self.size, front, |shared, own| *shared = *own);
    }

    /// The pivots' right-hand sides are the first `rows` of `middle`.
    fn backward(
        &self,
        cx: &Context,
        (middle, rows): (&[f64], &[u32]),
        slots: Slots,
        scratch: &mut Vec<f64>,
    ) {
        let (front, width) = (self.front(scratch, slots.width), slots.width);
        slots.pair(self, self.size, front, |shared, own| *own = *shared);
        for (own, &row) in front.chunks_mut(width).zip(&rows[..self.done]) {
            copy(own, &middle[row as usize * width..]);
        }
        if width == 1 {
            self.backward_one(cx.isa, front);
        } else {
            let (triangle, below) = self.blocks();
            in_column_runs(cx, MatMut::from_row_major_slice_mut(front, self.size, width), &|x| {
                let (mut own, rest) = x.split_at_row_mut(self.done);
                faer::linalg::matmul::matmul(
                    own.rb_mut(),
                    Accum::Add,
                    below.transpose(),
                    rest.rb(),
                    -1.0,
                    Par::Seq,
                );
                solve_upper_triangular_in_place(triangle.transpose(), own, Par::Seq);
            });
        }
        slots.pair(self, self.done, front, |shared, own| *shared = *own);
    }

    /// Runs of four columns share each pass over `x`.
    #[inline(always)]
    fn columns<const N: usize>(&self, first: usize, ahead: isize) -> [&[f64]; N] {
        // Short columns hide the stream from the processor's own prefetcher.
        let later = self.elements[first * self.size..].as_ptr().wrapping_offset(ahead);
        (0..(N * self.size).min(AHEAD as usize))
            .step_by(8)
            .for_each(|at| prefetch(later.wrapping_add(at)));
        std::array::from_fn(|n| &self.elements[(first + n) * self.size..][first..self.size])
    }

    fn forward_one(&self, isa: Isa, x: &mut [f64]) {
        #[inline(always)]
        fn step<const N: usize>(columns: [&[f64]; N], x: &mut [f64]) {
            let (own, rest) = x.split_first_chunk_mut::<N>().expect("the pivots are in the front");
            for col in 0..N {
                own[col] /= columns[col][col];
                (col + 1..N).for_each(|row| own[row] -= columns[col][row] * own[col]);
            }
            let (own, columns) = (*own, columns.map(|column| &column[N..][..rest.len()]));
            for (row, x) in rest.iter_mut().enumerate() {
                *x = (0..N).fold(*x, |x, col| x - columns[col][row] * own[col]);
            }
        }
        isa.vectorize(
            #[inline(always)]
            || {
                let whole = self.done / 4 * 4;
                for first in (0..whole).step_by(4) {
                    step::<4>(self.columns(first, AHEAD), &mut x[first..]);
                }
                for first in whole..self.done {
                    step::<1>(self.columns(first, AHEAD), &mut x[first..]);
                }
            },
        );
    }

    fn backward_one(&self, isa: Isa, x: &mut [f64]) {
        #[inline(always)]
        fn step<const N: usize>(columns: [&[f64]; N], x: &mut [f64]) {
            let (own, rest) = x.split_first_chunk_mut::<N>().expect("the pivots are in the front");
            let (runs, tail) = rest.as_chunks::<4>();
            let parts = columns.map(|column| column[N..][..rest.len()].as_chunks::<4>());
            let mut sums = [[0.0; 4]; N];
            for (at, run) in runs.iter().enumerate() {
                for col in 0..N {
                    (0..4).for_each(|lane| sums[col][lane] += parts[col].0[at][lane] * run[lane]);
                }
            }
            for col in (0..N).rev() {
                let [a, b, c, d] = sums[col];
                let below = parts[col]
                    .1
                    .iter()
                    .zip(tail)
                    .fold((a + c) + (b + d), |sum, (l, x)| sum + l * x);
                let within =
                    (col + 1..N).fold(below, |sum, row| sum + columns[col][row] * own[row]);
                own[col] = (own[col] - within) / columns[col][col];
            }
        }
        isa.vectorize(
            #[inline(always)]
            || {
                let whole = self.done / 4 * 4;
                for first in (whole..self.done).rev() {
                    step::<1>(self.columns(first, -AHEAD), &mut x[first..]);
                }
                for first in (0..whole).step_by(4).rev() {
                    step::<4>(self.columns(first, -AHEAD), &mut x[first..]);
                }
            },
        );
    }
}
