//! The table of elementwise operations: each one's formula and gradients, in one row.

use sievegrad_cpu::{Real, Term};

use crate::autograd::{Gradient, Recorder};
use crate::tensor::Array;
use crate::tensor::shape::{self, Shape};
use crate::{DType, Result, Tensor};

/// What a back end does with an op's formula. It is compiled anew for each, so formulas inline.
pub(crate) trait Formula<N> {
    /// `cost` is how many times dearer `f` is than an addition. Where there is an `exact` twin, `f`
    /// gives NaN for the arguments that need it.
    fn apply<const K: usize>(
        self,
        cost: usize,
        f: impl Fn([N; K]) -> N + Copy + Sync,
        exact: Option<fn([N; K]) -> N>,
    );
}

/// A row reads `Variant(parameters) "name" cost [inputs] => formula, [each input's gradient];`.
///
/// In a formula the inputs are terms of type `N`. In a gradient they are tensors, `g` is the
/// output's gradient, and `g.output(&y)` is the output. Gradients left off the end are zero. A
/// formula may be followed by `, exactly` and its exact twin.
macro_rules! table {
    (|$g:ident, $y:ident| $($formula:ident for $Kind:ident {$(
        $Op:ident $(($($parameter:ident),*))? $name:literal $cost:literal $inputs:tt
            => $value:expr, $(exactly $exact:expr,)? [$($gradient:expr),*];
    )*})*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Elementwise {
            $($($Op $(($(table!(@f64 $parameter)),*))?,)*)*
        }

        #[allow(unused_variables)]
        impl Elementwise {
            pub fn name(self) -> &'static str {
                match self { $($(Self::$Op { .. } => $name,)*)* }
            }

            /// Whether it takes only floats, and so has a `real_formula` and no `exact_formula`.
            pub fn is_real(self) -> bool {
                match self { $($(Self::$Op { .. } => table!(@is_real $Kind),)*)* }
            }

            $(pub fn $formula<N: $Kind + Sync>(self, backend: impl Formula<N>) {
                match self {
                    $(Self::$Op $(($($parameter),*))? => {
                        $($(let $parameter = N::parameter($parameter);)*)?
                        backend.apply($cost, #[inline(always)] move |$inputs| $value, table!(@exact $inputs $($exact)?))
                    })*
                    _ => unreachable!("{} is in the table's other half", self.name()),
                }
            })*

            #[allow(unused_mut)]
            fn record(self, inputs: &[&Tensor], output: Array) -> Tensor {
                let (mut recorder, mut each_input) = (Recorder::new(output), inputs.iter());
                match self {$($(
                    Self::$Op $(($($parameter),*))? => {
                        // An input with no gradient has no edge, so no rule may hold its history.
                        let tracked = <[&str]>::len(&[$(stringify!($gradient)),*]);
                        let saved = |n: usize| if n < tracked { inputs[n].clone() } else { inputs[n].detach() };
                        $(
                            let input = each_input.next().expect("a row has no more gradients than inputs");
                            recorder = recorder.input(input, |output| {
                                // The closure keeps only those of these that it names.
                                let $inputs = std::array::from_fn(saved);
                                let ($y, shape, dtype) = (output.clone(), input.array.shape.clone(), input.dtype());
                                move |$g: &Gradient| Result::<Tensor>::and_then($gradient, |wide| wide.to_dtype(wide.dtype().promote(dtype))?.sum_to(&shape)?.to_dtype(dtype))
                            });
                        )*
                    }
                )*)*}
                recorder.finish()
            }
        }
    };
    (@exact $inputs:tt) => { None };
    (@exact $inputs:tt $exact:expr) => { Some(|$inputs| $exact) };
    (@f64 $parameter:ident) => { f64 };
    (@is_real Real) => { true };
    (@is_real Term) => { false };
}

use Elementwise::*;

#[inline(always)]
fn flag<N: Term>(holds: N::Test) -> N {
    N::choose(holds, N::ONE, N::ZERO)
}

#[inline(always)]
fn normal_density<N: Real>(x: N) -> N {
    (x * x * N::from_f64(-0.5)).exp() * N::from_f64(0.398_942_280_401_432_7)
}

/// The share of `maximum`'s gradient that goes to `a`. A tie halves it.
fn larger_share(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    a.gt(b)?.to_dtype(a.dtype())?.add(a.ge(b)?)?.mul(0.5)
}

