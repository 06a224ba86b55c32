//! Running the table's formulas on symbols, to get the steps of a kernel.

use std::cell::RefCell;
use std::ops;

use sievegrad_cpu::{Real, Term};
use sievegrad_gpu::Operation::{self, *};
use sievegrad_gpu::{self as kernels, Value};

use crate::DType;
use crate::ops::{Elementwise, Formula};

#[derive(Default)]
struct Tape {
    steps: Vec<(Operation, [Value; 3])>,
    parameters: Vec<f64>,
}

thread_local!(static TAPE: RefCell<Tape> = RefCell::default());

/// The steps of `op` in `dtype`, and its parameters.
pub(super) fn traced(op: Elementwise, dtype: DType) -> (kernels::Formula, Vec<f64>) {
    let mut result = Value::Input(0);
    match (op.is_real(), dtype) {
        (false, _) => op.exact_formula::<Symbol<false>>(&mut result),
        (true, DType::F64) => op.real_formula::<Symbol<true>>(&mut result),
        (true, _) => op.real_formula::<Symbol<false>>(&mut result),
    }
    let Tape { steps, parameters } = TAPE.take();
    (kernels::Formula { steps, result }, parameters)
}

impl<const IS_DOUBLE: bool> Formula<Symbol<IS_DOUBLE>> for &mut Value {
    fn apply<const K: usize>(
        self,
        _cost: usize,
        f: impl Fn([Symbol<IS_DOUBLE>; K]) -> Symbol<IS_DOUBLE>,
        _exact: Option<fn([Symbol<IS_DOUBLE>; K]) -> Symbol<IS_DOUBLE>>,
    ) {
        *self = f(std::array::from_fn(|input| Symbol(Value::Input(input as u8)))).0;
    }
}

/// A number or a test's outcome. Its quick functions are exact.
#[derive(Clone, Copy)]
struct Symbol<const IS_DOUBLE: bool>(Value);

impl<const IS_DOUBLE: bool> Symbol<IS_DOUBLE> {
    fn step<const N: usize>(operation: Operation, operands: [Self; N]) -> Self {
        TAPE.with_borrow_mut(|tape| {
            tape.steps.push((operation, std::array::from_fn(|n| operands[n.min(N - 1)].0)));
            Self(Value::Step(tape.steps.len() as u16 - 1))
        })
    }
}

/// Methods that are each one step.
macro_rules! steps {
    ($($method:ident($($other:ident)?): $operation:ident),*) => {$(
        fn $method(self $(, $other: Self)?) -> Self {
            Self::step($operation, [self $(, $other)?])
        }
    )*};
}

macro_rules! operators {
    ($($Trait:ident $method:ident($($other:ident)?): $operation:ident),*) => {$(
        impl<const IS_DOUBLE: bool> ops::$Trait for Symbol<IS_DOUBLE> {
            type Output = Self;
            steps!($method($($other)?): $operation);
        }
    )*};
}
operators!(
    Add add(other): Add, Sub sub(other): Sub, Mul mul(other): Mul, Div div(other): Div,
    BitAnd bitand(other): And, BitOr bitor(other): Or, Not not(): Not
);

impl<const IS_DOUBLE: bool> ops::Neg for Symbol<IS_DOUBLE> {
    type Output = Self;

    fn neg(self) -> Self {
        self.times(Self::from_f64(-1.0))
    }
}

impl<const IS_DOUBLE: bool> Term for Symbol<IS_DOUBLE> {
    type Test = Self;
    const ZERO: Self = Self(Value::Constant(0f64.to_bits()));
    const ONE: Self = Self(Value::Constant(1f64.to_bits()));

    steps!(
        plus(other): Add, minus(other): Sub, times(other): Mul, magnitude(): Abs,
        whole_power(other): WholePower, below(other): Less, at_most(other): AtMost,
        equals(other): Equal, is_nan(): IsNan
    );

    fn from_f64(value: f64) -> Self {
        Self(Value::Constant(value.to_bits()))
    }

    fn parameter(value: f64) -> Self {
        TAPE.with_borrow_mut(|tape| {
            tape.parameters.push(value);
            Self(Value::Parameter(tape.parameters.len() as u8 - 1))
        })
    }

    fn choose(test: Self, then: Self, otherwise: Self) -> Self {
        Self::step(Choose, [test, then, otherwise])
    }
}

/// Whole exponents up to this multiply out, which is exact where the result can be.
const LARGEST_WHOLE_POWER: f64 = 32.0;

impl<const IS_DOUBLE: bool> Real for Symbol<IS_DOUBLE> {
    const IS_DOUBLE: bool = IS_DOUBLE;

    steps!(sqrt(): Sqrt, rounded(): Round);

    fn two_to_the(whole: Self) -> Self {
        Self::step(TwoToThe, [whole])
    }

    fn split(self) -> (Self, Self) {
        (Self::step(Mantissa, [self]), Self::step(Exponent, [self]))
    }

    fn quarter_turns(self) -> (Self, Self) {
        (Self::step(Quadrant, [self]), Self::step(Remainder, [self]))
    }

    fn sin_cos(self) -> (Self, Self) {
        self.quick_sin_cos()
    }

    fn quick_power(self, exponent: Self) -> Self {
        self.power(exponent)
    }

    /// With C's special cases.
    fn power(self, exponent: Self) -> Self {
        let (zero, one, choose) = (Self::ZERO, Self::ONE, Self::choose);
        let (size, half) = (self.magnitude(), exponent * Self::from_f64(0.5));
        let is_whole = exponent.rounded().equals(exponent);
        let is_small = is_whole & exponent.magnitude().at_most(Self::from_f64(LARGEST_WHOLE_POWER));
        let base = choose(exponent.below(zero), one / size, size);
        let multiplied = base.whole_power(choose(is_small, exponent.magnitude(), zero));
        let magnitude = choose(
            size.equals(one),
            one,
            choose(is_small, multiplied, (exponent * size.ln()).exp()),
        );
        let is_negative = self.below(zero) | (one / self).below(zero);
        let signed =
            choose(is_negative & is_whole & !half.rounded().equals(half), -magnitude, magnitude);
        let is_complex = self.below(zero) & size.below(Self::from_f64(f64::INFINITY)) & !is_whole;
        choose(is_complex, self.sqrt(), signed)
    }
}
