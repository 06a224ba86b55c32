//! Elementwise formulas as lists of steps. The caller traces them from the CPU's own, so that no
//! operation is defined twice.

use std::f64::consts::FRAC_PI_2;

use cubecl::ir::{ConstantValue, ManagedVariable, Variable};
use cubecl::prelude::*;

use crate::Kind;
use crate::element::{Wide, highest, is_nan, kind_of, lowest, recast};

/// A number, or the outcome of a test.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Value {
    /// An element of this input.
    Input(u8),
    /// One of the two numbers that can change without a new kernel.
    Parameter(u8),
    /// The bits of an f64 that is not NaN.
    Constant(u64),
    /// The result of this step.
    Step(u16),
}

/// What a step does with the first one, two or three of its values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Operation {
    Add,
    Sub,
    Mul,
    Div,
    Abs,
    Sqrt,
    /// To the nearest whole number.
    Round,
    /// 2 to the power of a whole number in the normal range.
    TwoToThe,
    /// The `m` in [1, 2), and the `e`, of a positive normal `m * 2^e`.
    Mantissa,
    Exponent,
    /// The `q` from -2 to 1, and the `r` within an eighth of a turn, of an angle `q * π/2 + r`.
    Quadrant,
    Remainder,
    /// By repeated squaring, with an exponent that is whole and not negative.
    WholePower,
    Less,
    AtMost,
    Equal,
    IsNan,
    And,
    Or,
    Not,
    /// The second value where the first holds, and else the third.
    Choose,
}

/// Steps that each use only earlier ones, and what they give.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Formula {
    pub steps: Vec<(Operation, [Value; 3])>,
    pub result: Value,
}

impl Formula {
    pub(crate) fn just(result: Value) -> Self {
        Self { steps: Vec::new(), result }
    }

    /// Writes the steps into a kernel.
    pub(super) fn expand(
        &self,
        scope: &mut Scope,
        inputs: &[NativeExpand<Wide>],
        parameters: &[NativeExpand<Wide>],
    ) -> NativeExpand<Wide> {
        let variable = |scope: &mut Scope, steps: &[ManagedVariable], value| match value {
            Value::Input(n) => inputs[n as usize].clone().into(),
            Value::Parameter(n) => parameters[n as usize].clone().into(),
            Value::Constant(bits) => constant(scope, f64::from_bits(bits)).into(),
            Value::Step(n) => steps[n as usize].clone(),
        };
        let mut steps = Vec::new();
        for &(operation, values) in &self.steps {
            let operands = values.map(|value| variable(scope, &steps, value));
            steps.push(apply(scope, operation, operands));
        }
        variable(scope, &steps, self.result).into()
    }
}

fn constant(scope: &mut Scope, value: f64) -> NativeExpand<Wide> {
    match value {
        f64::INFINITY => highest::expand::<Wide>(scope),
        f64::NEG_INFINITY => lowest::expand::<Wide>(scope),
        _ => {
            let number = Variable::constant(ConstantValue::Float(value), Wide::as_type(scope));
            // As a variable, because CubeCL folds constants by the algebra of real numbers.
            variable::expand(scope, ManagedVariable::Plain(number).into())
        }
    }
}

fn apply(
    scope: &mut Scope,
    operation: Operation,
    [a, b, c]: [ManagedVariable; 3],
) -> ManagedVariable {
    use Operation::*;
    match operation {
        Less | AtMost | Equal | IsNan => test::expand(scope, a.into(), b.into(), operation).into(),
        And | Or | Not => logic::expand(scope, a.into(), b.into(), operation).into(),
        Choose => select::expand::<Wide>(scope, a.into(), b.into(), c.into()).into(),
        Remainder => {
            let unit = constant(scope, FRAC_PI_2 / 2f64.powi(64));
            remainder::expand(scope, a.into(), unit).into()
        }
        _ => arithmetic::expand(scope, a.into(), b.into(), operation).into(),
    }
}

#[cube]
fn variable(number: Wide) -> Wide {
    #[allow(unused_mut)]
    let mut copy = number;
    copy
}

#[cube]
fn test(a: Wide, b: Wide, #[comptime] operation: Operation) -> bool {
    match operation {
        Operation::Less => a < b,
        Operation::AtMost => a <= b,
        Operation::Equal => a == b,
        _ => is_nan::<Wide>(a),
    }
}

#[cube]
fn logic(a: bool, b: bool, #[comptime] operation: Operation) -> bool {
    match operation {
        Operation::And => a && b,
        Operation::Or => a || b,
        _ => !a,
    }
}

#[cube]
fn arithmetic(a: Wide, b: Wide, #[comptime] operation: Operation) -> Wide {
    let kind = kind_of::<Wide>();
    let (digits, bias) = (comptime![fraction_bits(kind)], comptime![exponent_bias(kind)]);
    match operation {
        Operation::Add => a + b,
        Operation::Sub => a - b,
        Operation::Mul => a * b,
        Operation::Div => a / b,
        Operation::Abs => a.abs(),
        Operation::Sqrt => a.sqrt(),
        Operation::Round => a.round(),
        Operation::TwoToThe => from_bits(u64::cast_from(i32::cast_from(a) + bias) << digits),
        Operation::Mantissa => from_bits(with_exponent_field(a, bias)),
        Operation::Exponent => Wide::cast_from(exponent_field(a) - bias),
        Operation::Quadrant => {
            Wide::cast_from(i64::cast_from(turns(a) + comptime![1u64 << 61]) >> 62)
        }
        _ => whole_power(a, u64::cast_from(b)),
    }
}

fn fraction_bits(kind: Kind) -> u64 {
    u64::from(if kind == Kind::F64 { f64::MANTISSA_DIGITS } else { f32::MANTISSA_DIGITS }) - 1
}

