//! Element types. A kernel loads a [`Scalar`], computes in its [`Number`], and stores it back, so
//! a storage type such as bf16 needs one `impl` and no kernel of its own.

use bytemuck::{Pod, Zeroable};
use fearless_simd::{self as fs, Simd};
use half::{bf16, f16};

use crate::simd::Vector;
use crate::{Real, Term, math};

/// A type that tensors store.
pub trait Scalar: Pod + Send + Sync {
    /// What it is computed and accumulated in.
    type Wide: Number;

    /// The exact value, ready for arithmetic.
    fn widen(self) -> Self::Wide;

    /// The nearest stored value.
    fn narrow(wide: Self::Wide) -> Self;

    /// Converts as `as` does. Integers never pass through floats.
    #[inline(always)]
    fn convert<T: Scalar>(other: T) -> Self {
        Self::narrow(if T::Wide::IS_FLOAT {
            Term::from_f64(other.widen().to_f64())
        } else {
            Number::from_i64(other.widen().to_i64())
        })
    }
}

/// A type that kernels compute in: f32, f64, i32 or i64. Integers wrap.
#[allow(missing_docs)]
pub trait Number: Scalar<Wide = Self> + Term<Test = bool> + PartialOrd {
    const LOWEST: Self;
    const HIGHEST: Self;
    const IS_FLOAT: bool;

    #[doc(hidden)]
    type Bytes16<S: Simd>: Vector<S, Lane = Self>;
    #[doc(hidden)]
    type Bytes32<S: Simd>: Vector<S, Lane = Self>;
    #[doc(hidden)]
    type Bytes64<S: Simd>: Vector<S, Lane = Self>;

    /// `self * factor + addend`, rounded once.
    fn fused(self, factor: Self, addend: Self) -> Self;
    fn from_i64(value: i64) -> Self;
    fn to_f64(self) -> f64;
    fn to_i64(self) -> i64;
}

#[inline(always)]
fn whole_power<N: Number>(mut base: N, exponent: N) -> N {
    let (mut power, mut exponent) = (N::ONE, exponent.to_i64() as u64);
    while exponent > 0 {
        power = if exponent % 2 == 1 { power.times(base) } else { power };
        (base, exponent) = (base.times(base), exponent / 2);
    }
    power
}

macro_rules! number {
    ($T:ident, $v16:ident, $v32:ident, $v64:ident, { $($number:item)* }, { $($term:item)* }) => {
        impl Scalar for $T {
            type Wide = $T;
            #[inline(always)] fn widen(self) -> $T { self }
            #[inline(always)] fn narrow(wide: $T) -> $T { wide }
        }

        impl Term for $T {
            type Test = bool;
            const ZERO: $T = 0 as $T;
            const ONE: $T = 1 as $T;
            #[inline(always)] fn from_f64(value: f64) -> $T { value as $T }
            #[inline(always)] fn whole_power(self, exponent: $T) -> $T { whole_power(self, exponent) }
            #[inline(always)] fn below(self, other: $T) -> bool { self < other }
            #[inline(always)] fn at_most(self, other: $T) -> bool { self <= other }
            #[inline(always)] fn equals(self, other: $T) -> bool { self == other }
            #[inline(always)] fn is_nan(self) -> bool { !self.equals(self) }
            #[inline(always)] fn choose(test: bool, then: $T, otherwise: $T) -> $T { if test { then } else { otherwise } }
            $($term)*
        }

        impl Number for $T {
            type Bytes16<S: Simd> = fs::$v16<S>;
            type Bytes32<S: Simd> = fs::$v32<S>;
            type Bytes64<S: Simd> = fs::$v64<S>;
            #[inline(always)] fn from_i64(value: i64) -> $T { value as $T }
            #[inline(always)] fn to_f64(self) -> f64 { self as f64 }
            #[inline(always)] fn to_i64(self) -> i64 { self as i64 }
            $($number)*
        }
    };
}

