//! Instructions that `fearless_simd` has no name for.

#[cfg(target_arch = "x86_64")]
use std::{arch::x86_64::*, mem::transmute_copy};

use fearless_simd::Simd;

use super::Vector;

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        _mm_prefetch(address.cast(), _MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Every CPU with AVX2 converts f16 a vector at a time.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn converts_f16<S: Simd, V: Vector<S>, T: 'static>() -> bool {
    std::any::TypeId::of::<T>() == std::any::TypeId::of::<half::f16>()
        && V::LANES > 1
        && super::vector::register_bytes::<S>() >= 32
}

/// The vector at `source`, if `T` is f16 and an instruction converts it.
///
/// # Safety
/// As for [`Vector::load`].
#[inline(always)]
pub(super) unsafe fn load_f16<S: Simd, V: Vector<S>, T: 'static>(source: *const T) -> Option<V> {
    #[cfg(target_arch = "x86_64")]
    if converts_f16::<S, V, T>() {
        // SAFETY: the caller's promise. `V` is that many f32s, and `S` has registers so wide.
        return Some(unsafe {
            match size_of::<V>() {
                64 if super::vector::register_bytes::<S>() < 64 => return None,
                64 => transmute_copy(&_mm512_cvtph_ps(_mm256_loadu_si256(source.cast()))),
                32 => transmute_copy(&_mm256_cvtph_ps(_mm_loadu_si128(source.cast()))),
                _ => transmute_copy(&_mm_cvtph_ps(_mm_loadl_epi64(source.cast()))),
            }
        });
    }
    let _ = source;
    None
}

/// Stores `vector`, and says so, if `T` is f16 and an instruction converts it.
///
/// # Safety
/// As for [`Vector::store`].
#[inline(always)]
pub(super) unsafe fn store_f16<S: Simd, V: Vector<S>, T: 'static>(
    vector: V,
    destination: *mut T,
) -> bool {
    #[cfg(target_arch = "x86_64")]
    if converts_f16::<S, V, T>() {
        const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;
        // SAFETY: as in `load_f16`.
        unsafe {
            match size_of::<V>() {
                64 if super::vector::register_bytes::<S>() < 64 => return false,
                64 => _mm256_storeu_si256(
                    destination.cast(),
                    _mm512_cvtps_ph::<NEAREST>(transmute_copy(&vector)),
                ),
                32 => _mm_storeu_si128(
                    destination.cast(),
                    _mm256_cvtps_ph::<NEAREST>(transmute_copy(&vector)),
                ),
                _ => _mm_storel_epi64(
                    destination.cast(),
                    _mm_cvtps_ph::<NEAREST>(transmute_copy(&vector)),
                ),
            }
        }
        return true;
    }
    let _ = (vector, destination);
    false
}
