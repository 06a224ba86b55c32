//! Run-time choice of instruction set, and the vectors that kernels are written in.

mod hardware;
pub(crate) mod marks;
mod strip;
mod vector;

use std::fmt;
use std::sync::LazyLock;

use fearless_simd::{Level, Simd};

pub(crate) use hardware::prefetch;
pub(crate) use strip::{StripKernel, Strips, run_in_strips};
pub use vector::Vector;
pub(crate) use vector::{Single, register_bytes};

/// An instruction set that this CPU has.
#[derive(Clone, Copy)]
pub struct Isa(Level);

/// Evaluates `$body` with `$simd` as the token of `$isa`. Unlike `fearless_simd::dispatch!`, this
/// compiles no SSE4.2 copy, and leaves it to `$body` where to enter `vectorize`.
#[cfg(target_arch = "x86_64")]
macro_rules! with_simd {
    ($isa:expr, $simd:ident => $body:expr) => {
        match $isa.level() {
            fearless_simd::Level::Avx512($simd) => $body,
            fearless_simd::Level::Avx2($simd) => $body,
            level => {
                let $simd = level.as_sse2().expect("x86-64 has SSE2");
                $body
            }
        }
    };
}
#[cfg(not(target_arch = "x86_64"))]
macro_rules! with_simd {
    ($isa:expr, $simd:ident => $body:expr) => {
        fearless_simd::dispatch!($isa.level(), $simd => $body)
    };
}
pub(crate) use with_simd;

impl Isa {
    /// Every instruction set that kernels can use on this CPU, best first.
    pub fn available() -> Vec<Isa> {
        let best = Level::new();
        #[cfg(target_arch = "x86_64")]
        let levels = [
            best.as_avx512().map(Level::Avx512),
            best.as_avx2().map(Level::Avx2),
            best.as_sse2().map(Level::Sse2),
        ];
        #[cfg(not(target_arch = "x86_64"))]
        let levels = [Some(best)];
        levels.into_iter().flatten().map(Isa).collect()
    }

    /// The one that `SIEVEGRAD_SIMD` names, if this CPU has it, and otherwise the best.
    pub fn preferred() -> Isa {
        static PREFERRED: LazyLock<Isa> = LazyLock::new(|| {
            let asked = std::env::var("SIEVEGRAD_SIMD").unwrap_or_default();
            let available = Isa::available();
            let named = available.iter().find(|isa| isa.name().eq_ignore_ascii_case(&asked));
            *named.unwrap_or(&available[0])
        });
        *PREFERRED
    }

    /// `avx512`, `avx2`, `sse2`, `neon` or `generic`.
    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(_) => "avx2",
            _ if cfg!(target_arch = "x86_64") => "sse2",
            _ if cfg!(target_arch = "aarch64") => "neon",
            _ => "generic",
        }
    }

    /// The widest row that is one strip, and so stays in registers.
    pub(crate) fn strip_bytes(self) -> usize {
        fn of<S: Simd>(_: S) -> usize {
            strip::MOST_VECTORS * vector::register_bytes::<S>()
        }
        with_simd!(self, simd => of(simd))
    }

    /// The widest strip of which four, and one to multiply them by, fit in the registers.
    pub(crate) fn tile_bytes(self) -> usize {
        let has_32_registers = self.strip_bytes() >= 512 || cfg!(target_arch = "aarch64");
        self.strip_bytes() / if has_32_registers { 2 } else { 4 }
    }

    #[inline(always)]
    pub(crate) fn level(self) -> Level {
        self.0
    }

    /// Runs `plain_loop`, which must be `#[inline(always)]`, as the compiler vectorizes it.
    #[inline(always)]
    pub(crate) fn vectorize<R>(self, plain_loop: impl FnOnce() -> R) -> R {
        with_simd!(self, simd => simd.vectorize(plain_loop))
    }
}

impl fmt::Debug for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
