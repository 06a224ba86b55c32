//! The public elementwise methods, and PyTorch's rules for mixing dtypes.

use super::Elementwise::{self, *};
use crate::error::ensure;
use crate::{DType, Device, Result, Tensor};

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

/// The [`standing`](Operand::standing) of a result that mixes two.
fn mixed(ours: (u8, DType), theirs: (u8, DType)) -> (u8, DType) {
    let ((rank, strong), (other_rank, weak)) = (ours.max(theirs), ours.min(theirs));
    (rank, if rank == other_rank { strong.promote(weak) } else { strong.promote_weakly(weak) })
}

impl Operand {
    /// Its dtype, and how much that counts: a tensor's with axes more than one's without, and
    /// that more than a number's.
    fn standing(&self) -> (u8, DType) {
        match self {
            Operand::Tensor(tensor) => (1 + u8::from(tensor.ndim() > 0), tensor.dtype()),
            Operand::Bool(_) => (0, DType::Bool),
            Operand::Int(_) => (0, DType::I64),
            Operand::Float(_) => (0, DType::F32),
        }
    }

    /// The dtype of a result that mixes the two.
    fn common_dtype(&self, other: &Operand) -> DType {
        mixed(self.standing(), other.standing()).1
    }

    /// This as a tensor of `dtype`. A number goes to `device`.
    fn into_tensor(self, op: Elementwise, dtype: DType, device: Device) -> Result<Tensor> {
        let number = match self {
            Operand::Tensor(tensor) => return tensor.to_dtype(dtype),
            Operand::Bool(value) => Tensor::scalar(value)?,
            Operand::Float(value) => Tensor::scalar(value)?,
            Operand::Int(value) => {
                let fits = dtype != DType::I32 || i32::try_from(value).is_ok();
                ensure!(fits, Invalid, "{}: {value} does not fit in {dtype}", op.name());
                Tensor::scalar(value)?
            }
        };
        number.to_dtype(dtype)?.to(device)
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
    /// The larger of each pair, or NaN if either is. A tie shares the gradient evenly.
    maximum: Larger, swapped false, compares false;
    /// The smaller of each pair, as [`maximum`](Self::maximum).
    minimum: Smaller, swapped false, compares false;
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
    /// `e^x - 1`, which is accurate near 0.
    expm1: Expm1;
    /// `log(1 + x)`, which is accurate near 0.
    log1p: Log1p;
    /// The sine.
    sin: Sin;
    /// The cosine.
    cos: Cos;
    /// -1, 0 or 1. It has no gradient.
    sign: Sign;
    /// `x` times the chance that a standard normal variable is below it.
    gelu: Gelu;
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
        let ours = Operand::from(self);
        let common = ours.common_dtype(&other);
        let dtype = if op.is_real() { common.to_float() } else { common };
        ensure!(
            !matches!((op, dtype), (Sub, DType::Bool)),
            DType,
            "sub: bools cannot be subtracted; use ne"
        );
        // A lone factor such as 1e-8 or 1e5 must not be rounded to f16 before it is used.
        let prepare = |side: Operand| match side.standing() {
            (0 | 1, own) if own != dtype && dtype.is_float() && !compares => {
                side.into_tensor(op, dtype.wide(), self.device())
            }
            _ => side.into_tensor(op, dtype, self.device()),
        };
        let (ours, theirs) = (prepare(ours)?, prepare(other)?);
        let inputs = if swapped { [&theirs, &ours] } else { [&ours, &theirs] };
        op.giving(if compares { DType::Bool } else { dtype }, &inputs)
    }

    /// NumPy's `where`: `chosen` where this tensor is true or nonzero, and `otherwise` elsewhere.
    /// What is not chosen has a gradient of 0.
    #[doc(alias = "where")]
    pub fn choose(
        &self,
        chosen: impl Into<Operand>,
        otherwise: impl Into<Operand>,
    ) -> Result<Tensor> {
        let (chosen, otherwise) = (chosen.into(), otherwise.into());
        let dtype = chosen.common_dtype(&otherwise);
        let [a, b] = [chosen, otherwise].map(|side| side.into_tensor(Choose, dtype, self.device()));
        Choose.of(&[&a?, &b?, &self.to_dtype(DType::Bool)?])
    }

    /// `x` where it is positive, and `alpha * (e^x - 1)` elsewhere.
    pub fn elu(&self, alpha: f64) -> Result<Tensor> {
        Elu(alpha).of(&[self])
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

    /// `self ** exponent`. Integer powers of integers are exact.
    pub fn pow(&self, exponent: impl Into<Operand>) -> Result<Tensor> {
        let exponent = exponent.into();
        let dtype = Operand::from(self).common_dtype(&exponent).promote_weakly(DType::I64);
        let number = match exponent {
            Operand::Int(whole) => whole as f64,
            Operand::Float(real) => real,
            _ => f64::NAN,
        };
        match number {
            0.5 => self.sqrt(),
            -1.0 if dtype.is_float() => self.rdiv(1),
            0.0 | 1.0 | 2.0 => self.to_dtype(dtype)?.whole_power(number as u64),
            3.0 | 4.0 => self.to_dtype(dtype.wide())?.whole_power(number as u64)?.to_dtype(dtype),
            _ => self.general_power(exponent, false),
        }
    }

    /// `base ** self`
    pub fn rpow(&self, base: impl Into<Operand>) -> Result<Tensor> {
        self.general_power(base.into(), true)
    }

    fn general_power(&self, other: Operand, swapped: bool) -> Result<Tensor> {
        let dtype = Operand::from(self).common_dtype(&other);
        if dtype.is_float() {
            return self.binary(Power, other, swapped, false);
        }
        let exponent = if swapped { self.into() } else { other.clone() };
        let negative = exponent.into_tensor(Power, DType::I64, self.device())?.lt(0)?;
        ensure!(
            !negative.sum(None)?.item::<bool>()?,
            Invalid,
            "pow: {dtype} has no negative powers"
        );
        self.binary(WholePower, other, swapped, false)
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

/// The sum of all `terms`, broadcast together. Half-precision ones add up in f32.
pub fn add_n(terms: &[Tensor]) -> Result<Tensor> {
    ensure!(!terms.is_empty(), Invalid, "add_n: there are no terms");
    let standings = terms.iter().map(|term| Operand::from(term).standing());
    let (_, dtype) = standings.fold((0, DType::Bool), mixed);
    let working = if dtype.is_float() { dtype.wide() } else { dtype };
    let first = terms[0].alias().to_dtype(working)?;
    terms[1..]
        .iter()
        .try_fold(first, |sum, term| Add.giving(working, &[&sum, term]))?
        .to_dtype(dtype)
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
