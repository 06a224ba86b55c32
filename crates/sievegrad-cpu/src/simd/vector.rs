//! The few operations that kernels need, over every lane type and width.

use std::any::TypeId;

use fearless_simd::prelude::*;
use fearless_simd::{self as fs};

use super::hardware;
use crate::{Number, Scalar, Term};

/// Lanes of one [`Number`], held in a register.
pub trait Vector<S: Simd>: Copy {
    type Lane: Number;
    const LANES: usize;

    fn from_fn(simd: S, lane: impl FnMut(usize) -> Self::Lane) -> Self;
    fn splat(simd: S, value: Self::Lane) -> Self;
    fn lane(self, index: usize) -> Self::Lane;
    fn plus(self, other: Self) -> Self;
    /// `self * factor + addend`, rounded alike at every width of one instruction set.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The even lanes of `self` and `other`, and their odd lanes.
    fn deinterleave(self, other: Self) -> (Self, Self);
    /// `self` in the lanes where `mask` is 1, and `other` in the rest.
    fn blend(self, mask: Self, other: Self) -> Self;

    /// # Safety
    /// `source` must point to `LANES` readable elements.
    #[inline(always)]
    unsafe fn load<T: Scalar<Wide = Self::Lane>>(simd: S, source: *const T) -> Self {
        // SAFETY: the caller's promise. A vector is laid out as its lanes.
        unsafe {
            if TypeId::of::<T>() == TypeId::of::<Self::Lane>() {
                source.cast::<Self>().read_unaligned()
            } else if let Some(converted) = hardware::load_f16::<S, Self, T>(source) {
                converted
            } else {
                Self::from_fn(
                    simd,
                    #[inline(always)]
                    |lane| source.add(lane).read().widen(),
                )
            }
        }
    }

    /// # Safety
    /// `destination` must point to `LANES` writable elements.
    #[inline(always)]
    unsafe fn store<T: Scalar<Wide = Self::Lane>>(self, destination: *mut T) {
        // SAFETY: the caller's promise. A vector is laid out as its lanes.
        unsafe {
            if TypeId::of::<T>() == TypeId::of::<Self::Lane>() {
                destination.cast::<Self>().write_unaligned(self);
            } else if !hardware::store_f16::<S, Self, T>(self, destination) {
                for lane in 0..Self::LANES {
                    destination.add(lane).write(T::narrow(self.lane(lane)));
                }
            }
        }
    }
}

macro_rules! vectors {
    ($T:ident: $($V:ident)*; |$a:ident, $b:ident, $c:ident| $mul_add:expr) => {$(
        impl<S: Simd> Vector<S> for fs::$V<S> {
            type Lane = $T;
            const LANES: usize = <Self as SimdBase<S>>::LEN;
            #[inline(always)] fn from_fn(simd: S, lane: impl FnMut(usize) -> $T) -> Self { SimdBase::from_fn(simd, lane) }
            #[inline(always)] fn splat(simd: S, value: $T) -> Self { SimdBase::splat(simd, value) }
            #[inline(always)] fn lane(self, index: usize) -> $T { self[index] }
            #[inline(always)] fn plus(self, other: Self) -> Self { self + other }
            #[inline(always)] fn mul_add(self, $b: Self, $c: Self) -> Self { let $a = self; $mul_add }
            #[inline(always)] fn deinterleave(self, other: Self) -> (Self, Self) { SimdBase::deinterleave(self, other) }
            #[inline(always)] fn blend(self, mask: Self, other: Self) -> Self { mask.simd_eq($T::ONE).select(self, other) }
        }
    )*};
}

vectors!(f32: f32x4 f32x8 f32x16; |a, b, c| SimdFloat::mul_add(a, b, c));
vectors!(f64: f64x2 f64x4 f64x8; |a, b, c| SimdFloat::mul_add(a, b, c));
vectors!(i32: i32x4 i32x8 i32x16; |a, b, c| a * b + c);
vectors!(i64: i64x2 i64x4 i64x8; |a, b, c| a * b + c);

/// One lane, for rows narrower than any register.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Single<N>(N);

/// The size of `S`'s widest register.
pub(crate) const fn register_bytes<S: Simd>() -> usize {
    <S::u8s as SimdBase<S>>::LEN
}

impl<S: Simd, N: Number> Vector<S> for Single<N> {
    type Lane = N;
    const LANES: usize = 1;

    #[inline(always)]
    fn from_fn(_: S, mut lane: impl FnMut(usize) -> N) -> Self {
        Self(lane(0))
    }

    #[inline(always)]
    fn splat(_: S, value: N) -> Self {
        Self(value)
    }

    #[inline(always)]
    fn lane(self, _: usize) -> N {
        self.0
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self(self.0.plus(other.0))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        if const { register_bytes::<S>() > 16 || cfg!(target_arch = "aarch64") } {
            Self(self.0.fused(factor.0, addend.0))
        } else {
            Self(self.0.times(factor.0).plus(addend.0))
        }
    }

    #[inline(always)]
    fn deinterleave(self, other: Self) -> (Self, Self) {
        (self, other)
    }

    #[inline(always)]
    fn blend(self, mask: Self, other: Self) -> Self {
        if mask.0 == N::ONE { self } else { other }
    }
}
