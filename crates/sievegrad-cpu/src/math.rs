//! Transcendental functions without branches or calls, so that loops over them vectorize.
//!
//! Each reduces its argument by powers of two and sums a Taylor series (Cody and Waite, "Software
//! Manual for the Elementary Functions"). They are good to a few units in the last place.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, LN_2, LOG2_E, SQRT_2};

use crate::Real;

/// What the functions need to know of an IEEE format.
pub(crate) trait Ieee: Real {
    const MANTISSA_BITS: i64;
    const MIN_NORMAL: Self;
    /// `exp` is 0 below minus this, and infinite above it.
    const EXP_LIMIT: f64;
    const EXP_TERMS: usize;
    const LN_TERMS: usize;
    const SIN_TERMS: usize;
    const ERFC_TERMS: usize;

    /// 2 to the power of a whole number in the normal range.
    fn two_to_the(whole: Self) -> Self;

    /// A positive normal number as `(m, e)` with `m` in [1, 2) and `self = m * 2^e`.
    fn split(self) -> (Self, Self);
}

macro_rules! ieee {
    ($T:ident, $limit:expr, $exp_terms:expr, $ln_terms:expr, $sin_terms:expr, $erfc_terms:expr) => {
        impl Ieee for $T {
            const MANTISSA_BITS: i64 = $T::MANTISSA_DIGITS as i64 - 1;
            const MIN_NORMAL: $T = $T::MIN_POSITIVE;
            const EXP_LIMIT: f64 = $limit;
            const EXP_TERMS: usize = $exp_terms;
            const LN_TERMS: usize = $ln_terms;
            const SIN_TERMS: usize = $sin_terms;
            const ERFC_TERMS: usize = $erfc_terms;

            #[inline(always)]
            fn two_to_the(whole: $T) -> $T {
                let in_low_bits = (whole + rounder::<$T>()).to_bits();
                let one = (1.0 as $T).to_bits();
                $T::from_bits((in_low_bits << Self::MANTISSA_BITS).wrapping_add(one))
            }

            #[inline(always)]
            fn split(self) -> ($T, $T) {
                let fraction = self.to_bits() & ((1 << Self::MANTISSA_BITS) - 1);
                let biased = (self.to_bits() >> Self::MANTISSA_BITS) as i32;
                let exponent = (biased - ($T::MAX_EXP - 1)) as $T;
                ($T::from_bits(fraction | (1.0 as $T).to_bits()), exponent)
            }
        }
    };
}

ieee!(f32, 110.0, 7, 5, 5, 12);
ieee!(f64, 760.0, 13, 11, 9, 27);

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
fn constant<F: Ieee>(value: f64) -> F {
    F::from_f64(value)
}

/// Adding this pushes a small number's fraction out of the mantissa.
#[inline(always)]
fn rounder<F: Ieee>() -> F {
    F::from_i64(3 << (F::MANTISSA_BITS - 1))
}

#[inline(always)]
fn round<F: Ieee>(x: F) -> F {
    (x + rounder()) - rounder()
}

/// `(p, n)` such that `e^x = (1 + p) * 2^n`.
#[inline(always)]
fn exp_parts<F: Ieee>(x: F) -> (F, F) {
    let n = round(x * constant(LOG2_E));
    let r = (x - n * constant(LN_2_HIGH)) - n * constant(LN_2_LOW);
    let mut series = constant::<F>(INVERSE_FACTORIALS[F::EXP_TERMS]);
    for &coefficient in INVERSE_FACTORIALS[2..F::EXP_TERMS].iter().rev() {
        series = series * r + constant(coefficient);
    }
    (series * r * r + r, n)
}

#[inline(always)]
pub(crate) fn exp<F: Ieee>(x: F) -> F {
    let limit = constant::<F>(F::EXP_LIMIT);
    let (p, n) = exp_parts(x.larger(-limit).smaller(limit));
    // Two factors, so that the result overflows and goes subnormal where it should.
    let half = round(n * constant(0.5));
    (p + F::ONE) * F::two_to_the(half) * F::two_to_the(n - half)
}

/// From here on, 1 is lost in the rounding of `e^x`.
const EXP_SWAMPS_ONE: f64 = 40.0;

