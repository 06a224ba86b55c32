//! Gathering, scattering and joining along the middle axis of `[outer, rows, width]` arrays.

use std::any::TypeId;
use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fearless_simd::Simd;

use crate::context::{assert_shape, lines};
use crate::simd::marks::{GROUP, Marks};
use crate::simd::with_simd;
use crate::{Context, Isa, List, OutOfMemory, Scalar, Term};

/// Sums are cleared and added to this many bytes at a time, while they are in cache.
const CACHED_BYTES: usize = 16 << 10;

/// With more parts than this, finding each one's share of so few bytes costs more than it saves.
const FEW_PARTS: usize = 8;

/// A row number.
pub(crate) trait Position: Copy + Sync {
    fn get(self) -> usize;
}

macro_rules! positions {
    ($($T:ty),*) => {$(
        impl Position for $T {
            #[inline(always)]
            fn get(self) -> usize {
                self as usize
            }
        }
    )*};
}
positions!(u16, u32, usize);

/// A list of row numbers.
#[derive(Clone)]
pub enum Rows<'a> {
    /// Any numbers.
    Narrow(&'a [u32]),
    /// Numbers that may pass 2^32.
    Wide(&'a [usize]),
    /// Consecutive numbers.
    Run(Range<usize>),
}

impl Rows<'_> {
    /// How many there are.
    pub fn count(&self) -> usize {
        match self {
            Rows::Narrow(rows) => rows.len(),
            Rows::Wide(rows) => rows.len(),
            Rows::Run(rows) => rows.len(),
        }
    }

    /// The one at `index`.
    pub fn get(&self, index: usize) -> usize {
        match self {
            Rows::Narrow(rows) => rows[index].get(),
            Rows::Wide(rows) => rows[index],
            Rows::Run(rows) => rows.start + index,
        }
    }

    /// All of them, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> {
        (0..self.count()).map(|index| self.get(index))
    }
}

/// Calls `visit(slab, rows, out)` on each piece of a part of an array that starts at element `start`.
fn by_slabs<T>(
    start: usize,
    mut out: &mut [T],
    [rows, width]: [usize; 2],
    mut visit: impl FnMut(usize, Range<usize>, &mut [T]),
) {
    let (mut slab, mut first) = (start / width / rows, start / width % rows);
    while let Some(piece) =
        out.split_off_mut(..out.len().min((rows - first) * width)).filter(|p| !p.is_empty())
    {
        visit(slab, first..first + piece.len() / width, piece);
        (slab, first) = (slab + 1, 0);
    }
}

/// Row `i` of each slab of `out` is row `rows[i]` of that slab of `source`, which is
/// `[outer, bound, width]`. Panics if there is no such row.
pub fn gather<T: Pod>(
    cx: &Context,
    rows: &Rows,
    source: &[T],
    [outer, bound, width]: [usize; 3],
    out: &mut [T],
) {
    assert_shape(source, outer * bound, width);
    assert_shape(out, outer * rows.count(), width);
    gather_bytes(
        cx,
        rows,
        cast_slice(source),
        [bound, width * size_of::<T>()],
        cast_slice_mut(out),
    );
}

fn gather_bytes(
    cx: &Context,
    rows: &Rows,
    source: &[u8],
    [bound, width]: [usize; 2],
    out: &mut [u8],
) {
    let work = match rows {
        Rows::Run(_) => lines::<u8>(out.len()),
        _ => out.len() / width.max(1) * lines::<u8>(width),
    };
    cx.split(out, width, work, &|start, out| {
        by_slabs(start, out, [rows.count(), width], |slab, part, out| {
            let source = &source[slab * bound * width..][..bound * width];
            match rows {
                Rows::Narrow(rows) => copy_rows(&rows[part], source, width, out),
                Rows::Wide(rows) => copy_rows(&rows[part], source, width, out),
                Rows::Run(run) => {
                    out.copy_from_slice(&source[(run.start + part.start) * width..][..out.len()])
                }
            }
        });
    });
}

