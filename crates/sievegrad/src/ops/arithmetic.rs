//! The public elementwise methods, and PyTorch's rules for mixing dtypes.

use super::Elementwise::{self, *};
use crate::error::ensure;
use crate::{DType, Result, Tensor};

/// The other side of an elementwise op: a tensor, or a number that adapts to the first's dtype.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub enum Operand {
    Tensor(Tensor),
    Bool(bool),
    Int(i64),
    Float(f64),
}

macro_rules! operands {
    ($($T:ty => $Variant:ident),*) => {$(
        impl From<$T> for Operand {
            fn from(value: $T) -> Self {
                Operand::$Variant(value.into())
            }
        }
    )*};
}
operands!(Tensor => Tensor, bool => Bool, i32 => Int, i64 => Int, f32 => Float, f64 => Float);

impl From<&Tensor> for Operand {
    fn from(tensor: &Tensor) -> Self {
        Operand::Tensor(tensor.clone())
    }
}

impl Operand {
    /// Both sides of `op` as tensors of their common dtype.
    fn meet(self, op: Elementwise, first: &Tensor) -> Result<[Tensor; 2]> {
        let ours = if op.is_real() && !matches!(self, Operand::Tensor(_)) {
            first.dtype().to_float()
        } else {
            first.dtype()
        };
        let (dtype, number) = match self {
            Operand::Tensor(other) => {
                let dtype = match (first.ndim(), other.ndim()) {
                    (1.., 0) => ours.promote_weakly(other.dtype()),
                    (0, 1..) => other.dtype().promote_weakly(ours),
                    _ => ours.promote(other.dtype()),
                };
                return Ok([first.to_dtype(dtype)?, other.to_dtype(dtype)?]);
            }
            Operand::Bool(value) => (ours, Tensor::scalar(value)?),
            Operand::Float(value) => (ours.to_float(), Tensor::scalar(value)?),
            Operand::Int(value) => {
                let fits = ours != DType::I32 || i32::try_from(value).is_ok();
                ensure!(fits, Invalid, "{}: {value} does not fit in {ours}", op.name());
                (ours.promote_weakly(DType::I64), Tensor::scalar(value)?)
            }
        };
        Ok([first.to_dtype(dtype)?, number.to_dtype(dtype)?.to(first.device())?])
    }
}

/// Binary methods. `swapped` ones put the argument first, and `compares` ones give bools.
macro_rules! binary {
    ($($(#[$doc:meta])* $method:ident: $Op:ident, swapped $swapped:literal, compares $compares:literal;)*) => {
        #[allow(clippy::should_implement_trait)]
        impl Tensor {$(
            $(#[$doc])*
            pub fn $method(&self, other: impl Into<Operand>) -> Result<Tensor> {
                self.binary($Op, other.into(), $swapped, $compares)
            }
        )*}
    };
}

binary! {
    /// `self + other`, broadcast as in NumPy.
    add: Add, swapped false, compares false;
    /// `self - other`
    sub: Sub, swapped false, compares false;
    /// `other - self`
    rsub: Sub, swapped true, compares false;
    /// `self * other`
    mul: Mul, swapped false, compares false;
    /// `self / other`, which is a float even for integers.
    div: Div, swapped false, compares false;
    /// `other / self`
    rdiv: Div, swapped true, compares false;
    /// Where `self == other`.
    eq: Equal, swapped false, compares true;
    /// Where `self != other`.
    ne: NotEqual, swapped false, compares true;
    /// Where `self < other`.
    lt: Less, swapped false, compares true;
    /// Where `self <= other`.
    le: LessOrEqual, swapped false, compares true;
    /// Where `self > other`.
    gt: Less, swapped true, compares true;
    /// Where `self >= other`.
    ge: LessOrEqual, swapped true, compares true;
}

macro_rules! unary {
    ($($(#[$doc:meta])* $method:ident: $Op:ident;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            pub fn $method(&self) -> Result<Tensor> {
                $Op.of(&[self])
            }
        )*}
    };
}

unary! {
    /// The absolute value. Its gradient at 0 is 0.
    abs: Abs;
    /// `max(x, 0)`. Its gradient at 0 is 0.
    relu: Relu;
    /// `e^x`
    exp: Exp;
    /// The natural logarithm.
    log: Log;
    /// The square root.
    sqrt: Sqrt;
    /// The hyperbolic tangent.
    tanh: Tanh;
    /// `1 / (1 + e^-x)`
    sigmoid: Sigmoid;
}

impl Tensor {
    fn binary(
        &self,
        op: Elementwise,
        other: Operand,
        swapped: bool,
        compares: bool,
    ) -> Result<Tensor> {
        let [ours, theirs] = other.meet(op, self)?;
        let subtracts_bools = matches!(op, Sub) && ours.dtype() == DType::Bool;
        ensure!(!subtracts_bools, DType, "sub: bools cannot be subtracted; use ne");
        let result = op.of(&if swapped { [&theirs, &ours] } else { [&ours, &theirs] })?;
        if compares { result.to_dtype(DType::Bool) } else { Ok(result) }
    }

    /// `-self`
    pub fn neg(&self) -> Result<Tensor> {
        ensure!(self.dtype() != DType::Bool, DType, "neg: bools cannot be negated; use eq(false)");
        Neg.of(&[self])
    }

    /// `x` where it is positive, and `slope * x` elsewhere.
    pub fn leaky_relu(&self, slope: f64) -> Result<Tensor> {
        Leak(slope).of(&[self, self])
    }

    /// Each element to the power of a number. Integer powers of integers are exact.
    pub fn pow(&self, exponent: impl Into<Operand>) -> Result<Tensor> {
        match exponent.into() {
            Operand::Int(whole) if !self.dtype().is_float() => {
                ensure!(whole >= 0, Invalid, "pow: {} has no negative powers", self.dtype());
                self.to_dtype(self.dtype().promote_weakly(DType::I64))?.whole_power(whole as u64)
            }
            Operand::Int(whole) => self.real_power(whole as f64),
            Operand::Float(real) => self.to_dtype(self.dtype().to_float())?.real_power(real),
            _ => Err(crate::Error::DType("pow: the exponent must be an int or a float".into())),
        }
    }

    fn real_power(&self, exponent: f64) -> Result<Tensor> {
        match exponent {
            0.5 => self.sqrt(),
            0.0 | 1.0 | 2.0 | 3.0 | 4.0 => self.whole_power(exponent as u64),
            -1.0 => self.rdiv(1),
            _ => Power(exponent).of(&[self]),
        }
    }

    fn whole_power(&self, exponent: u64) -> Result<Tensor> {
        match exponent {
            0 => {
                let ones = crate::autograd::Recorder::new(self.full_like(1.0)?.array);
                Ok(ones.input(self, super::rule!(|g| g.full_like(0.0))).finish())
            }
            1 => Ok(self.alias()),
            _ => {
                let half = self.whole_power(exponent / 2)?;
                let square = half.mul(&half)?;
                if exponent.is_multiple_of(2) { Ok(square) } else { square.mul(self) }
            }
        }
    }
}

/// `&a + &b` and the like, which give a `Result` as the methods do.
macro_rules! operators {
    ($($Trait:ident $method:ident),*) => {$(
        impl<O: Into<Operand>> std::ops::$Trait<O> for &Tensor {
            type Output = Result<Tensor>;

            fn $method(self, other: O) -> Result<Tensor> {
                Tensor::$method(self, other)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);
