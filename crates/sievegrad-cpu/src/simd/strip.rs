//! Fits rows of any width to registers.
//!
//! A row is covered by *strips* of up to eight vectors, a count known at compile time, so a strip
//! lives in registers. A width off the vector boundary needs no masks or scalar tail: the last
//! vector moves back to end with the row, and recomputes a few columns to the same values.

use std::marker::PhantomData;

use fearless_simd::Simd;

use super::vector::{Single, register_bytes};
use super::{Isa, Vector, prefetch, with_simd};
use crate::{Number, Scalar, Term};

pub(super) const MOST_VECTORS: usize = 8;

/// A kernel over rows of some width, to be compiled for each strip shape.
pub(crate) trait StripKernel<N: Number> {
    /// A kernel that holds several strips at once lowers this, and takes rows no wider.
    const MOST_VECTORS: usize = MOST_VECTORS;

    /// Must be `#[inline(always)]`. `ROWS` strips at once keep the multipliers busy.
    fn run<S: Simd, V: Vector<S, Lane = N>, const VECTORS: usize, const ROWS: usize>(
        self,
        strips: Strips<S, V, VECTORS>,
    );
}

/// How rows of `width` are covered. Every vector of every strip lies within the row.
#[derive(Clone, Copy)]
pub(crate) struct Strips<S, V, const VECTORS: usize> {
    pub simd: S,
    pub width: usize,
    /// Where a strip's last vector starts.
    last: usize,
    vector: PhantomData<V>,
}

impl<S: Simd, V: Vector<S>, const VECTORS: usize> Strips<S, V, VECTORS> {
    /// The first column of each strip.
    #[inline(always)]
    pub fn starts(self) -> impl Iterator<Item = usize> {
        let span = self.last + V::LANES;
        // Only wide rows have several strips, and theirs hold more than half the most vectors.
        let count =
            if 2 * VECTORS > MOST_VECTORS { self.width.div_ceil(VECTORS * V::LANES) } else { 1 };
        (0..count).map(move |strip| (strip * span).min(self.width - span))
    }

    #[inline(always)]
    pub fn offset(self, vector: usize) -> usize {
        if vector + 1 == VECTORS && VECTORS > 1 && V::LANES > 1 {
            self.last
        } else {
            vector * V::LANES
        }
    }

    #[inline(always)]
    pub fn zeros(self) -> [V; VECTORS] {
        [V::splat(self.simd, Term::ZERO); VECTORS]
    }

    /// # Safety
    /// `source` must be one of [`starts`](Self::starts) into a readable row.
    #[inline(always)]
    pub unsafe fn load<T: Scalar<Wide = V::Lane>>(self, source: *const T) -> [V; VECTORS] {
        let mut strip = self.zeros();
        for (vector, loaded) in strip.iter_mut().enumerate() {
            // SAFETY: the strip lies within the row.
            *loaded = unsafe { V::load(self.simd, source.add(self.offset(vector))) };
        }
        strip
    }

    /// # Safety
    /// `destination` must be one of [`starts`](Self::starts) into a writable row.
    #[inline(always)]
    pub unsafe fn store<T: Scalar<Wide = V::Lane>>(
        self,
        strip: &[V; VECTORS],
        destination: *mut T,
    ) {
        for (vector, sum) in strip.iter().enumerate() {
            // SAFETY: the strip lies within the row.
            unsafe { sum.store(destination.add(self.offset(vector))) };
        }
    }

    /// Asks for the strip at `source` to be cached.
    #[inline(always)]
    pub fn prefetch<T>(self, source: *const T) {
        for line in 0..(VECTORS * V::LANES * size_of::<T>()).div_ceil(64) {
            prefetch(source.wrapping_byte_add(64 * line));
        }
    }

    /// `sums += scale * strip`
    #[inline(always)]
    pub fn add_scaled(self, sums: &mut [V; VECTORS], scale: V::Lane, strip: [V; VECTORS]) {
        let scale = V::splat(self.simd, scale);
        for vector in 0..VECTORS {
            sums[vector] = scale.mul_add(strip[vector], sums[vector]);
        }
    }
}

/// Runs the copy of `kernel` that suits rows of `width`, which must not be 0.
pub(crate) fn run_in_strips<N: Number>(isa: Isa, width: usize, kernel: impl StripKernel<N>) {
    assert!(width > 0);
    with_simd!(isa, simd => choose_vector(simd, width, kernel));
}

fn choose_vector<S: Simd, N: Number, K: StripKernel<N>>(simd: S, width: usize, kernel: K) {
    if const { register_bytes::<S>() >= 64 } && width >= 64 / size_of::<N>() {
        return choose_strip::<S, N::Bytes64<S>, K, 64>(simd, width, kernel);
    }
    if const { register_bytes::<S>() >= 32 } && width >= 32 / size_of::<N>() {
        return choose_strip::<S, N::Bytes32<S>, K, 32>(simd, width, kernel);
    }
    if width >= 16 / size_of::<N>() {
        return choose_strip::<S, N::Bytes16<S>, K, 16>(simd, width, kernel);
    }
    match width {
        1 => enter::<S, Single<N>, K, 1, 4>(simd, width, kernel),
        2 => enter::<S, Single<N>, K, 2, 4>(simd, width, kernel),
        _ => enter::<S, Single<N>, K, 3, 4>(simd, width, kernel),
    }
}

fn choose_strip<S: Simd, V: Vector<S>, K: StripKernel<V::Lane>, const BYTES: usize>(
    simd: S,
    width: usize,
    kernel: K,
) {
    let vectors = width.div_ceil(V::LANES);
    assert!(vectors <= K::MOST_VECTORS || K::MOST_VECTORS == MOST_VECTORS);
    // A row of three narrow vectors would have had a wider one.
    if const { BYTES == register_bytes::<S>() } {
        match vectors.div_ceil(vectors.div_ceil(MOST_VECTORS)) {
            3 => return enter::<S, V, K, 3, 2>(simd, width, kernel),
            4 => return enter::<S, V, K, 4, 2>(simd, width, kernel),
            _ => {}
        }
    }
    if const { BYTES == register_bytes::<S>() && K::MOST_VECTORS > 4 } {
        match vectors.div_ceil(vectors.div_ceil(MOST_VECTORS)) {
            5 => return enter::<S, V, K, 5, 1>(simd, width, kernel),
            6 => return enter::<S, V, K, 6, 1>(simd, width, kernel),
            7 => return enter::<S, V, K, 7, 1>(simd, width, kernel),
            8 => return enter::<S, V, K, 8, 1>(simd, width, kernel),
            _ => {}
        }
    }
    match vectors {
        1 => enter::<S, V, K, 1, 4>(simd, width, kernel),
        _ => enter::<S, V, K, 2, 4>(simd, width, kernel),
    }
}

fn enter<
    S: Simd,
    V: Vector<S>,
    K: StripKernel<V::Lane>,
    const VECTORS: usize,
    const ROWS: usize,
>(
    simd: S,
    width: usize,
    kernel: K,
) {
    assert!(width >= V::LANES && width > (VECTORS - 1) * V::LANES);
    simd.vectorize(
        #[inline(always)]
        || {
            // Where the shape fixes the width, the compiler turns row offsets into shifts.
            let width = if VECTORS == 1 || V::LANES == 1 { VECTORS * V::LANES } else { width };
            let last = width.min(VECTORS * V::LANES) - V::LANES;
            kernel.run::<S, V, VECTORS, ROWS>(Strips { simd, width, last, vector: PhantomData });
        },
    );
}