fn copy_rows<P: Position>(rows: &[P], source: &[u8], width: usize, out: &mut [u8]) {
    fn sized<P: Position, const WIDTH: usize>(rows: &[P], source: &[u8], out: &mut [u8]) {
        let (source, out) = (source.as_chunks::<WIDTH>().0, out.as_chunks_mut::<WIDTH>().0);
        out.iter_mut().zip(rows).for_each(|(out, row)| *out = source[row.get()]);
    }
    match width {
        1 => sized::<P, 1>(rows, source, out),
        2 => sized::<P, 2>(rows, source, out),
        4 => sized::<P, 4>(rows, source, out),
        8 => sized::<P, 8>(rows, source, out),
        16 => sized::<P, 16>(rows, source, out),
        32 => sized::<P, 32>(rows, source, out),
        64 => sized::<P, 64>(rows, source, out),
        _ => {
            for (out, row) in out.chunks_exact_mut(width).zip(rows) {
                out.copy_from_slice(&source[row.get() * width..][..width]);
            }
        }
    }
}

/// Each of the `outer` slabs of `out` is that slab of every one of `parts` in turn.
pub fn concat(cx: &Context, parts: &[&[u8]], outer: usize, out: &mut [u8]) {
    assert_eq!(parts.iter().map(|part| part.len()).sum::<usize>(), out.len());
    cx.split(out, 64, lines::<u8>(out.len()), &|start, out| {
        let slab_len = parts.iter().map(|part| part.len() / outer).sum();
        by_slabs(start, out, [slab_len, 1], |slab, wanted, out| {
            let mut first = 0;
            for part in parts {
                let len = part.len() / outer;
                let (from, to) = (wanted.start.max(first), wanted.end.min(first + len));
                if from < to {
                    let source = &part[slab * len + from - first..][..to - from];
                    out[from - wanted.start..to - wanted.start].copy_from_slice(source);
                }
                first += len;
            }
        });
    });
}

/// An `[outer, rows.count(), width]` array, and the row of the result that each of its rows joins.
pub struct Scattered<'a, T> {
    /// Where each row goes.
    pub rows: Rows<'a>,
    /// Whether `rows` never falls, which spares each task reading all of it.
    pub ascending: bool,
    /// If `rows` rises, the same another way: a byte per row of the result, and the bit that is set
    /// in those that `rows` lists. Vectors can then add single elements.
    pub marks: Option<(&'a [u8], u8)>,
    /// The elements.
    pub source: &'a [T],
}

/// Each row of `out`, which is `[outer, bound, width]`, is the sum of the rows sent to it, in order.
///
/// Each task owns a run of `out` and picks its rows from the lists, so there are no atomics and no
/// plan to build.
pub fn scatter_add<T: Scalar>(
    cx: &Context,
    parts: &[Scattered<T>],
    sizes @ [outer, bound, width]: [usize; 3],
    out: &mut [T],
) -> Result<(), OutOfMemory> {
    parts.iter().for_each(|part| assert_shape(part.source, outer * part.rows.count(), width));
    assert_shape(out, outer * bound, width);
    if TypeId::of::<T>() == TypeId::of::<T::Wide>() {
        accumulate(cx, parts, sizes, cast_slice_mut(out));
    } else {
        let mut sums = List::new(out.len())?;
        accumulate(cx, parts, sizes, &mut sums);
        super::convert(cx, &sums, out);
    }
    Ok(())
}

