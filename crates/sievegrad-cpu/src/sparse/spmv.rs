//! Sparse x vector products for a matrix that is used again and again, as in a solver.
//!
//! Eight rows of about one length form a *slice*, stored entry by entry across the rows, so each
//! row has a lane (SELL-C-σ; Kreutzer et al., SIAM J. Sci. Comput. 2014). A lane adds its row in
//! column order, exactly as [`spmm`] does, which serves until the values have been packed.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fearless_simd::Simd;

use super::plan::{OnReuse, cached};
use super::schedule::rows_by_length;
use super::{Structure, entries_of, spmm};
use crate::context::{Destination, assert_shape, share};
use crate::dense::Position;
use crate::simd::{Single, Vector, with_simd};
use crate::{Buffer, Context, Number, OutOfMemory, Scalar, Term};

const LANES: usize = 8;
const WINDOW: usize = 32_768;

/// Finishing a slice costs about as much as this many steps.
const SLICE_COST: usize = 3;

/// One buffer's values in the order of a structure's slices. Keep it for as long as that buffer
/// lives unchanged, and pass it to every [`spmv`] of those values.
#[derive(Default)]
pub struct PackedValues(OnReuse<Option<(u64, Buffer)>>);

impl PackedValues {
    /// The memory that the packed copy takes.
    pub fn bytes(&self) -> usize {
        self.0
            .built()
            .and_then(Option::as_ref)
            .map_or(0, |(_, packed)| packed.as_slice::<u8>().len())
    }
}

pub(super) struct Slices {
    id: u64,
    slices: Vec<Slice>,
    columns: Columns,
}

struct Slice {
    /// Longest first. A short last slice repeats its last row.
    rows: [u32; LANES],
    lengths: [u32; LANES],
    first_step: usize,
    /// Columns are counted from here.
    first_column: usize,
}

/// One array per step. Padding names the slice's first column.
enum Columns {
    Near(Vec<[u16; LANES]>),
    Far(Vec<[u32; LANES]>),
}

/// `out = A @ vector`, where `A` holds `values` at `structure`.
pub fn spmv<T: Scalar>(
    cx: &Context,
    structure: &Structure,
    (values, packed): (&[T], &PackedValues),
    vector: &[T],
    out: &mut [T],
) -> Result<(), OutOfMemory> {
    let ([rows, cols], offsets) = (structure.shape(), structure.offsets()?);
    assert_shape(values, structure.nnz(), 1);
    assert_shape(vector, cols, 1);
    assert_shape(out, rows, 1);
    let plan = &structure.plans.slices;
    let pack = || cached(plan, || Slices::new(structure, offsets)).as_ref()?.pack(offsets, values);
    let (plan, packed) = match (packed.0.get(32 * values.len(), pack), plan.get()) {
        (Some(Some((id, packed))), Some(Some(plan))) if *id == plan.id => (plan, packed),
        _ => return spmm(cx, structure, values, vector, 1, out),
    };
    let (values, out) = (packed.as_slice::<T>().as_chunks().0, Destination::new(out));
    match &plan.columns {
        Columns::Near(columns) => Product { columns, values, vector, out }.run(cx, &plan.slices),
        Columns::Far(columns) => Product { columns, values, vector, out }.run(cx, &plan.slices),
    }
    Ok(())
}

/// `out = A.T @ vector` without the transpose, on one thread. Each element is the same chain of
/// multiply-adds as in [`spmv`] of that, since rows come in order.
pub fn transposed_spmv<N: Number>(
    cx: &Context,
    structure: &Structure,
    values: &[N],
    vector: &[N],
    out: &mut [N],
) -> Result<(), OutOfMemory> {
    let ([rows, cols], offsets, columns) =
        (structure.shape(), structure.offsets()?, structure.columns());
    assert_shape(vector, rows, 1);
    assert_shape(out, cols, 1);
    out.fill(N::ZERO);
    with_simd!(cx.isa, simd => simd.vectorize(#[inline(always)] || {
        for (row, &factor) in vector.iter().enumerate() {
            let entries = entries_of(offsets, row);
            for (&col, &value) in columns[entries.clone()].iter().zip(&values[entries]) {
                out[col as usize] = multiply_add(simd, [value, factor, out[col as usize]]);
            }
        }
    }));
    Ok(())
}

#[inline(always)]
fn multiply_add<S: Simd, N: Number>(simd: S, terms: [N; 3]) -> N {
    let [a, b, c] = terms.map(|term| Single::splat(simd, term));
    Vector::<S>::lane(Vector::<S>::mul_add(a, b, c), 0)
}

impl Slice {
    /// For each step, each lane's entry, or `None` past the end of its row.
    fn steps(&self, offsets: &[u32]) -> impl Iterator<Item = [Option<usize>; LANES]> {
        (0..self.lengths[0]).map(move |step| {
            let entry = |lane: usize| (offsets[self.rows[lane] as usize] + step) as usize;
            std::array::from_fn(|lane| (step < self.lengths[lane]).then(|| entry(lane)))
        })
    }
}

