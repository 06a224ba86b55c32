//! Matrix transposition in square tiles of registers.

use fearless_simd::Simd;

use super::{Strided, copy_strided};
use crate::context::{assert_shape, lines};
use crate::simd::{Vector, with_simd};
use crate::{Context, Number, Scalar, Term};

/// A cache line's worth of lanes, in one to four registers.
type Line<T, S> = <<T as Scalar>::Wide as Number>::Bytes64<S>;

/// Writes the transpose of the `rows` x `cols` matrix `input`.
pub fn transpose<T: Scalar>(cx: &Context, input: &[T], [rows, cols]: [usize; 2], out: &mut [T]) {
    assert_shape(input, rows, cols);
    assert_shape(out, cols, rows);
    let side = 64 / size_of::<T::Wide>();
    if rows.min(cols) < side {
        return copy_strided(cx, &Strided::new(input, &[cols, rows], &[1, cols]), out);
    }
    cx.split(out, side * rows, 2 * lines::<T>(out.len()), &|start, out| {
        let (tiled, rest) = out.split_at_mut(out.len() / (side * rows) * side * rows);
        with_simd!(cx.isa, simd => simd.vectorize(
            #[inline(always)]
            || tiles::<_, Line<T, _>, T>(simd, &input[start / rows..], [rows, cols], tiled),
        ));
        Strided::new(input, &[cols, rows], &[1, cols]).read(start + tiled.len(), rest);
    });
}

/// Transposes as many leading columns of `input` as `out` has rows: a whole number of tiles.
#[inline(always)]
fn tiles<S: Simd, V: Vector<S, Lane = T::Wide>, T: Scalar>(
    simd: S,
    input: &[T],
    [rows, cols]: [usize; 2],
    out: &mut [T],
) {
    let side = V::LANES;
    for (band, out) in out.chunks_exact_mut(side * rows).enumerate() {
        for row in (0..rows).step_by(side).map(|row| row.min(rows - side)) {
            let source = &input[row * cols + band * side..][..(side - 1) * cols + side];
            let mut tile = [V::splat(simd, Term::ZERO); 16];
            for (line, vector) in tile[..side].iter_mut().enumerate() {
                // SAFETY: `source` reaches to the end of its last line.
                *vector = unsafe { V::load(simd, source.as_ptr().add(line * cols)) };
            }
            for _ in 0..side.ilog2() {
                let before = tile;
                for pair in 0..side / 2 {
                    (tile[pair], tile[pair + side / 2]) =
                        before[2 * pair].deinterleave(before[2 * pair + 1]);
                }
            }
            for (line, vector) in tile[..side].iter().enumerate() {
                // SAFETY: `out` has `side` rows, and `row + side <= rows`.
                unsafe { vector.store(out.as_mut_ptr().add(line * rows + row)) };
            }
        }
    }
}