fn accumulate<T: Scalar>(
    cx: &Context,
    parts: &[Scattered<T>],
    [outer, bound, width]: [usize; 3],
    out: &mut [T::Wide],
) {
    let rows = outer * parts.iter().map(|part| part.rows.count()).sum::<usize>();
    let ascending = parts.iter().all(|part| part.ascending);
    let tasks = match ascending || outer > 1 {
        true => cx.tasks_for(lines::<T>(out.len()) + rows * lines::<T>(width)),
        // Every task reads the whole list, so only wide rows and clearing are worth sharing.
        false => cx
            .tasks_for(lines::<T>(out.len()) + rows * lines::<T>(width).saturating_sub(1))
            .min(cx.executor.threads()),
    };
    let step = if ascending && parts.len() <= FEW_PARTS {
        CACHED_BYTES / size_of::<T>() / width.max(1) + 1
    } else {
        bound
    };
    cx.split_into(tasks, out, width, &|start, out| {
        by_slabs(start, out, [bound, width], |slab, owned, out| {
            // How much of each marked part has been added, once that is known.
            let mut taken = [None; FEW_PARTS];
            for (first, out) in owned.step_by(step).zip(out.chunks_mut(step * width)) {
                out.fill(Term::ZERO);
                for (number, part) in parts.iter().enumerate() {
                    let len = part.rows.count() * width;
                    let source = &part.source[slab * len..][..len];
                    if let (Some((tags, bit)), Rows::Narrow(rows), Some(taken), 1, 4 | 8) =
                        (part.marks, &part.rows, taken.get_mut(number), width, size_of::<T>())
                    {
                        let taken = taken
                            .get_or_insert_with(|| rows.partition_point(|row| row.get() < first));
                        *taken += add_at_marks(
                            cx.isa,
                            (&tags[first..][..out.len()], bit),
                            &source[*taken..],
                            out,
                        );
                        continue;
                    }
                    cx.isa.vectorize(
                        #[inline(always)]
                        || match &part.rows {
                            Rows::Narrow(rows) => {
                                add_rows(rows, part.ascending, source, [first, width], out)
                            }
                            Rows::Wide(rows) => {
                                add_rows(rows, part.ascending, source, [first, width], out)
                            }
                            Rows::Run(run) => {
                                let from = run.start.max(first);
                                let sums =
                                    out.get_mut((from - first) * width..).unwrap_or_default();
                                add_to(
                                    sums,
                                    source.get((from - run.start) * width..).unwrap_or_default(),
                                );
                            }
                        },
                    );
                }
            }
        });
    });
}

/// Adds the first elements of `source` at the marks, and counts them.
fn add_at_marks<T: Scalar>(
    isa: Isa,
    (tags, bit): (&[u8], u8),
    source: &[T],
    out: &mut [T::Wide],
) -> usize {
    with_simd!(isa, simd => simd.vectorize(#[inline(always)] move || {
        let ((groups, rest), (tags, last_tags), mut taken) = (out.as_chunks_mut::<GROUP>(), tags.as_chunks::<GROUP>(), 0);
        for (sums, tags) in groups.iter_mut().zip(tags) {
            let marks = Marks::new(simd, tags, bit);
            let terms = marks.spread(&source[taken..]);
            *sums = std::array::from_fn(|n| sums[n].plus(terms[n].widen()));
            taken += marks.count();
        }
        let marks = Marks::new(simd, last_tags, bit);
        add_to(rest, &marks.spread(&source[taken..]));
        taken + marks.count()
    }))
}

#[inline(always)]
fn add_to<T: Scalar>(sums: &mut [T::Wide], source: &[T]) {
    sums.iter_mut().zip(source).for_each(|(sum, value)| *sum = sum.plus(value.widen()));
}

/// Adds the rows of `source` that go to `out`, which starts at row `first`.
#[inline(always)]
fn add_rows<T: Scalar, P: Position>(
    mut rows: &[P],
    ascending: bool,
    mut source: &[T],
    [first, width]: [usize; 2],
    out: &mut [T::Wide],
) {
    let owned = out.len() / width;
    if ascending {
        let [from, to] =
            [first, first + owned].map(|edge| rows.partition_point(|row| row.get() < edge));
        (rows, source) = (&rows[from..to], &source[from * width..]);
    }
    if width == 1 {
        for (row, value) in rows.iter().zip(source) {
            if let Some(sum) = out.get_mut(row.get().wrapping_sub(first)) {
                *sum = sum.plus(value.widen());
            }
        }
        return;
    }
    for (row, source) in rows.iter().zip(source.chunks_exact(width)) {
        let row = row.get().wrapping_sub(first);
        if row < owned {
            // Whole vectors first: the compiler's own loop takes short rows one element at a time.
            let ((sums, last_sums), (source, last)) =
                (out[row * width..][..width].as_chunks_mut::<8>(), source.as_chunks::<8>());
            for (sums, source) in sums.iter_mut().zip(source) {
                *sums = std::array::from_fn(|lane| sums[lane].plus(source[lane].widen()));
            }
            add_to(last_sums, last);
        }
    }
}
