//! Arithmetic without branches. A formula that is written in it runs on numbers here, and can be
//! traced into a kernel for another device.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use crate::math;

/// A number, or something that stands for one. Integers wrap.
#[allow(missing_docs)]
pub trait Term: Copy {
    /// The outcome of a comparison.
    type Test: Copy
        + BitAnd<Output = Self::Test>
        + BitOr<Output = Self::Test>
        + Not<Output = Self::Test>;

    const ZERO: Self;
    const ONE: Self;

    fn from_f64(value: f64) -> Self;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn magnitude(self) -> Self;
    /// By repeated squaring, with an exponent that is whole and not negative.
    fn whole_power(self, exponent: Self) -> Self;
    fn below(self, other: Self) -> Self::Test;
    fn at_most(self, other: Self) -> Self::Test;
    fn equals(self, other: Self) -> Self::Test;
    fn is_nan(self) -> Self::Test;
    fn choose(test: Self::Test, then: Self, otherwise: Self) -> Self;

    /// A number that may be another on the next call.
    #[inline(always)]
    fn parameter(value: f64) -> Self {
        Self::from_f64(value)
    }

    /// The larger, or NaN if either is.
    #[inline(always)]
    fn larger(self, other: Self) -> Self {
        Self::choose(other.below(self) | self.is_nan(), self, other)
    }

    /// The smaller, or NaN if either is.
    #[inline(always)]
    fn smaller(self, other: Self) -> Self {
        Self::choose(self.below(other) | self.is_nan(), self, other)
    }
}

macro_rules! elementary {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[inline(always)]
        fn $name(self) -> Self {
            math::$name(self)
        }
    )*};
}

/// A floating-point [`Term`]. The `quick_` functions compile to SIMD inside a kernel, as `exp` and
/// the like do, but may give NaN for the arguments that need their exact twin.
#[allow(missing_docs)]
pub trait Real:
    Term
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    /// Whether it has f64's precision, and not f32's.
    const IS_DOUBLE: bool;

    fn sqrt(self) -> Self;
    /// The nearest whole number to a small one.
    fn rounded(self) -> Self;
    /// 2 to the power of a whole number in the normal range.
    fn two_to_the(whole: Self) -> Self;
    /// A positive normal number as `(m, e)` with `m` in [1, 2) and `self = m * 2^e`.
    fn split(self) -> (Self, Self);
    /// An angle as `(q, r)` with `q` from -2 to 2, `r` within an eighth of a turn, and `self = q π/2 + r`
    /// but for whole turns.
    fn quarter_turns(self) -> (Self, Self);
    fn power(self, exponent: Self) -> Self;
    fn quick_power(self, exponent: Self) -> Self;
    fn sin_cos(self) -> (Self, Self);

    #[inline(always)]
    fn quick_sin_cos(self) -> (Self, Self) {
        math::quick_sin_cos(self)
    }

    elementary!(
        exp, ln, tanh, exp_m1, ln_1p,
        /// The chance that a standard normal variable is below this.
        normal_cdf
    );
}