/// `e^x - 1`, for `x` no further from 0 than [`EXP_SWAMPS_ONE`].
#[inline(always)]
fn moderate_exp_m1<F: Ieee>(x: F) -> F {
    let (p, n) = exp_parts(x);
    let scale = F::two_to_the(n);
    p * scale + (scale - F::ONE)
}

#[inline(always)]
pub(crate) fn exp_m1<F: Ieee>(x: F) -> F {
    let limit = constant::<F>(EXP_SWAMPS_ONE);
    let (moderate, large) = (moderate_exp_m1(x.larger(-limit)), exp(x));
    if x > limit { large } else { moderate }
}

#[inline(always)]
pub(crate) fn tanh<F: Ieee>(x: F) -> F {
    let exp_minus_one = moderate_exp_m1((x + x).magnitude().smaller(constant(EXP_SWAMPS_ONE)));
    let magnitude = exp_minus_one / (exp_minus_one + constant(2.0));
    if x < F::ZERO { -magnitude } else { magnitude }
}

#[inline(always)]
pub(crate) fn ln<F: Ieee>(x: F) -> F {
    let lift = if x < F::MIN_NORMAL { F::from_i64(F::MANTISSA_BITS) } else { F::ZERO };
    let (m, e) = (x * F::two_to_the(lift)).split();
    let (m, e) = if m > constant(SQRT_2) { (m * constant(0.5), e + F::ONE) } else { (m, e) };
    // ln m = 2 atanh s
    let s = (m - F::ONE) / (m + F::ONE);
    let mut series = F::ZERO;
    for term in (1..F::LN_TERMS).rev() {
        series = (series + constant(2.0 / (2 * term + 1) as f64)) * (s * s);
    }
    let e = e - lift;
    let finite = (series * s + e * constant(LN_2_LOW) + (s + s)) + e * constant(LN_2_HIGH);
    let otherwise = if x == F::ZERO { F::LOWEST } else { x.sqrt() };
    if (x > F::ZERO) & (x < F::HIGHEST) { finite } else { otherwise }
}

/// The logarithm of the rounded sum, corrected by what the rounding lost.
#[inline(always)]
pub(crate) fn ln_1p<F: Ieee>(x: F) -> F {
    let sum = F::ONE + x;
    let correction = (x - (sum - F::ONE)) / sum;
    ln(sum) + if correction.is_nan() { F::ZERO } else { correction }
}

/// f32 has the room to go through f64's logarithm. f64 would lose digits, and gives NaN.
#[inline(always)]
pub(crate) fn quick_power<F: Ieee>(x: F, exponent: F) -> F {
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
pub(crate) fn quick_sin_cos<F: Ieee>(x: F) -> (F, F) {
    let turns = round(x.to_f64() * FRAC_2_PI);
    let rest = ((x.to_f64() - turns * HALF_PI[0]) - turns * HALF_PI[1]) - turns * HALF_PI[2];
    let r = F::from_f64(if turns.abs() <= MOST_QUARTER_TURNS { rest } else { f64::NAN });
    let (step, mut odd, mut even) = (-(r * r), F::ZERO, F::ZERO);
    for term in (1..F::SIN_TERMS).rev() {
        odd = (odd + constant(INVERSE_FACTORIALS[2 * term + 1])) * step;
        even = (even + constant(INVERSE_FACTORIALS[2 * term])) * step;
    }
    let (sin, cos) = (odd * r + r, even + F::ONE);
    // From -2 to 2.
    let quadrant = F::from_f64(turns - 4.0 * round(turns * 0.25));
    let (sin, cos) = if quadrant.magnitude() == F::ONE { (cos, -sin) } else { (sin, cos) };
    if (quadrant < F::ZERO) | (quadrant > F::ONE) { (-sin, -cos) } else { (sin, cos) }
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
pub(crate) fn normal_cdf<F: Ieee>(x: F) -> F {
    let (half, two) = (constant::<F>(0.5), constant::<F>(2.0));
    let t = two / (two + x.magnitude() * constant(FRAC_1_SQRT_2));
    let (y, mut last, mut before) = (two * t - F::ONE, F::ZERO, F::ZERO);
    for &coefficient in ERFC_SERIES[1..F::ERFC_TERMS].iter().rev() {
        (last, before) = (two * y * last - before + constant(coefficient), last);
    }
    let series = y * last - before + constant(ERFC_SERIES[0]);
    let tail = half * t * exp(series - half * x * x);
    if x > F::ZERO { F::ONE - tail } else { tail }
}
