//! The dense rows of the table.

use super::Case;
use crate::ops::Elementwise::{Blend, BlendSquare, OverRoot};
use crate::{
    Axes, Norm, Result, Select, Tensor, activation, add_n, checkpoint, concat, cross_entropy, stack,
};

type Unary = fn(&Tensor) -> Result<Tensor>;
type Binary = fn(&Tensor, &Tensor) -> Result<Tensor>;
type Reduce = fn(&Tensor, Axes) -> Result<Tensor>;

/// Each row ends with whether the op takes integers.
const UNARY: &[(&str, Unary, bool)] = &[
    ("neg", Tensor::neg, true),
    ("abs", Tensor::abs, true),
    ("relu", Tensor::relu, true),
    ("leaky_relu", |x| x.leaky_relu(0.2), false),
    ("elu", |x| x.elu(1.5), false),
    ("gelu", Tensor::gelu, false),
    ("sin", Tensor::sin, false),
    ("cos", Tensor::cos, false),
    ("expm1", Tensor::expm1, false),
    ("log1p", |x| x.abs()?.log1p(), false),
    ("exp", Tensor::exp, false),
    ("log", |x| x.abs()?.log(), false),
    ("sqrt", |x| x.abs()?.sqrt(), false),
    ("tanh", Tensor::tanh, false),
    ("sigmoid", Tensor::sigmoid, false),
    ("pow", |x| x.pow(0)?.add(x.pow(1)?)?.add(x.pow(3)?)?.add(x.pow(6)?), true),
    ("pow", |x| x.abs()?.pow(-1.5)?.add(x.pow(-1)?), false),
    ("dropout", |x| x.dropout(0.4, 3), false),
    ("transpose", Tensor::t, true),
    ("reshape", |x| x.reshape([1, x.size()]), true),
    ("flatten", Tensor::flatten, true),
    ("squeeze, expand_dims", |x| x.expand_dims(-1)?.expand_dims(0)?.squeeze(None), true),
    ("permute", |x| x.broadcast_to([&[2], x.shape()].concat())?.swapaxes(0, -1), true),
    ("custom activation", |x| activation(x, |x| x.exp()?.log1p(), Tensor::sigmoid), false),
    (
        "checkpoint",
        |x| {
            Ok(checkpoint(
                |x: &[Tensor]| Ok(vec![x[0].dropout(0.3, 1)?.sin()?]),
                std::slice::from_ref(x),
            )?
            .remove(0))
        },
        false,
    ),
    ("broadcast_to", |x| x.broadcast_to([&[2], x.shape()].concat()), true),
];

const BINARY: &[(&str, Binary, bool)] = &[
    ("add", |a, b| a.add(b), true),
    ("sub", |a, b| a.sub(b), true),
    ("mul", |a, b| a.mul(b), true),
    ("div", |a, b| a.div(b), false),
    ("pow", |a, b| a.abs()?.add(0.5)?.pow(b), false),
    ("maximum, minimum", |a, b| a.maximum(b)?.mul(2)?.add(a.minimum(b)?), true),
    ("where", |a, b| a.gt(0)?.choose(a.mul(a)?, b), true),
    ("add_n", |a, b| add_n(&[a.clone(), b.clone(), a.mul(b)?]), true),
    ("compare", |a, b| a.mul(a.lt(b)?)?.add(b.mul(a.ge(b)?.eq(a.ne(b)?)?)?), true),
    (
        "optimizer steps",
        |a, b| Blend(0.9, -0.2).of(&[&BlendSquare(0.3, 0.7).of(&[a, b])?, b]),
        false,
    ),
    ("optimizer steps", |a, b| OverRoot(0.1).of(&[a, &b.abs()?]), false),
];

const REDUCTIONS: &[(&str, Reduce, bool)] = &[
    ("sum", |x, axes| x.sum(axes), true),
    ("mean", |x, axes| x.mean(axes), false),
    ("prod", |x, axes| x.mul(0.1)?.add(0.99)?.prod(axes), false),
    ("norm", |x, axes| x.norm(Norm::Euclidean, axes), false),
    ("max", |x, axes| x.max(axes), true),
    ("min", |x, axes| x.min(axes), true),
];

const SHAPES: &[&[usize]] = &[&[], &[0, 3], &[5], &[3, 17], &[2, 3, 4], &[37, 19]];

const SHAPE_PAIRS: &[[&[usize]; 2]] = &[
    [&[3, 17], &[3, 17]],
    [&[400, 3], &[3]],
    [&[400, 1], &[400, 3]],
    [&[], &[5]],
    [&[2, 1, 4], &[3, 1]],
    [&[0, 3], &[1, 3]],
];

