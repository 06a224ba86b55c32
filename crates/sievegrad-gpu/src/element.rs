//! Element types inside kernels. They are chosen when a kernel is expanded, so Rust compiles each
//! kernel once.
//!
//! Half precision is stored as 16-bit integers and converted by bit operations. Vulkan has no
//! bf16, and CUDA's half types need the toolkit's headers.

use cubecl::ir::StorageType;
use cubecl::prelude::*;
use cubecl::{define_scalar, define_size, intrinsic};

// What a kernel loads, what it computes in, what it stores, and how many elements it loads at once.
define_scalar!(pub Stored);
define_scalar!(pub Wide);
define_scalar!(pub Out);
define_size!(pub N);

/// Four neighbouring elements, loaded at once.
pub(crate) type Quad<T> = Vector<T, Const<4>>;

/// The type of a buffer's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Kind {
    Bool,
    I32,
    I64,
    F16,
    BF16,
    F32,
    F64,
}
use Kind::*;

impl Kind {
    pub(crate) fn bytes(self) -> usize {
        self.storage().size()
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, F16 | BF16 | F32 | F64)
    }

    /// The type that it is computed in.
    pub(crate) fn wide(self) -> Kind {
        match self {
            Bool => I32,
            F16 | BF16 => F32,
            _ => self,
        }
    }

    /// An integer of the same size, so that a kernel that only copies has fewer forms.
    pub(crate) fn bits(self) -> Kind {
        match self {
            BF16 => F16,
            F32 => I32,
            F64 => I64,
            _ => self,
        }
    }

    /// Each kind has its own, so that a kernel can tell the kind from the type.
    pub(crate) fn storage(self) -> StorageType {
        let own = match self {
            Bool => u8::as_type_native_unchecked(),
            I32 => i32::as_type_native_unchecked(),
            I64 => i64::as_type_native_unchecked(),
            F16 => u16::as_type_native_unchecked(),
            BF16 => i16::as_type_native_unchecked(),
            F32 => f32::as_type_native_unchecked(),
            F64 => f64::as_type_native_unchecked(),
        };
        own.storage_type()
    }

    fn of(storage: StorageType) -> Kind {
        let all = [Bool, I32, I64, F16, BF16, F32, F64];
        all.into_iter().find(|kind| kind.storage() == storage).expect("it came from a kind")
    }
}

#[cube]
#[allow(clippy::extra_unused_type_parameters)]
pub(crate) fn kind_of<T: Numeric>() -> comptime_type!(Kind) {
    intrinsic!(|scope| Kind::of(T::as_type(scope).storage_type()))
}

/// The bits of `x` as another type of its size.
#[cube]
pub(crate) fn recast<F: Numeric, T: Numeric>(x: F) -> T {
    // The C++ that CubeCL writes needs a variable here, and `x` may be a constant.
    #[allow(unused_mut)]
    let mut variable = x;
    T::reinterpret(variable)
}

/// By its bits where it can be, which no compiler's fast mathematics removes.
#[cube]
#[allow(clippy::eq_op, clippy::nonminimal_bool)]
pub(crate) fn is_nan<T: Numeric>(x: T) -> bool {
    let kind = kind_of::<T>();
    if comptime![kind == F32] {
        (recast::<T, u32>(x) & 0x7fff_ffff) > 0x7f80_0000
    } else {
        !(x == x)
    }
}

/// Infinity, or the largest integer.
#[cube]
pub(crate) fn highest<T: Numeric>() -> T {
    let kind = kind_of::<T>();
    if comptime![kind.is_float()] {
        T::cast_from(recast::<u32, f32>(0x7f80_0000u32))
    } else {
        T::max_value()
    }
}

#[cube]
pub(crate) fn lowest<T: Numeric>() -> T {
    let kind = kind_of::<T>();
    T::from_int(comptime![if kind.is_float() { 0 } else { -1 }]) - highest::<T>()
}

/// Converts as Rust's `as` does, and to bool by being nonzero.
#[cube]
#[allow(clippy::nonminimal_bool)]
pub(crate) fn convert<F: Numeric, T: Numeric>(x: F) -> T {
    let from = kind_of::<F>();
    let to = kind_of::<T>();
    if comptime![from == to] {
        T::cast_from(x)
    } else if comptime![from == F16] {
        convert::<f32, T>(from_half(u32::cast_from(x)))
    } else if comptime![from == BF16] {
        convert::<f32, T>(recast::<u32, f32>(u32::cast_from(x) << 16))
    } else if comptime![from == Bool] {
        convert::<i32, T>(select(u32::cast_from(x) == 0, 0i32, 1i32))
    } else if comptime![to == Bool] {
        T::cast_from(select(x == F::from_int(0), 0u32, 1u32))
    } else if comptime![to == F16] {
        T::cast_from(to_half(f32::cast_from(x)))
    } else if comptime![to == BF16] {
        let bits = recast::<f32, u32>(f32::cast_from(x));
        T::cast_from(select(is_nan::<F>(x), bits | 0x40_0000, round_off(bits, 16u32)) >> 16)
    } else if comptime![from.is_float() && !to.is_float()] {
        let edge = F::from_int(comptime![1 << (8 * to.bytes() - 2)]) * F::from_int(2);
        let inside = T::cast_from(select(x.abs() < edge, x, F::from_int(0)));
        select(x >= edge, highest::<T>(), select(x <= F::from_int(0) - edge, lowest::<T>(), inside))
    } else {
        T::cast_from(x)
    }
}

/// [`convert`] of each element.
#[cube]
pub(crate) fn convert_all<F: Numeric, T: Numeric, M: Size>(x: Vector<F, M>) -> Vector<T, M> {
    let from = kind_of::<F>();
    let to = kind_of::<T>();
    if comptime![from == to] {
        Vector::cast_from(x)
    } else {
        let mut out = Vector::<T, M>::new(T::from_int(0));
        #[unroll]
        for i in 0..M::value() {
            out[i] = convert::<F, T>(x[i]);
        }
        out
    }
}

/// What the exponent biases of f32 and f16 differ by, in f32's exponent field.
const REBIAS: u32 = (127 - 15) << 23;

/// The steps of a subnormal f16 in 1.
const STEPS: f32 = (1 << 24) as f32;

#[cube]
fn from_half(bits: u32) -> f32 {
    let magnitude = bits & 0x7fff;
    let subnormal = recast::<f32, u32>(f32::cast_from(magnitude) * comptime![1.0 / STEPS]);
    let normal = (magnitude << 13) + select(magnitude >= 0x7c00, comptime![2 * REBIAS], REBIAS);
    recast::<u32, f32>(((bits & 0x8000) << 16) | select(magnitude < 0x400, subnormal, normal))
}

#[cube]
fn to_half(x: f32) -> u32 {
    let bits = recast::<f32, u32>(x);
    let magnitude = bits & 0x7fff_ffff;
    // f32's last place is f16's smallest step from 0.5 on, so the addition does the rounding.
    let subnormal = recast::<f32, u32>(x.abs() + 0.5) - comptime![0.5f32.to_bits()];
    let normal = min(round_off(magnitude - REBIAS, 13u32) >> 13, 0x7c00u32);
    let finite = select(magnitude < comptime![REBIAS + (1 << 23)], subnormal, normal);
    ((bits >> 16) & 0x8000) | select(is_nan::<f32>(x), 0x7e00u32, finite)
}

/// Adds what makes dropping the low `count` bits round to nearest, with ties to even.
#[cube]
fn round_off(bits: u32, #[comptime] count: u32) -> u32 {
    bits + comptime![(1u32 << (count - 1)) - 1] + ((bits >> count) & 1)
}
