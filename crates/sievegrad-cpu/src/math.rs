//! Transcendental functions without branches or calls, so that loops over them vectorize.
//!
//! Each reduces its argument by powers of two and sums a Taylor series (Cody and Waite, "Software
//! Manual for the Elementary Functions"). They are good to a few units in the last place.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, LN_2, LOG2_E, SQRT_2};

use crate::{Number, Real};

/// What the functions need to know of an IEEE format.
struct Format {
    mantissa_bits: u32,
    min_normal: f64,
    /// `exp` is 0 below minus this, and infinite above it.
    exp_limit: f64,
    exp_terms: usize,
    ln_terms: usize,
    sin_terms: usize,
    erfc_terms: usize,
}

#[inline(always)]
const fn format<F: Real>() -> Format {
    match F::IS_DOUBLE {
        false => Format {
            mantissa_bits: 23,
            min_normal: f32::MIN_POSITIVE as f64,
            exp_limit: 110.0,
            exp_terms: 7,
            ln_terms: 5,
            sin_terms: 5,
            erfc_terms: 12,
        },
        true => Format {
            mantissa_bits: 52,
            min_normal: f64::MIN_POSITIVE,
            exp_limit: 760.0,
            exp_terms: 13,
            ln_terms: 11,
            sin_terms: 9,
            erfc_terms: 27,
        },
    }
}

/// ln 2 in two parts. The first has so few bits that its products with exponents are exact.
const LN_2_HIGH: f64 = 355.0 / 512.0;
const LN_2_LOW: f64 = -2.121_944_400_546_905_8e-4;
const _: () = assert!(LN_2_HIGH + LN_2_LOW == LN_2);

const INVERSE_FACTORIALS: [f64; 18] = {
    let mut table = [1.0; 18];
    let mut n = 2;
    while n < table.len() {
        table[n] = table[n - 1] / n as f64;
        n += 1;
    }
    table
};

#[inline(always)]
fn constant<F: Real>(value: f64) -> F {
    F::from_f64(value)
}

/// Adding this pushes a small number's fraction out of the mantissa.
#[inline(always)]
pub(crate) fn rounder<F: Real>() -> F {
    constant((3u64 << (format::<F>().mantissa_bits - 1)) as f64)
}

/// `(p, n)` such that `e^x = (1 + p) * 2^n`.
#[inline(always)]
fn exp_parts<F: Real>(x: F) -> (F, F) {
    let n = (x * constant(LOG2_E)).rounded();
    let r = (x - n * constant(LN_2_HIGH)) - n * constant(LN_2_LOW);
    let mut series = constant::<F>(INVERSE_FACTORIALS[format::<F>().exp_terms]);
    for &coefficient in INVERSE_FACTORIALS[2..format::<F>().exp_terms].iter().rev() {
        series = series * r + constant(coefficient);
    }
    (series * r * r + r, n)
}

#[inline(always)]
pub(crate) fn exp<F: Real>(x: F) -> F {
    let limit = constant::<F>(format::<F>().exp_limit);
    let (p, n) = exp_parts(x.larger(-limit).smaller(limit));
    // Two factors, so that the result overflows and goes subnormal where it should.
    let half = (n * constant(0.5)).rounded();
    (p + F::ONE) * F::two_to_the(half) * F::two_to_the(n - half)
}

/// From here on, 1 is lost in the rounding of `e^x`.
const EXP_SWAMPS_ONE: f64 = 40.0;

/// `e^x - 1`, for `x` no further from 0 than [`EXP_SWAMPS_ONE`].
#[inline(always)]
fn moderate_exp_m1<F: Real>(x: F) -> F {
    let (p, n) = exp_parts(x);
    let scale = F::two_to_the(n);
    p * scale + (scale - F::ONE)
}

#[inline(always)]
pub(crate) fn exp_m1<F: Real>(x: F) -> F {
    let limits = [-EXP_SWAMPS_ONE, format::<F>().exp_limit].map(constant::<F>);
    let (p, n) = exp_parts(x.larger(limits[0]).smaller(limits[1]));
    // The part of the exponent that would overflow alone is applied last.
    let first = n.smaller(constant(64.0 + 448.0 * f64::from(u8::from(F::IS_DOUBLE))));
    let scale = F::two_to_the(first);
    (p * scale + (scale - F::ONE)) * F::two_to_the(n - first)
}

#[inline(always)]
pub(crate) fn tanh<F: Real>(x: F) -> F {
    let exp_minus_one = moderate_exp_m1((x + x).magnitude().smaller(constant(EXP_SWAMPS_ONE)));
    let magnitude = exp_minus_one / (exp_minus_one + constant(2.0));
    F::choose(x.below(F::ZERO), -magnitude, magnitude)
}

