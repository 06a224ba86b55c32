//! Reductions along an axis, as a tree of fixed shape.

use cubecl::prelude::*;

use crate::element::{N, Out, Stored, Wide, convert, highest, is_nan, lowest};
use crate::error::{countable, require};
use crate::kernel::{Grid, Types, Write, lane_below, launch};
use crate::{Buffer, Kind, Result};

/// Elements that a lane combines in one pass.
const FAN_IN: usize = 32;

/// How elements combine. NaN wins an extreme.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Reduction {
    Sum,
    Max,
    Min,
}

impl Buffer {
    /// Reduces the middle of `[outer, len, inner]`, and stores the result as `kind`.
    pub fn reduce(&self, how: Reduction, shape: [usize; 3], kind: Kind) -> Result<Buffer> {
        self.expect(&shape, self.kind())?;
        let [outer, len, inner] = shape;
        let parts = len.div_ceil(FAN_IN).max(1);
        let wide = if self.kind().is_float() { self.kind().wide() } else { kind.wide() };
        let out =
            self.gpu().allocate(&[outer, parts, inner], if parts == 1 { kind } else { wide })?;
        let (count, types) =
            (out.len(), Types { wide, ..Types::of(self.kind()).giving(out.kind()) });
        // SAFETY: the shape was checked, and a lane reads only places below `len`.
        unsafe {
            launch!(
                self.gpu(),
                Grid::lanes(count),
                types,
                reduce_parts(self, Write(&out), count, len, parts, inner),
                [how]
            )?
        };
        if parts == 1 { Ok(out) } else { out.reduce(how, [outer, parts, inner], kind) }
    }

    /// The first place of the extreme along the middle of `[outer, len, inner]`, as i64.
    pub fn locate(&self, how: Reduction, shape: [usize; 3]) -> Result<Buffer> {
        let ([_, len, inner], count) = (shape, self.len());
        require(countable(len as u64)? > 0, "nothing has no extreme")?;
        let (best, places) =
            (self.reduce(how, shape, self.kind())?, self.gpu().allocate(&shape, Kind::I32)?);
        // SAFETY: `reduce` has checked the shape.
        unsafe {
            launch!(
                self.gpu(),
                Grid::lanes(count),
                Types::of(self.kind()),
                mark_best(self, &best, Write(&places), count, len, inner)
            )?
        };
        places.reduce(Reduction::Min, shape, Kind::I64)
    }
}

/// What changes nothing that it is combined with.
#[cube]
pub(crate) fn neutral(#[comptime] how: Reduction) -> Wide {
    match how {
        Reduction::Sum => Wide::from_int(0),
        Reduction::Max => lowest::<Wide>(),
        Reduction::Min => highest::<Wide>(),
    }
}

#[cube]
pub(crate) fn combine(a: Wide, b: Wide, #[comptime] how: Reduction) -> Wide {
    match how {
        Reduction::Sum => a + b,
        Reduction::Max => select(a > b || is_nan::<Wide>(a), a, b),
        Reduction::Min => select(a < b || is_nan::<Wide>(a), a, b),
    }
}

#[cube]
pub(crate) fn combine_all(
    a: Vector<Wide, N>,
    b: Vector<Wide, N>,
    #[comptime] how: Reduction,
) -> Vector<Wide, N> {
    if comptime![how == Reduction::Sum] {
        a + b
    } else {
        let mut both = a;
        #[unroll]
        for i in 0..N::value() {
            both[i] = combine(a[i], b[i], how);
        }
        both
    }
}

/// A part is every `parts`-th place, so that neighbouring lanes read neighbouring elements.
#[cube]
fn reduce_parts(
    x: &Array<Stored>,
    out: &mut Array<Out>,
    count: usize,
    len: usize,
    parts: usize,
    inner: usize,
    #[comptime] how: Reduction,
) {
    let lane = lane_below(count);
    let first = lane / inner / parts * len * inner + lane % inner;
    let (mut place, mut total) = (lane / inner % parts, neutral(how));
    while place < len {
        total = combine(total, convert::<Stored, Wide>(x[first + place * inner]), how);
        place += min(parts, len - place);
    }
    out[lane] = convert::<Wide, Out>(total);
}

/// Each element's place along its line if it is the best there, and otherwise `len`.
#[cube]
fn mark_best(
    x: &Array<Stored>,
    best: &Array<Stored>,
    places: &mut Array<u32>,
    count: usize,
    len: usize,
    inner: usize,
) {
    let at = lane_below(count);
    let element = convert::<Stored, Wide>(x[at]);
    let extreme = convert::<Stored, Wide>(best[at / inner / len * inner + at % inner]);
    places[at] =
        select(element == extreme || is_nan::<Wide>(element), at / inner % len, len) as u32;
}