const PRODUCTS: &[[&[usize]; 2]] = &[
    [&[5, 3], &[3, 7]],
    [&[35, 18], &[18, 67]],
    [&[3, 2100], &[2100, 5]],
    [&[6], &[6]],
    [&[6], &[6, 4]],
    [&[4, 6], &[6]],
    [&[2, 3, 4], &[4, 2]],
    [&[2, 1, 3, 4], &[5, 4, 2]],
    [&[4], &[2, 4, 3]],
    [&[0, 3], &[3, 2]],
    [&[2, 0], &[0, 2]],
];

pub(super) fn cases() -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for &(op, function, takes_integers) in UNARY {
        let case =
            |&shape| Case { takes_integers, ..Case::new(op, &[shape], move |x| function(&x[0])) };
        cases.extend(SHAPES.iter().map(case));
    }
    for &(op, function, takes_integers) in BINARY {
        let case = |pair: &[_; 2]| Case {
            takes_integers,
            ..Case::new(op, pair, move |x| function(&x[0], &x[1]))
        };
        cases.extend(SHAPE_PAIRS.iter().map(case));
    }
    for &(op, function, takes_integers) in REDUCTIONS {
        let over: [(&[usize], Axes); _] = [
            (&[], None.into()),
            (&[3, 17], None.into()),
            (&[3, 67], 1.into()),
            (&[700, 7], 0.into()),
            (&[0, 3], 1.into()),
            (&[2, 3, 4], Axes::from([0, -1]).keep()),
            (&[2, 3, 4], 1.into()),
        ];
        cases.extend(over.map(|(shape, axes)| Case {
            takes_integers,
            ..Case::new(op, &[shape], move |x| function(&x[0], axes.clone()))
        }));
    }
    cases.push(Case::new("sum", &[&[0, 3]], |x| x[0].sum(0)).on_integers_too());
    for axis in [None, Some(0), Some(-1)] {
        let both = move |x: &[Tensor]| x[0].argmax(axis)?.mul(100)?.add(x[0].argmin(axis)?);
        cases.push(Case::new("argmax", &[&[5, 3, 4]], both).on_integers_too());
    }
    for (shape, axis) in [(&[4, 7][..], 1), (&[19, 3], 0), (&[2, 0], 1), (&[0, 2], -1)] {
        cases.push(Case::new("softmax", &[shape], move |x| x[0].softmax(axis)));
        cases.push(Case::new("log_softmax", &[shape], move |x| x[0].log_softmax(axis)));
    }
    cases.extend(
        PRODUCTS
            .iter()
            .map(|pair| Case::new("matmul", pair, |x| x[0].matmul(&x[1])).on_integers_too()),
    );
    cases.push(
        Case::new("matmul", &[&[5, 3], &[7, 3]], |x| x[0].matmul_transposed(&x[1]))
            .on_integers_too(),
    );

    cases.push(Case::new("prod", &[&[3, 5]], |x| x[0].prod(1)).on_integers_too());
    for axis in [0, -1] {
        cases.push(
            Case::new("concat", &[&[3, 4], &[3, 4]], move |x| concat(x, axis)).on_integers_too(),
        );
        cases.push(
            Case::new("stack", &[&[3, 4], &[3, 4]], move |x| stack(x, axis)).on_integers_too(),
        );
        cases.push(
            Case::new("diag", &[&[3, 4]], move |x| x[0].diag(axis)?.diag(1)).on_integers_too(),
        );
        cases.push(Case::new("trace", &[&[3, 4]], move |x| x[0].trace(axis)).on_integers_too());
    }
    let (list, backwards) = (
        Select::List(Tensor::new(&[2, 0, 2], [3])?),
        Select::Slice { start: None, stop: Some(0), step: -2 },
    );
    for index in [
        vec![(1..).into(), backwards],
        vec![Select::Ellipsis, Select::At(-1)],
        vec![list.clone(), (..).into(), list],
    ] {
        cases.push(
            Case::new("indexing", &[&[3, 5, 4]], move |x| x[0].index(&index)).on_integers_too(),
        );
    }

    let labels = Tensor::new(&[2, 0, 1, 2], [4])?;
    cases.push(Case::new("cross_entropy", &[&[4, 3]], move |x| cross_entropy(&x[0], &labels)));
    for (rows, width) in [(&[4, 0, -1, 2, 0][..], 1), (&[4, 0, -1, 2, 0], 17), (&[], 3), (&[1], 0)]
    {
        let (count, rows) = (rows.len(), Tensor::new(rows, [rows.len()])?);
        let same_rows = rows.clone();
        cases.push(
            Case::new("gather", &[&[5, width]], move |x| x[0].gather(&rows)).on_integers_too(),
        );
        cases.push(
            Case::new("scatter_add", &[&[count, width]], move |x| x[0].scatter_add(&same_rows, 5))
                .on_integers_too(),
        );
    }
    Ok(cases)
}
