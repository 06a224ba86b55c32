//! Reductions over the middle axis of an `[outer, len, inner]` array.
//!
//! The order of combination depends on the shape alone. Long axes are reduced in chunks, and the
//! chunks' results likewise, which keeps the rounding error of a sum close to a pairwise one's.

use crate::context::{assert_shape, lines};
use crate::{Context, Number, OutOfMemory, Scalar, Term, zeroed_vec};

/// Narrow rows are laid side by side up to this many elements, to fill the vectors.
const FOLDED_WIDTH: usize = 64;
/// A line of single elements is added up in this many lanes.
const LANES: usize = 16;
/// Additions into one accumulator before a new chunk starts.
const CHUNK_DEPTH: usize = 128;
/// Accumulators held at once.
const TILE: usize = 1024;

/// Combines along the middle axis. `combine` must be associative and `#[inline(always)]`.
pub fn reduce<T: Scalar>(
    cx: &Context,
    input: &[T],
    shape: [usize; 3],
    identity: T::Wide,
    combine: impl Fn(T::Wide, T::Wide) -> T::Wide + Sync + Copy,
    out: &mut [T],
) -> Result<(), OutOfMemory> {
    reduce_terms(cx, input, shape, unchanged, identity, combine, out)
}

/// Sums the squares along the middle axis.
pub fn sum_of_squares<N: Number>(
    cx: &Context,
    input: &[N],
    shape: [usize; 3],
    out: &mut [N],
) -> Result<(), OutOfMemory> {
    reduce_terms(
        cx,
        input,
        shape,
        #[inline(always)]
        |x| x.times(x),
        N::ZERO,
        N::plus,
        out,
    )
}

#[inline(always)]
fn unchanged<N>(term: N) -> N {
    term
}

fn reduce_terms<T: Scalar>(
    cx: &Context,
    input: &[T],
    [outer, len, inner]: [usize; 3],
    term: impl Fn(T::Wide) -> T::Wide + Sync + Copy,
    identity: T::Wide,
    combine: impl Fn(T::Wide, T::Wide) -> T::Wide + Sync + Copy,
    out: &mut [T],
) -> Result<(), OutOfMemory> {
    assert_shape(out, outer, inner);
    assert_shape(input, out.len(), len);
    if input.is_empty() {
        out.fill(T::narrow(identity));
        return Ok(());
    }
    let fold = if inner == 1 { LANES } else { 1 << (FOLDED_WIDTH / inner).max(1).ilog2() };
    let mut pass = Pass { len, inner, fold, identity, combine };
    if pass.chunks() == 1 {
        pass.run(cx, input, term, out);
        return Ok(());
    }
    let mut partials: Vec<T::Wide> = zeroed_vec(out.len() * pass.chunks())?;
    pass.run(cx, input, term, &mut partials);
    loop {
        pass.len = pass.chunks();
        if pass.chunks() == 1 {
            pass.run(cx, &partials, unchanged, out);
            return Ok(());
        }
        let mut fewer = zeroed_vec(out.len() * pass.chunks())?;
        pass.run(cx, &partials, unchanged, &mut fewer);
        partials = fewer;
    }
}

/// Reduces `[outer, len, inner]` to `[outer, chunks, inner]`.
#[derive(Clone, Copy)]
struct Pass<N, F> {
    len: usize,
    inner: usize,
    /// Rows laid side by side: a power of two.
    fold: usize,
    identity: N,
    combine: F,
}

impl<N: Number, F: Fn(N, N) -> N + Sync + Copy> Pass<N, F> {
    fn chunks(&self) -> usize {
        self.len.div_ceil(self.fold * CHUNK_DEPTH)
    }

    fn run<T: Scalar<Wide = N>, U: Scalar<Wide = N>>(
        self,
        cx: &Context,
        input: &[T],
        term: impl Fn(N) -> N + Sync + Copy,
        out: &mut [U],
    ) {
        let inner = self.inner;
        let unit = if inner > TILE { 64 } else { inner };
        cx.split(out, unit, lines::<T>(input.len()) + 4 * out.len() / inner, &|start, out| {
            cx.isa.vectorize(
                #[inline(always)]
                move || {
                    if inner == 1 {
                        self.lines(input, term, start, out);
                    } else {
                        self.tiles(input, term, start, out);
                    }
                },
            );
        });
    }

    #[inline(always)]
    fn lines<T: Scalar<Wide = N>, U: Scalar<Wide = N>>(
        self,
        input: &[T],
        term: impl Fn(N) -> N + Copy,
        start: usize,
        out: &mut [U],
    ) {
        let (chunks, chunk_len) = (self.chunks(), self.fold * CHUNK_DEPTH);
        let (mut row, mut chunk) = (start / chunks, start % chunks);
        let lines = std::iter::repeat_with(|| {
            let line =
                &input[row * self.len..][chunk * chunk_len..self.len.min((chunk + 1) * chunk_len)];
            (row, chunk) = if chunk + 1 == chunks { (row + 1, 0) } else { (row, chunk + 1) };
            line
        });
        fold_lines((lines, self.len), self.identity, term, self.combine, out);
    }

