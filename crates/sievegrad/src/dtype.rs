//! Element types, and the one place where a run-time dtype becomes a Rust type.

use std::fmt;
use std::str::FromStr;

use sievegrad_cpu::{Flag, Scalar};

use crate::{Error, Result};

/// A tensor's element type. When two meet, the later one here wins, as in PyTorch, except that
/// f16 and bf16 give f32. Those two are computed and accumulated in f32.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum DType {
    Bool,
    I32,
    I64,
    F16,
    BF16,
    F32,
    F64,
}

/// Evaluates `$body` with `$T` as the stored type of `$dtype`. `numbers` leaves out bool, `wide` the
/// half-precision types too, and `reals` the integers as well; callers have seen to those.
macro_rules! with_dtype {
    (reals $dtype:expr, $T:ident => $body:expr) => {
        with_dtype!(@[F32 f32, F64 f64] $dtype, $T => $body)
    };
    (floats $dtype:expr, $T:ident => $body:expr) => {
        with_dtype!(@[F16 half::f16, BF16 half::bf16, F32 f32, F64 f64] $dtype, $T => $body)
    };
    (wide $dtype:expr, $T:ident => $body:expr) => {
        with_dtype!(@[I32 i32, I64 i64, F32 f32, F64 f64] $dtype, $T => $body)
    };
    (numbers $dtype:expr, $T:ident => $body:expr) => {
        with_dtype!(@[I32 i32, I64 i64, F16 half::f16, BF16 half::bf16, F32 f32, F64 f64] $dtype, $T => $body)
    };
    (@[$($Name:ident $Stored:ty),*] $dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $($crate::DType::$Name => {
                type $T = $Stored;
                $body
            })*
            #[allow(unreachable_patterns)]
            other => unreachable!("an op let {other} through"),
        }
    };
    ($dtype:expr, $T:ident => $body:expr) => {
        with_dtype!(@[
            Bool sievegrad_cpu::Flag, I32 i32, I64 i64, F16 half::f16, BF16 half::bf16, F32 f32, F64 f64
        ] $dtype, $T => $body)
    };
}
pub(crate) use with_dtype;

impl DType {
    /// Every dtype.
    pub const ALL: [DType; 7] =
        [DType::Bool, DType::I32, DType::I64, DType::F16, DType::BF16, DType::F32, DType::F64];

    /// NumPy's name for it.
    pub fn name(self) -> &'static str {
        match self {
            DType::Bool => "bool",
            DType::I32 => "int32",
            DType::I64 => "int64",
            DType::F16 => "float16",
            DType::BF16 => "bfloat16",
            DType::F32 => "float32",
            DType::F64 => "float64",
        }
    }

    /// Bytes per element.
    pub fn size(self) -> usize {
        with_dtype!(self, T => size_of::<T>())
    }

    /// Whether tensors of this type can have gradients.
    pub fn is_float(self) -> bool {
        self >= DType::F16
    }

    pub(crate) fn is_integer(self) -> bool {
        self != DType::Bool && !self.is_float()
    }

    /// The type of a result that mixes the two.
    pub fn promote(self, other: DType) -> DType {
        match (self.min(other), self.max(other)) {
            (DType::F16, DType::BF16) => DType::F32,
            (_, later) => later,
        }
    }

    /// The type that kernels compute this one in.
    pub(crate) fn wide(self) -> DType {
        match self {
            DType::Bool => DType::I32,
            DType::F16 | DType::BF16 => DType::F32,
            _ => self,
        }
    }

    /// The largest type of its kind.
    pub(crate) fn widest(self) -> DType {
        if self.is_float() { DType::F64 } else { DType::I64 }
    }

    /// Promotion with a 0-d tensor or a number, which only counts if it is of a higher kind.
    pub(crate) fn promote_weakly(self, weak: DType) -> DType {
        let kind = |dtype: DType| (dtype.is_float(), dtype.is_integer());
        if kind(weak) > kind(self) { weak } else { self }
    }

    /// The type in which a real function of this one is computed.
    pub(crate) fn to_float(self) -> DType {
        self.promote_weakly(DType::F32)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.name() == name).ok_or_else(|| {
            let known = Self::ALL.map(DType::name).join(", ");
            Error::DType(format!("dtype {name} is not supported; use one of {known}"))
        })
    }
}

/// A Rust type that tensors are made from and read as: a float, `i32`, `i64` or `bool`.
pub trait Element: Copy + Send + Sync + 'static + sealed::Stored {
    /// The dtype that holds it.
    const DTYPE: DType;
}

mod sealed {
    pub trait Stored: bytemuck::NoUninit + bytemuck::Zeroable {
        type As: sievegrad_cpu::Scalar;
        fn from_stored(stored: Self::As) -> Self;
    }
}

macro_rules! elements {
    ($($T:ty: $Name:ident, $As:ty, $from_stored:expr;)*) => {$(
        impl Element for $T {
            const DTYPE: DType = DType::$Name;
        }

        impl sealed::Stored for $T {
            type As = $As;

            #[inline]
            fn from_stored(stored: $As) -> $T {
                $from_stored(stored)
            }
        }
    )*};
}

elements! {
    bool: Bool, Flag, |flag: Flag| flag.widen() != 0;
    i32: I32, i32, Scalar::widen;
    i64: I64, i64, Scalar::widen;
    half::f16: F16, half::f16, std::convert::identity;
    half::bf16: BF16, half::bf16, std::convert::identity;
    f32: F32, f32, Scalar::widen;
    f64: F64, f64, Scalar::widen;
}