macro_rules! float {
    ($T:ident, $($vectors:ident),*) => {
        number!($T, $($vectors),*, {
            const LOWEST: $T = $T::NEG_INFINITY;
            const HIGHEST: $T = $T::INFINITY;
            const IS_FLOAT: bool = true;
            #[inline(always)] fn fused(self, factor: $T, addend: $T) -> $T { self.mul_add(factor, addend) }
        }, {
            #[inline(always)] fn plus(self, other: $T) -> $T { self + other }
            #[inline(always)] fn minus(self, other: $T) -> $T { self - other }
            #[inline(always)] fn times(self, other: $T) -> $T { self * other }
            #[inline(always)] fn magnitude(self) -> $T { self.abs() }
        });

        impl Real for $T {
            const IS_DOUBLE: bool = size_of::<$T>() == 8;
            #[inline(always)] fn sqrt(self) -> $T { $T::sqrt(self) }
            #[inline(always)] fn rounded(self) -> $T { (self + math::rounder::<$T>()) - math::rounder::<$T>() }
            #[inline(always)] fn quarter_turns(self) -> ($T, $T) { math::quick_quarter_turns(self) }
            #[inline(always)] fn power(self, exponent: $T) -> $T { self.powf(exponent) }
            #[inline(always)] fn quick_power(self, exponent: $T) -> $T { math::quick_power(self, exponent) }
            #[inline(always)] fn sin_cos(self) -> ($T, $T) { $T::sin_cos(self) }

            #[inline(always)]
            fn two_to_the(whole: $T) -> $T {
                let in_low_bits = (whole + math::rounder::<$T>()).to_bits();
                $T::from_bits((in_low_bits << ($T::MANTISSA_DIGITS - 1)).wrapping_add(<$T>::ONE.to_bits()))
            }

            #[inline(always)]
            fn split(self) -> ($T, $T) {
                let fraction = self.to_bits() & ((1 << ($T::MANTISSA_DIGITS - 1)) - 1);
                let biased = (self.to_bits() >> ($T::MANTISSA_DIGITS - 1)) as i32;
                ($T::from_bits(fraction | <$T>::ONE.to_bits()), (biased - ($T::MAX_EXP - 1)) as $T)
            }
        }
    };
}

macro_rules! integer {
    ($T:ident, $($vectors:ident),*) => {
        number!($T, $($vectors),*, {
            const LOWEST: $T = $T::MIN;
            const HIGHEST: $T = $T::MAX;
            const IS_FLOAT: bool = false;
            #[inline(always)] fn fused(self, factor: $T, addend: $T) -> $T { self.times(factor).plus(addend) }
        }, {
            #[inline(always)] fn plus(self, other: $T) -> $T { self.wrapping_add(other) }
            #[inline(always)] fn minus(self, other: $T) -> $T { self.wrapping_sub(other) }
            #[inline(always)] fn times(self, other: $T) -> $T { self.wrapping_mul(other) }
            #[inline(always)] fn magnitude(self) -> $T { self.wrapping_abs() }
        });
    };
}

float!(f32, f32x4, f32x8, f32x16);
float!(f64, f64x2, f64x4, f64x8);
integer!(i32, i32x4, i32x8, i32x16);
integer!(i64, i64x2, i64x4, i64x8);

// `half`'s own conversions branch, or test the CPU on each call, and so do not vectorize.
impl Scalar for bf16 {
    type Wide = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn narrow(wide: f32) -> Self {
        let bits = wide.to_bits();
        let rounded = if wide.is_nan() { bits | 1 << 22 } else { round_off(bits, 16) };
        Self::from_bits((rounded >> 16) as u16)
    }
}

/// What the exponent biases of f32 and f16 differ by, in f32's exponent field.
const REBIAS: u32 = (127 - 15) << 23;

impl Scalar for f16 {
    type Wide = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        let (sign, magnitude) =
            (u32::from(self.to_bits() & 0x8000), u32::from(self.to_bits() & 0x7fff));
        let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
        let normal = (magnitude << 13) + if magnitude >= 0x7c00 { 2 * REBIAS } else { REBIAS };
        f32::from_bits(sign << 16 | if magnitude < 0x400 { subnormal } else { normal })
    }

    #[inline(always)]
    fn narrow(wide: f32) -> Self {
        let magnitude = wide.abs();
        // f32's last place is f16's smallest step from 0.5 on, so the addition does the rounding.
        let subnormal = (magnitude + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
        let normal = (round_off(magnitude.to_bits().wrapping_sub(REBIAS), 13) >> 13).min(0x7c00);
        let finite = if magnitude < 1.0 / (1 << 14) as f32 { subnormal } else { normal };
        let bits = if wide.is_nan() { 0x7e00 } else { finite };
        Self::from_bits((wide.to_bits() >> 16 & 0x8000 | bits) as u16)
    }
}

/// Adds what makes dropping the low `count` bits round to nearest, with ties to even.
#[inline(always)]
fn round_off(bits: u32, count: u32) -> u32 {
    bits.wrapping_add((1 << (count - 1)) - 1 + (bits >> count & 1))
}

/// A stored boolean. Unlike `bool`, every byte is a valid one: 0 is false, and the rest are true.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Flag(u8);

impl Scalar for Flag {
    type Wide = i32;

    #[inline(always)]
    fn widen(self) -> i32 {
        (self.0 != 0).into()
    }

    #[inline(always)]
    fn narrow(wide: i32) -> Self {
        Self((wide != 0).into())
    }

    #[inline(always)]
    fn convert<T: Scalar>(other: T) -> Self {
        Self((other.widen() != Term::ZERO).into())
    }
}