    #[inline(always)]
    fn tiles<T: Scalar<Wide = N>, U: Scalar<Wide = N>>(
        self,
        input: &[T],
        term: impl Fn(N) -> N,
        start: usize,
        mut out: &mut [U],
    ) {
        let Self { len, inner, identity, combine, .. } = self;
        let (chunks, chunk_rows) = (self.chunks(), self.fold * CHUNK_DEPTH);
        let fold = self.fold.min(1 << len.ilog2());
        let (mut slab, mut chunk) = (start / inner / chunks, start / inner % chunks);
        let mut column = start % inner;
        let mut tile = [identity; TILE];
        while !out.is_empty() {
            let width = (inner - column).min(TILE).min(out.len());
            let first_row = chunk * chunk_rows;
            let rows = &input[(slab * len + first_row) * inner..]
                [..chunk_rows.min(len - first_row) * inner];
            let mut totals = &mut tile[..fold * width];
            totals.fill(identity);
            for row in rows.chunks(fold * inner) {
                for (total, value) in totals.iter_mut().zip(&row[column..]) {
                    *total = combine(*total, term(value.widen()));
                }
            }
            while totals.len() > width {
                let (low, high) = totals.split_at_mut(totals.len() / 2);
                low.iter_mut().zip(high).for_each(|(low, high)| *low = combine(*low, *high));
                totals = low;
            }
            let (done, later) = out.split_at_mut(width);
            done.iter_mut().zip(totals).for_each(|(out, total)| *out = U::narrow(*total));
            out = later;
            column += width;
            if column == inner {
                column = 0;
                (slab, chunk) = if chunk + 1 == chunks { (slab + 1, 0) } else { (slab, chunk + 1) };
            }
        }
    }
}

/// Combines the terms of each of `lines`, which have up to `len`, in an order that depends only on
/// that and its own length.
#[inline(always)]
pub(super) fn fold_lines<'a, T: Scalar, U: Scalar<Wide = T::Wide>>(
    (mut lines, len): (impl Iterator<Item = &'a [T]>, usize),
    identity: T::Wide,
    term: impl Fn(T::Wide) -> T::Wide + Copy,
    combine: impl Fn(T::Wide, T::Wide) -> T::Wide + Copy,
    out: &mut [U],
) {
    const LINES: usize = 32;
    if len < LANES {
        for (out, line) in out.iter_mut().zip(lines) {
            *out =
                U::narrow(line.iter().fold(identity, |total, x| combine(total, term(x.widen()))));
        }
        return;
    }
    let add = |set: &mut [T::Wide], group: &[T]| {
        set.iter_mut().zip(group).for_each(|(total, x)| *total = combine(*total, term(x.widen())));
    };
    let (mut totals, mut halved) = ([[identity; LANES]; LINES], [identity; LINES * LANES / 2]);
    for out in out.chunks_mut(LINES) {
        for (lanes, line) in totals[..out.len()].iter_mut().zip(&mut lines) {
            let ((groups, rest), mut set) = (line.as_chunks::<LANES>(), [identity; LANES]);
            groups.iter().for_each(|group| add(&mut set, group));
            *lanes = set;
            add(lanes, rest);
        }
        // All the lines' lanes are paired off together, which fills vectors to the last round.
        let (mut from, mut to) =
            (&mut totals.as_flattened_mut()[..out.len() * LANES], &mut halved[..]);
        while from.len() > out.len() {
            let next = &mut to[..from.len() / 2];
            next.iter_mut()
                .zip(from.as_chunks().0)
                .for_each(|(total, &[a, b])| *total = combine(a, b));
            (from, to) = (next, from);
        }
        out.iter_mut().zip(from).for_each(|(out, total)| *out = U::narrow(*total));
    }
}

/// The first position along the middle axis that nothing `beats`. The first NaN beats all.
pub fn arg_best<T: Scalar>(
    cx: &Context,
    input: &[T],
    [outer, len, inner]: [usize; 3],
    beats: impl Fn(T::Wide, T::Wide) -> bool + Sync,
    out: &mut [i64],
) {
    assert_shape(out, outer, inner);
    assert_shape(input, out.len(), len);
    if inner == 1 && len >= FOLDED_WIDTH {
        return cx.split(out, 1, lines::<T>(input.len()), &|start, out| {
            for (out, line) in out.iter_mut().zip(input[start * len..].chunks(len)) {
                *out = cx.isa.vectorize(
                    #[inline(always)]
                    || best_in_line(line, &beats),
                ) as i64;
            }
        });
    }
    cx.split(out, 1, input.len(), &|start, out| {
        let (mut slab, mut column) = (start / inner, start % inner);
        for out in out {
            let line = &input[slab * len * inner + column..];
            let (mut best, mut best_at) = (line[0].widen(), 0);
            for at in 1..len {
                let value = line[at * inner].widen();
                let wins = beats(value, best) | (value.is_nan() & !best.is_nan());
                (best, best_at) =
                    std::hint::select_unpredictable(wins, (value, at), (best, best_at));
            }
            *out = best_at as i64;
            (slab, column) = if column + 1 == inner { (slab + 1, 0) } else { (slab, column + 1) };
        }
    });
}

/// Finds the best block a vector at a time, and only then the place within it.
#[inline(always)]
fn best_in_line<T: Scalar>(line: &[T], beats: impl Fn(T::Wide, T::Wide) -> bool) -> usize {
    const LANES: usize = 32;
    let (mut best, mut best_block) = (line[0].widen(), 0);
    for (number, block) in line.chunks(TILE).enumerate() {
        let (mut leaders, mut has_nan) = ([best; LANES], false);
        let (groups, rest) = block.as_chunks::<LANES>();
        for group in groups {
            for (leader, value) in leaders.iter_mut().zip(group) {
                let value = value.widen();
                *leader = if beats(value, *leader) | value.is_nan() { value } else { *leader };
            }
        }
        for value in leaders.into_iter().chain(rest.iter().map(|value| value.widen())) {
            has_nan |= value.is_nan();
            (best, best_block) =
                if beats(value, best) { (value, number) } else { (best, best_block) };
        }
        if has_nan {
            return number * TILE
                + block.iter().take_while(|value| !value.widen().is_nan()).count();
        }
    }
    let block = &line[best_block * TILE..];
    best_block * TILE + block.iter().take_while(|value| value.widen() != best).count()
}
