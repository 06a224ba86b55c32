//! The table of elementwise operations: each one's formula and gradients, in one row.

use sievegrad_cpu::{Number, Real};

use crate::autograd::{Gradient, Recorder};
use crate::tensor::Array;
use crate::tensor::shape::{self, Shape};
use crate::{Result, Tensor};

/// What a back end does with an op's formula. It is compiled anew for each, so formulas inline.
pub(crate) trait Formula<N> {
    /// `cost` is how many times dearer `f` is than an addition.
    fn apply<const INPUTS: usize>(self, cost: usize, f: impl Fn([N; INPUTS]) -> N + Copy + Sync);
}

/// A row reads `Variant(parameters) "name" cost [inputs] => formula, [each input's gradient];`.
///
/// In a formula the inputs are numbers of type `N`. In a gradient they are tensors, `g` is the
/// output's gradient, and `g.output(&y)` is the output. Gradients left off the end are zero.
macro_rules! table {
    (|$g:ident, $y:ident| $($formula:ident for $Kind:ident {$(
        $Op:ident $(($($parameter:ident),*))? $name:literal $cost:literal $inputs:tt
            => $value:expr, [$($gradient:expr),*];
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

            $(pub fn $formula<N: $Kind>(self, backend: impl Formula<N>) {
                match self {
                    $(Self::$Op $(($($parameter),*))? => {
                        $($(let $parameter = N::from_f64($parameter);)*)?
                        backend.apply($cost, #[inline(always)] move |$inputs| $value)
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
                                let ($y, shape) = (output.clone(), input.array.shape.clone());
                                move |$g: &Gradient| Result::<Tensor>::and_then($gradient, |wide| wide.sum_to(&shape))
                            });
                        )*
                    }
                )*)*}
                recorder.finish()
            }
        }
    };
    (@f64 $parameter:ident) => { f64 };
    (@is_real Real) => { true };
    (@is_real Number) => { false };
}

use Elementwise::*;

#[inline(always)]
fn flag<N: Number>(holds: bool) -> N {
    if holds { N::ONE } else { N::ZERO }
}

table! { |g, y|
    exact_formula for Number {
        Add "add" 1 [a, b] => a.plus(b), [Ok(Tensor::clone(g)), Ok(Tensor::clone(g))];
        Sub "sub" 1 [a, b] => a.minus(b), [Ok(Tensor::clone(g)), g.neg()];
        Mul "mul" 1 [a, b] => a.times(b), [g.mul(&b), g.mul(&a)];
        Neg "neg" 1 [x] => x.times(N::from_i64(-1)), [g.neg()];
        Abs "abs" 1 [x] => x.magnitude(), [g.mul(Sign.of(&[&x])?)];
        Sign "sign" 1 [x] => flag::<N>(x > N::ZERO).minus(flag(x < N::ZERO)), [];
        Relu "relu" 1 [x] => x.larger(N::ZERO), [WherePositive.of(&[g, &g.output(&y)])];
        WherePositive "relu" 1 [x, test] => if test <= N::ZERO { N::ZERO } else { x },
            [WherePositive.of(&[g, &test])];
        Equal "eq" 1 [a, b] => flag(a == b), [];
        NotEqual "ne" 1 [a, b] => flag(a != b), [];
        Less "lt" 1 [a, b] => flag(a < b), [];
        LessOrEqual "le" 1 [a, b] => flag(a <= b), [];
    }
    real_formula for Real {
        Div "div" 2 [a, b] => a / b, [g.div(&b), g.mul(g.output(&y))?.div(&b)?.neg()];
        Exp "exp" 6 [x] => x.exp(), [g.mul(g.output(&y))];
        Log "log" 8 [x] => x.ln(), [g.div(&x)];
        Sqrt "sqrt" 2 [x] => x.sqrt(), [g.div(g.output(&y).mul(2)?)];
        Power(p) "pow" 64 [x] => x.power(p), [g.mul(x.pow(p - 1.0)?.mul(p)?)];
        Tanh "tanh" 8 [x] => x.tanh(), [g.mul(g.output(&y).pow(2)?.rsub(1)?)];
        Sigmoid "sigmoid" 8 [x] => N::ONE / (N::ONE + (-x).exp()),
            [g.mul(g.output(&y).mul(g.output(&y).rsub(1)?)?)];
        Leak(slope) "leaky_relu" 1 [x, test] => if test > N::ZERO { x } else { x * slope },
            [Leak(slope).of(&[g, &test])];

        // The steps of the optimizers, which are the same on every back end this way.
        Blend(p, q) "blend" 1 [a, b] => p * a + q * b, [g.mul(p), g.mul(q)];
        BlendSquare(p, q) "blend" 1 [a, b] => p * a + q * b * b, [g.mul(p), g.mul(&b)?.mul(2.0 * q)];
        OverRoot(eps) "adam" 3 [a, b] => a / (b.sqrt() + eps),
            [OverRoot(eps).of(&[g, &b]), OverRoot(eps).of(&[&g.mul(g.output(&y))?, &b])?.div(b.sqrt()?.mul(-2)?)];
    }
}

impl Elementwise {
    /// This op of `inputs`, which have one dtype. Integers become floats where it needs them to.
    pub fn of(self, inputs: &[&Tensor]) -> Result<Tensor> {
        let first = &inputs[0].array;
        if self.is_real() && !first.dtype.is_float() {
            let floats = inputs.iter().map(|input| input.to_dtype(first.dtype.to_float()));
            return self.of(&floats.collect::<Result<Vec<_>>>()?.iter().collect::<Vec<_>>());
        }
        let (mut backend, mut shape) = (first.backend()?, Shape::from_slice(&first.shape));
        for other in &inputs[1..] {
            backend = first.backend_with(self.name(), &other.array)?;
            shape = shape::broadcast(self.name(), &shape, other.shape())?;
        }
        let arrays: smallvec::SmallVec<[&Array; 2]> =
            inputs.iter().map(|input| &input.array).collect();
        Ok(self.record(inputs, first.sibling(backend.map(self, &arrays, &shape)?, &shape)))
    }
}