#[inline(always)]
pub(crate) fn ln<F: Real>(x: F) -> F {
    let Format { min_normal, mantissa_bits, .. } = format::<F>();
    let lift = F::choose(x.below(constant(min_normal)), constant(mantissa_bits.into()), F::ZERO);
    let (m, e) = (x * F::two_to_the(lift)).split();
    let is_large = constant::<F>(SQRT_2).below(m);
    let (m, e) = (F::choose(is_large, m * constant(0.5), m), F::choose(is_large, e + F::ONE, e));
    // ln m = 2 atanh s
    let s = (m - F::ONE) / (m + F::ONE);
    let mut series = F::ZERO;
    for term in (1..format::<F>().ln_terms).rev() {
        series = (series + constant(2.0 / (2 * term + 1) as f64)) * (s * s);
    }
    let e = e - lift;
    let finite = (series * s + e * constant(LN_2_LOW) + (s + s)) + e * constant(LN_2_HIGH);
    let otherwise = F::choose(x.equals(F::ZERO), constant(f64::NEG_INFINITY), x.sqrt());
    F::choose(F::ZERO.below(x) & x.below(constant(f64::INFINITY)), finite, otherwise)
}

/// The logarithm of the rounded sum, corrected by what the rounding lost.
#[inline(always)]
pub(crate) fn ln_1p<F: Real>(x: F) -> F {
    let sum = F::ONE + x;
    let correction = (x - (sum - F::ONE)) / sum;
    ln(sum) + F::choose(correction.is_nan(), F::ZERO, correction)
}

/// f32 has the room to go through f64's logarithm. f64 would lose digits, and gives NaN.
#[inline(always)]
pub(crate) fn quick_power<F: Number>(x: F, exponent: F) -> F {
    let power = exp(ln(x.to_f64()) * exponent.to_f64());
    F::from_f64(if (size_of::<F>() < 8) & (x.to_f64().to_bits() >> 63 == 0) {
        power
    } else {
        f64::NAN
    })
}

/// Half of π in three parts. The first two have so few bits that their products are exact.
const HALF_PI: [f64; 3] =
    [1.570_796_326_734_125_6, 6.077_100_503_593_46e-11, 2.912_732_056_093_356e-20];
const MOST_QUARTER_TURNS: f64 = 1e6;

#[inline(always)]
pub(crate) fn quick_quarter_turns<F: Number>(x: F) -> (F, F) {
    let turns = (x.to_f64() * FRAC_2_PI).rounded();
    let rest = ((x.to_f64() - turns * HALF_PI[0]) - turns * HALF_PI[1]) - turns * HALF_PI[2];
    let r = F::from_f64(if turns.abs() <= MOST_QUARTER_TURNS { rest } else { f64::NAN });
    (F::from_f64(turns - 4.0 * (turns * 0.25).rounded()), r)
}

#[inline(always)]
pub(crate) fn quick_sin_cos<F: Real>(x: F) -> (F, F) {
    let (quadrant, r) = x.quarter_turns();
    let (step, mut odd, mut even) = (-(r * r), F::ZERO, F::ZERO);
    for term in (1..format::<F>().sin_terms).rev() {
        odd = (odd + constant(INVERSE_FACTORIALS[2 * term + 1])) * step;
        even = (even + constant(INVERSE_FACTORIALS[2 * term])) * step;
    }
    let (sin, cos) = (odd * r + r, even + F::ONE);
    let is_odd = quadrant.magnitude().equals(F::ONE);
    let (sin, cos) = (F::choose(is_odd, cos, sin), F::choose(is_odd, -sin, cos));
    let is_opposite = quadrant.below(F::ZERO) | F::ONE.below(quadrant);
    (F::choose(is_opposite, -sin, sin), F::choose(is_opposite, -cos, cos))
}

/// The Chebyshev series in `2t - 1` of `ln(erfc(z) / t) + z^2`, where `t = 2 / (2 + z)`. The change
/// of variable is from Press et al., "Numerical Recipes".
#[rustfmt::skip]
const ERFC_SERIES: [f64; 27] = [
    -0.651_326_859_890_854_7, 0.641_969_792_356_490_2, 0.019_476_473_204_185_836,
    -0.009_561_514_786_808_632, -9.465_953_444_820_37e-4, 3.668_394_978_527_61e-4,
    4.252_332_480_690_8e-5, -2.027_857_811_253_4e-5, -1.624_290_004_647e-6, 1.303_655_835_581e-6,
    1.562_644_172_2e-8, -8.523_809_591_5e-8, 6.529_054_439e-9, 5.059_343_496e-9, -9.913_641_56e-10,
    -2.273_651_22e-10, 9.646_791_1e-11, 2.394_038e-12, -6.886_028e-12, 8.944_88e-13, 3.130_92e-13,
    -1.127_08e-13, 3.81e-16, 7.106e-15, -1.523e-15, -9.46e-17, 1.21e-16,
];

#[inline(always)]
pub(crate) fn normal_cdf<F: Real>(x: F) -> F {
    let (half, two) = (constant::<F>(0.5), constant::<F>(2.0));
    let t = two / (two + x.magnitude() * constant(FRAC_1_SQRT_2));
    let (y, mut last, mut before) = (two * t - F::ONE, F::ZERO, F::ZERO);
    for &coefficient in ERFC_SERIES[1..format::<F>().erfc_terms].iter().rev() {
        (last, before) = (two * y * last - before + constant(coefficient), last);
    }
    let series = y * last - before + constant(ERFC_SERIES[0]);
    let tail = half * t * exp(series - half * x * x);
    F::choose(F::ZERO.below(x), F::ONE - tail, tail)
}