fn exponent_bias(kind: Kind) -> i32 {
    (if kind == Kind::F64 { f64::MAX_EXP } else { f32::MAX_EXP }) - 1
}

#[cube]
fn to_bits(x: Wide) -> u64 {
    let kind = kind_of::<Wide>();
    if comptime![kind.bytes() == 8] {
        recast::<Wide, u64>(x)
    } else {
        u64::cast_from(recast::<Wide, u32>(x))
    }
}

#[cube]
fn exponent_field(positive: Wide) -> i32 {
    let kind = kind_of::<Wide>();
    i32::cast_from(to_bits(positive) >> comptime![fraction_bits(kind)])
}

/// By subtraction, because Mesa's software driver crashes on 64-bit masks with subgroups of 16.
#[cube]
fn with_exponent_field(positive: Wide, field: i32) -> u64 {
    let kind = kind_of::<Wide>();
    let excess = i64::cast_from(exponent_field(positive) - field);
    to_bits(positive) - (u64::cast_from(excess) << comptime![fraction_bits(kind)])
}

#[cube]
fn from_bits(bits: u64) -> Wide {
    let kind = kind_of::<Wide>();
    if comptime![kind.bytes() == 8] {
        recast::<u64, Wide>(bits)
    } else {
        recast::<u32, Wide>(u32::cast_from(bits))
    }
}

/// A float of `kind` as two of a launch's sizes.
pub(super) fn words(number: f64, kind: Kind) -> [usize; 2] {
    halves(if kind == Kind::F64 { number.to_bits() } else { (number as f32).to_bits().into() })
}

pub(super) fn halves(bits: u64) -> [usize; 2] {
    [bits as u32 as usize, (bits >> 32) as usize]
}

#[cube]
pub(super) fn from_words(low: usize, high: usize) -> Wide {
    from_bits((u64::cast_from(high) << 32) | u64::cast_from(low))
}

#[cube]
fn whole_power(base: Wide, exponent: u64) -> Wide {
    let (mut power, mut square, mut left) = (Wide::from_int(1), base, exponent);
    while left > 0 {
        power = select((left & 1) == 1, power * square, power);
        square *= square;
        left >>= 1u64;
    }
    power
}

/// The bits of 1 / 2π, from 64 places before the point.
#[rustfmt::skip]
const TURNS_PER_RADIAN: [u32; 37] = [
    0, 0, 0x28be_60db, 0x9391_054a, 0x7f09_d5f4, 0x7d4d_3770, 0x36d8_a566, 0x4f10_e410, 0x7f94_58ea,
    0xf7ae_f158, 0x6dc9_1b8e, 0x9093_74b8, 0x0192_4bba, 0x8274_6487, 0x3f87_7ac7, 0x2c4a_69cf,
    0xba20_8d7d, 0x4bae_d121, 0x3a67_1c09, 0xad17_df90, 0x4e64_758e, 0x60d4_ce7d, 0x2721_17e2,
    0xef7e_4a0e, 0xc7fe_25ff, 0xf781_6603, 0xfbcb_c462, 0xd682_9b47, 0xdb4d_9fb3, 0xc9f2_c26d,
    0xd3d1_8fd9, 0xa797_fa8b, 0x5d49_eeb1, 0xfaf9_7c5e, 0xcf41_ce7d, 0xe294_a4ba, 0x9afe_d7ec,
];

/// Angles below this are their own remainder.
const SMALL_ANGLE: f32 = 0.75;

/// An angle's part of a whole turn, in 64 bits, or 0 for a small angle. It is Payne and Hanek's
/// reduction, in integers because some devices have no f64.
#[cube]
fn turns(angle: Wide) -> u64 {
    let kind = kind_of::<Wide>();
    let (digits, bias) = (comptime![fraction_bits(kind)], comptime![exponent_bias(kind)]);
    let mantissa = with_exponent_field(angle.abs(), 1i32);
    let first = exponent_field(angle.abs()) - comptime![bias + digits as i32 - 64];
    let first = usize::cast_from(max(first, 0i32));

    // By selection: CubeCL's SPIR-V compiler panics on a constant array, and a local one is slow.
    let mut words = Array::<u32>::new(5usize);
    #[unroll]
    for k in 0..5usize {
        words[k] = 0u32;
        #[unroll]
        for at in 0..comptime![(bias as usize + 65 - digits as usize) / 32 + 1] {
            words[k] = select(first / 32 == at, comptime![TURNS_PER_RADIAN[at + k]], words[k]);
        }
    }
    let (mut window, shift) = (Array::<u64>::new(4usize), (first % 32) as u32);
    #[unroll]
    for k in 0..4usize {
        window[k] = u64::cast_from((words[k] << shift) | (words[k + 1] >> 1 >> (31 - shift)));
    }
    let (high, low) = (mantissa >> 27, u64::cast_from(u32::cast_from(mantissa) & 0x7ff_ffff));
    let carried =
        ((high * window[2]) >> 5) + ((low * window[2]) >> 32) + ((high * window[3]) >> 37);
    let part = ((mantissa * window[0]) << 32) + mantissa * window[1] + carried;
    let signed = select(angle < Wide::from_int(0), !part + 1, part);
    select(angle.abs() < Wide::cast_from(SMALL_ANGLE), 0u64, signed)
}

/// `unit` is the radians in the last place of a 64-bit quarter turn.
#[cube]
fn remainder(angle: Wide, unit: Wide) -> Wide {
    let rest = Wide::cast_from(i64::cast_from(turns(angle) << 2)) * unit;
    let large = select(angle.abs() < highest::<Wide>(), rest, highest::<Wide>() - angle.abs());
    select(angle.abs() < Wide::cast_from(SMALL_ANGLE), angle, large)
}
