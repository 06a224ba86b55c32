//! Transcendental functions without branches or calls, so that loops over them vectorize.
//!
//! Each reduces its argument by powers of two and sums a Taylor series (Cody and Waite, "Software
//! Manual for the Elementary Functions"). They are good to a few units in the last place.

use std::f64::consts::{LN_2, LOG2_E, SQRT_2};

use crate::Real;

/// What the functions need to know of an IEEE format.
pub(crate) trait Ieee: Real {
    const MANTISSA_BITS: i64;
    const MIN_NORMAL: Self;
    /// `exp` is 0 below minus this, and infinite above it.
    const EXP_LIMIT: f64;
    const EXP_TERMS: usize;
    const LN_TERMS: usize;

    /// 2 to the power of a whole number in the normal range.
    fn two_to_the(whole: Self) -> Self;

    /// A positive normal number as `(m, e)` with `m` in [1, 2) and `self = m * 2^e`.
    fn split(self) -> (Self, Self);
}

macro_rules! ieee {
    ($T:ident, $limit:expr, $exp_terms:expr, $ln_terms:expr) => {
        impl Ieee for $T {
            const MANTISSA_BITS: i64 = $T::MANTISSA_DIGITS as i64 - 1;
            const MIN_NORMAL: $T = $T::MIN_POSITIVE;
            const EXP_LIMIT: f64 = $limit;
            const EXP_TERMS: usize = $exp_terms;
            const LN_TERMS: usize = $ln_terms;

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

ieee!(f32, 110.0, 7, 5);
ieee!(f64, 760.0, 13, 11);

/// ln 2 in two parts. The first has so few bits that its products with exponents are exact.
const LN_2_HIGH: f64 = 355.0 / 512.0;
const LN_2_LOW: f64 = -2.121_944_400_546_905_8e-4;
const _: () = assert!(LN_2_HIGH + LN_2_LOW == LN_2);

const INVERSE_FACTORIALS: [f64; 14] = {
    let mut table = [1.0; 14];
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

#[inline(always)]
pub(crate) fn tanh<F: Ieee>(x: F) -> F {
    let (p, n) = exp_parts((x + x).magnitude().smaller(constant(40.0)));
    let scale = F::two_to_the(n);
    let exp_minus_one = p * scale + (scale - F::ONE);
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