impl Slices {
    fn new(structure: &Structure, offsets: &[u32]) -> Option<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        if structure.nnz() < structure.shape()[0] {
            return None;
        }
        let (mut slices, mut steps, mut reach) = (Vec::new(), 0, 0);
        let of_row = |row: u32| {
            &structure.columns()[offsets[row as usize] as usize..offsets[row as usize + 1] as usize]
        };
        for group in rows_by_length(offsets, WINDOW).chunks(LANES) {
            let rows: [u32; LANES] = std::array::from_fn(|lane| group[lane.min(group.len() - 1)]);
            let lengths = rows.map(|row| of_row(row).len() as u32);
            assert!(lengths.is_sorted_by(|a, b| a >= b), "a slice lies within one window");
            let first = *group.iter().filter_map(|&row| of_row(row).first()).min().unwrap_or(&0);
            reach = group
                .iter()
                .filter_map(|&row| of_row(row).last())
                .fold(reach, |far, last| far.max(last - first));
            slices.push(Slice { rows, lengths, first_step: steps, first_column: first as usize });
            steps += lengths[0] as usize;
        }
        if steps * LANES > structure.nnz() * 3 / 2 {
            return None;
        }
        let columns = slices.iter().flat_map(|slice| {
            let column = |entry: usize| structure.columns()[entry] - slice.first_column as u32;
            slice.steps(offsets).map(move |entries| entries.map(|entry| entry.map_or(0, column)))
        });
        let columns = match u16::try_from(reach) {
            Ok(_) => Columns::Near(columns.map(|step| step.map(|column| column as u16)).collect()),
            Err(_) => Columns::Far(columns.collect()),
        };
        Some(Self { id: NEXT_ID.fetch_add(1, Relaxed), slices, columns })
    }

    fn pack<T: Scalar>(&self, offsets: &[u32], values: &[T]) -> Option<(u64, Buffer)> {
        let last = self.slices.last()?;
        let mut packed =
            Buffer::new::<T>((last.first_step + last.lengths[0] as usize) * LANES).ok()?;
        let steps = self.slices.iter().flat_map(|slice| slice.steps(offsets));
        for (packed, entries) in packed.as_mut_slice::<T>().as_chunks_mut().0.iter_mut().zip(steps)
        {
            *packed = entries.map(|entry| entry.map_or(T::zeroed(), |entry| values[entry]));
        }
        Some((self.id, packed))
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.slices[..])
            + match &self.columns {
                Columns::Near(columns) => size_of_val(&columns[..]),
                Columns::Far(columns) => size_of_val(&columns[..]),
            }
    }
}

#[derive(Clone, Copy)]
struct Product<'a, T, P> {
    columns: &'a [[P; LANES]],
    values: &'a [[T; LANES]],
    vector: &'a [T],
    out: Destination<'a, T>,
}

impl<T: Scalar, P: Position> Product<'_, T, P> {
    fn run(self, cx: &Context, slices: &[Slice]) {
        let work = self.columns.len() + SLICE_COST * slices.len();
        let tasks = cx.tasks_for(work);
        let first_slice_after = |work: usize| {
            slices.partition_point(|slice| {
                slice.first_step + SLICE_COST * slices.element_offset(slice).unwrap_or(0) < work
            })
        };
        cx.run(tasks, &|task| {
            let share = share(work, tasks, task);
            let slices = &slices[first_slice_after(share.start)..first_slice_after(share.end)];
            with_simd!(cx.isa, simd => simd.vectorize(
                #[inline(always)]
                move || match size_of::<T::Wide>() {
                    4 => self.multiply::<_, <T::Wide as Number>::Bytes32<_>>(simd, slices),
                    _ => self.multiply::<_, <T::Wide as Number>::Bytes64<_>>(simd, slices),
                },
            ));
        });
    }

    #[inline(always)]
    fn multiply<S: Simd, V: Vector<S, Lane = T::Wide>>(self, simd: S, slices: &[Slice]) {
        assert_eq!(V::LANES, LANES);
        for slice in slices {
            let (longest, shortest) =
                (slice.lengths[0] as usize, slice.lengths[LANES - 1] as usize);
            let columns = &self.columns[slice.first_step..][..longest];
            let values = &self.values[slice.first_step..][..longest];
            let vector = self.vector[slice.first_column..].as_ptr();
            let mut sums = V::splat(simd, Term::ZERO);
            // SAFETY: a step is a vector long, and its columns are the structure's own. Each row is
            // in one slice, and each slice in one task.
            unsafe {
                for step in 0..shortest {
                    sums = add_step(simd, &columns[step], &values[step], vector, sums);
                }
                // Padding is masked out, not multiplied by zero, or it would spread NaN.
                for step in shortest..longest {
                    let live = V::from_fn(
                        simd,
                        #[inline(always)]
                        |lane| match slice.lengths[lane] > step as u32 {
                            true => Term::ONE,
                            false => Term::ZERO,
                        },
                    );
                    sums = add_step(simd, &columns[step], &values[step], vector, sums)
                        .blend(live, sums);
                }
                for (lane, &row) in slice.rows.iter().enumerate() {
                    self.out.at(row as usize).write(T::narrow(sums.lane(lane)));
                }
            }
        }
    }
}

/// # Safety
/// `V` must have `LANES` lanes, and `vector` must be readable at each of `columns`.
#[inline(always)]
unsafe fn add_step<S: Simd, V: Vector<S, Lane = T::Wide>, T: Scalar, P: Position>(
    simd: S,
    columns: &[P; LANES],
    values: &[T; LANES],
    vector: *const T,
    sums: V,
) -> V {
    // SAFETY: the caller's promise.
    unsafe {
        let gathered = V::from_fn(
            simd,
            #[inline(always)]
            |lane| vector.add(columns[lane].get()).read().widen(),
        );
        V::load(simd, values.as_ptr()).mul_add(gathered, sums)
    }
}