table! { |g, y|
    exact_formula for Term {
        Add "add" 1 [a, b] => a.plus(b), [Ok(Tensor::clone(g)), Ok(Tensor::clone(g))];
        Sub "sub" 1 [a, b] => a.minus(b), [Ok(Tensor::clone(g)), g.neg()];
        Mul "mul" 1 [a, b] => a.times(b), [g.mul(&b), g.mul(&a)];
        Neg "neg" 1 [x] => x.times(N::from_f64(-1.0)), [g.neg()];
        Abs "abs" 1 [x] => x.magnitude(), [g.mul(Sign.of(&[&x])?)];
        Sign "sign" 1 [x] => flag::<N>(N::ZERO.below(x)).minus(flag(x.below(N::ZERO))), [];
        Relu "relu" 1 [x] => x.larger(N::ZERO), [WherePositive.of(&[g, &g.output(&y)])];
        WherePositive "relu" 1 [x, test] => N::choose(test.at_most(N::ZERO), N::ZERO, x),
            [WherePositive.of(&[g, &test])];
        Choose "where" 1 [a, b, test] => N::choose(test.equals(N::ZERO), b, a),
            [test.choose(&**g, 0), test.choose(0, &**g)];
        Larger "maximum" 1 [a, b] => a.larger(b), [g.mul(larger_share(&a, &b)?), g.mul(larger_share(&b, &a)?)];
        Smaller "minimum" 1 [a, b] => a.smaller(b), [g.mul(larger_share(&b, &a)?), g.mul(larger_share(&a, &b)?)];
        WholePower "pow" 16 [x, p] => x.whole_power(p), [];
        Equal "eq" 1 [a, b] => flag(a.equals(b)), [];
        NotEqual "ne" 1 [a, b] => flag(!a.equals(b)), [];
        Less "lt" 1 [a, b] => flag(a.below(b)), [];
        LessOrEqual "le" 1 [a, b] => flag(a.at_most(b)), [];
        Beyond "threshold" 1 [x, limit] => flag(!(x.at_most(limit) & N::ZERO.minus(limit).at_most(x))), [];
    }
    real_formula for Real {
        Div "div" 2 [a, b] => a / b, [g.div(&b), g.mul(g.output(&y))?.div(&b)?.neg()];
        AddProduct "add" 1 [a, b, c] => a + b * c, [Ok(Tensor::clone(g)), g.mul(&c), g.mul(&b)];
        Exp "exp" 6 [x] => x.exp(), [g.mul(g.output(&y))];
        Log "log" 8 [x] => x.ln(), [g.div(&x)];
        Sqrt "sqrt" 2 [x] => x.sqrt(), [g.div(g.output(&y).mul(2)?)];
        Expm1 "expm1" 12 [x] => x.exp_m1(), [g.mul(x.exp()?)];
        Log1p "log1p" 10 [x] => x.ln_1p(), [g.div(x.add(1)?)];
        // The guards make 0, not NaN, the slope of `x ** 0` and of `0 ** p`.
        Power "pow" 32 [x, p] => x.quick_power(p), exactly x.power(p),
            [g.mul(x.pow(p.sub(p.ne(0)?)?)?.mul(&p)?), g.mul(g.output(&y).mul(x.add(x.eq(0)?)?.log()?)?)];
        Sin "sin" 10 [x] => x.quick_sin_cos().0, exactly x.sin_cos().0, [g.mul(x.cos()?)];
        Cos "cos" 10 [x] => x.quick_sin_cos().1, exactly x.sin_cos().1, [g.mul(x.sin()?)?.neg()];
        Tanh "tanh" 8 [x] => x.tanh(), [g.mul(g.output(&y).pow(2)?.rsub(1)?)];
        Sigmoid "sigmoid" 8 [x] => N::ONE / (N::ONE + (-x).exp()),
            [g.mul(g.output(&y).mul(g.output(&y).rsub(1)?)?)];
        Leak(slope) "leaky_relu" 1 [x, test] => N::choose(N::ZERO.below(test), x, x * slope),
            [Leak(slope).of(&[g, &test])];
        Elu(alpha) "elu" 8 [x] => N::choose(N::ZERO.below(x), x, alpha * x.smaller(N::ZERO).exp_m1()),
            [EluSlope(alpha).of(&[g, &x])];
        EluSlope(alpha) "elu" 6 [a, x] => N::choose(N::ZERO.below(x), a, a * alpha * x.exp()),
            [EluSlope(alpha).of(&[g, &x]), x.gt(0)?.choose(0, g.mul(g.output(&y))?)];
        Gelu "gelu" 16 [x] => x * x.normal_cdf(), [GeluSlope.of(&[g, &x])];
        GeluSlope "gelu" 24 [a, x] => a * (x.normal_cdf() + x * normal_density(x)),
            [GeluSlope.of(&[g, &x]), g.mul(&a)?.mul(NormalDensity.of(&[&x])?)?.mul(x.pow(2)?.rsub(2)?)];
        NormalDensity "gelu" 6 [x] => normal_density(x), [g.mul(g.output(&y))?.mul(&x)?.neg()];

        // The steps of the optimizers, which are the same on every back end this way.
        Blend(p, q) "blend" 1 [a, b] => p * a + q * b, [g.mul(p), g.mul(q)];
        BlendSquare(p, q) "blend" 1 [a, b] => p * a + q * b * b, [g.mul(p), g.mul(&b)?.mul(2.0 * q)];
        OverRoot(eps) "adam" 3 [a, b] => a / (b.sqrt() + eps),
            [OverRoot(eps).of(&[g, &b]), OverRoot(eps).of(&[&g.mul(g.output(&y))?, &b])?.div(b.sqrt()?.mul(-2)?)];
    }
}

impl Elementwise {
    /// This op of `inputs`, in the dtype of the first, or as floats if it needs them.
    pub fn of(self, inputs: &[&Tensor]) -> Result<Tensor> {
        let dtype = inputs[0].dtype();
        self.giving(if self.is_real() { dtype.to_float() } else { dtype }, inputs)
    }

    /// This op of `inputs`, which may have any dtypes, rounded once to `dtype`.
    pub fn giving(self, dtype: DType, inputs: &[&Tensor]) -> Result<Tensor> {
        let first = &inputs[0].array;
        let (mut backend, mut shape) = (first.backend()?, Shape::from_slice(&first.shape));
        for other in &inputs[1..] {
            backend = first.backend_with(self.name(), &other.array)?;
            shape = shape::broadcast(self.name(), &shape, other.shape())?;
        }
        let arrays: smallvec::SmallVec<[&Array; 3]> =
            inputs.iter().map(|input| &input.array).collect();
        let memory = backend.map(self, &arrays, &shape, dtype)?;
        Ok(self.record(inputs, Array::new(memory, &shape, dtype, first.device())))
    }

    /// The type that a back end reads `inputs` as.
    pub fn computed_in(self, inputs: &[&Array]) -> DType {
        let common = inputs.iter().fold(DType::Bool, |common, input| common.promote(input.dtype));
        if self.is_real() { common.to_float().wide() } else { common.wide() }
    }
}
