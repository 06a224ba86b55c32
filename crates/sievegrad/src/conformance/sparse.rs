//! The sparse rows of the table: each operation, and the dense computation that it must equal.

use super::patterns::{FORMATS, in_format, partner, with_row_lengths};
use super::{Case, Input};
use crate::nn::{GatConv, GatOptions, SageConv, add_self_loops, gcn_normalize};
use crate::{
    Aggregate, AnyTensor, Attention, Axes, DType, Degrees, Differentiable, Format, Norm, Pattern,
    Result, Rng, Select, SparseTensor, Tensor,
};
use crate::{
    attention, batched_matmul, block_diag, concat, coo, from_dense, kron, masked_matmul, random,
    sddmm,
};

/// On, under and over each vector size and strip length.
const WIDTHS: [usize; 20] =
    [0, 1, 2, 3, 4, 7, 8, 9, 16, 17, 24, 33, 64, 65, 96, 100, 128, 129, 200, 260];

const AGGREGATES: [Aggregate; 4] =
    [Aggregate::Sum, Aggregate::Mean, Aggregate::Max, Aggregate::Min];

/// Collects the cases on one pattern.
struct Table<'a> {
    pattern: &'a Pattern,
    cases: Vec<Case>,
}

enum Other<'a> {
    Dense(&'a [usize]),
    Sparse(&'a [usize]),
}
use Other::{Dense, Sparse};

impl Table<'_> {
    /// An operation on the pattern and `others` that is its own dense twin.
    fn row<R: Into<AnyTensor>>(
        &mut self,
        op: &'static str,
        others: &[Other],
        function: impl Fn(&[AnyTensor]) -> Result<R> + Send + Sync + 'static,
    ) -> Result<&mut Case> {
        let input = |(other, number): (&Other, usize)| match *other {
            Dense(shape) => Ok(Input::Dense(shape.into())),
            Sparse(shape) => partner(self.pattern, shape, number).map(Input::Sparse),
        };
        let inputs = [Ok(Input::Sparse(self.pattern.clone()))]
            .into_iter()
            .chain(others.iter().zip(1..).map(input));
        self.cases.push(Case {
            takes_integers: true,
            ..Case::of(op, inputs.collect::<Result<_>>()?, move |x| function(x).map(Into::into))
        });
        Ok(self.cases.last_mut().expect("it was just added"))
    }

    /// An operation that only sparse tensors have. Its `twin` is also told which elements are stored.
    fn stored<R: Into<AnyTensor>>(
        &mut self,
        op: &'static str,
        others: &[Other],
        function: impl Fn(&SparseTensor, &[AnyTensor]) -> Result<R> + Send + Sync + 'static,
        twin: impl Fn(&[Tensor], &Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<&mut Case> {
        let case = self.row(op, others, move |x| function(&sparse(&x[0])?, x))?;
        case.twin = Some(Box::new(twin));
        Ok(case)
    }

    fn products(&mut self, width: usize) -> Result<()> {
        let [rows, cols] = self.pattern.matrix("a product")?;
        self.row("sparse @ dense", &[Dense(&[cols, width])], |x| x[0].matmul(&x[1]))?;
        self.row("sparse.T @ dense", &[Dense(&[rows, width])], |x| x[0].t()?.matmul(&x[1]))?;
        self.row("dense @ sparse", &[Dense(&[width, rows])], |x| x[1].matmul(&x[0]))?;
        let at_entries = |x: &[Tensor], stored: &Tensor| x[1].matmul(&x[2].t()?)?.mul(stored);
        self.stored(
            "sddmm",
            &[Dense(&[rows, width]), Dense(&[cols, width])],
            |a, x| sddmm(a, x[1].values(), x[2].values()),
            at_entries,
        )?;
        Ok(())
    }

    /// What a tensor of any rank can do.
    fn of_any_rank(&mut self) -> Result<()> {
        let (shape, nnz) = (self.pattern.shape(), self.pattern.nnz());
        let (last, rank) = (shape[shape.len() - 1], shape.len() as isize);
        let unchanged = |x: &[Tensor], _: &Tensor| Ok(x[0].clone());
        self.row("to_dense", &[], |x| x[0].to_dense())?;
        self.stored("to_coo", &[], |a, _| a.to_coo(), unchanged)?;
        self.row("transpose", &[], |x| x[0].t())?;
        self.row("permute", &[], |x| x[0].swapaxes(0, -1)?.expand_dims(1)?.swapaxes(0, 1))?;
        self.row("reshape", &[], move |x| {
            x[0].reshape(&[last, x[0].shape().iter().rev().skip(1).product()])
        })?;
        self.row("broadcast_to", &[], |x| x[0].broadcast_to(&[&[2], x[0].shape()].concat()))?;

        for other in [shape, &[last]] {
            self.row("sparse + sparse", &[Sparse(other)], |x| x[0].add(&x[1]))?;
            self.row("sparse - sparse", &[Sparse(other)], |x| x[1].sub(&x[0]))?;
            self.row("sparse * sparse", &[Sparse(other)], |x| x[0].mul(&x[1]))?;
            self.row("sparse * dense", &[Dense(other)], |x| x[0].mul(&x[1]))?;
        }
        self.row("sparse + dense", &[Dense(&[last])], |x| x[0].add(&x[1]))?;
        self.row("sparse / dense", &[Dense(&[last])], |x| x[0].div(&x[1]))?.floats_only();
        self.row("scaling", &[Dense(&[])], |x| x[0].mul(&x[1])?.mul(3))?;
        self.row("maximum", &[Sparse(shape)], |x| x[0].zip("maximum", &x[1], |a, b| a.maximum(b)))?;
        self.row("functions that keep 0", &[], |x| {
            x[0].map("this", |v| v.sin()?.abs()?.log1p()?.add(v.tanh()?.expm1()?)?.pow(3))
        })?
        .floats_only();
        self.stored(
            "map_values",
            &[],
            |a, _| a.map_values(Tensor::exp),
            |x, stored| x[0].exp()?.mul(stored),
        )?
        .floats_only();
        self.stored(
            "drop_small",
            &[],
            |a, _| a.drop_small(0.625),
            |x, _| x[0].mul(x[0].abs()?.gt(0.625)?),
        )?;

        for axis in [None, Some(0), Some(rank - 1)] {
            self.row("sum", &[], move |x| x[0].sum(axis))?;
            self.stored(
                "sparse_sum",
                &[],
                move |a, _| a.sparse_sum(Axes::from(axis).keep()),
                move |x, _| x[0].sum(Axes::from(axis).keep()),
            )?;
            self.row("norm", &[], move |x| x[0].norm(Norm::Euclidean, axis))?.floats_only();
            if shape.contains(&0) {
                continue;
            }
            self.row("mean", &[], move |x| x[0].mean(axis))?.floats_only();
            self.row("max", &[], move |x| x[0].max(axis))?;
            self.row("min", &[], move |x| x[0].min(axis))?;
            self.row("argmax, argmin", &[], move |x| {
                x[0].argmax(axis)?.mul(1000)?.add(x[0].argmin(axis)?)
            })?;
            for how in AGGREGATES {
                let twin =
                    move |x: &[Tensor], stored: &Tensor| aggregated(how, &x[0], stored, axis);
                self.stored("reduce_stored", &[], move |a, _| a.reduce_stored(how, axis), twin)?
                    .takes_integers = how != Aggregate::Mean;
            }
            let Some(axis) = axis else { continue };
            for order in [1.0, 3.0, f64::INFINITY] {
                self.row("norm", &[], move |x| x[0].norm(Norm::Order(order), axis))?.floats_only();
            }
            self.stored(
                "softmax",
                &[],
                move |a, _| a.softmax(axis),
                move |x, stored| softmax(&x[0], stored, axis),
            )?
            .floats_only();
            let logarithm = move |x: &[Tensor], stored: &Tensor| {
                stored.choose(softmax(&x[0], stored, axis)?, 1)?.log()
            };
            self.stored("log_softmax", &[], move |a, _| a.log_softmax(axis), logarithm)?
                .floats_only();
        }

        let backwards = Select::Slice { start: None, stop: None, step: -2 };
        self.row("slicing", &[], |x| x[0].index(&[(1..).into()]))?;
        self.row("slicing", &[], move |x| {
            x[0].index(&[Select::Ellipsis, backwards.clone(), Select::NewAxis])
        })?;
        if !shape.contains(&0) {
            let list = Select::List(Tensor::new(
                &[-1, 0, shape.iter().min().map_or(0, |&size| size as i64 / 2), 0],
                [4],
            )?);
            for index in [
                vec![list.clone()],
                vec![Select::Ellipsis, list.clone()],
                vec![Select::At(-1)],
                vec![list; shape.len()],
            ] {
                self.row("indexing", &[], move |x| x[0].index(&index))?;
            }
        }
        for axis in [0, -1] {
            self.row("concat", &[Sparse(shape), Sparse(shape)], move |x| {
                AnyTensor::concat(x, axis)
            })?;
        }
        self.row("stack", &[Sparse(shape)], |x| AnyTensor::stack(x, 1))?;

        let inner = shape[shape.len().saturating_sub(2)];
        self.row("sparse @ vector", &[Dense(&[last])], |x| x[0].matmul(&x[1]))?;
        self.row("batched @", &[Dense(&[2, 1, last, 3])], |x| x[0].matmul(&x[1]))?;
        self.row("batched @", &[Dense(&[2, 1, 3, inner])], |x| x[1].matmul(&x[0]))?;
        self.row("batched @", &[Sparse(&[2, 1, last, 3])], |x| x[0].matmul(&x[1]))?;
        self.row("sparse @ sparse", &[Sparse(&[last, 6])], |x| x[0].matmul(&x[1]))?;
        self.row("sparse @ sparse", &[Sparse(&[4, inner])], |x| x[1].matmul(&x[0]))?;
        if nnz > 0 {
            self.row("matmul_as", &[Dense(&[last, 2])], |x| {
                x[0].matmul_as(&x[1], DType::F64)?.to_dtype(x[0].dtype())
            })?;
            self.row("matmul_as", &[Dense(&[last, 4])], |x| {
                x[0].matmul_as(&x[1], x[0].dtype().wide())
            })?;
        }
        Ok(())
    }

    fn of_matrices(&mut self) -> Result<()> {
        let [rows, cols] = self.pattern.matrix("these operations")?;
        let unchanged = |x: &[Tensor], _: &Tensor| Ok(x[0].clone());
        let product = |x: &[Tensor], _: &Tensor| x[0].matmul(&x[1]);
        self.products(5)?;
        self.stored("to_csr", &[], |a, _| a.to_csr(), unchanged)?;
        self.stored("to_csc", &[], |a, _| a.to_csc(), unchanged)?;
        self.stored("to_bsr", &[], |a, _| a.to_bsr([2, 5]), unchanged)?;
        self.stored("to_nm", &[], |a, _| a.to_nm(4, 4), unchanged)?;

        let right = [Sparse(&[cols, 4])];
        self.stored(
            "matmul_within",
            &right,
            |a, x| a.matmul_within(&sparse(&x[1])?, 1 << 20),
            product,
        )?;
        let in_chunks = |a: &SparseTensor, x: &[AnyTensor]| {
            let chunks = a.matmul_chunks(&sparse(&x[1])?, 100)?.map(|chunk| chunk?.1.to_dense());
            concat(&chunks.collect::<Result<Vec<_>>>()?, 0)
        };
        self.stored("matmul_chunks", &right, in_chunks, product)?;
        let masked =
            |a: &SparseTensor, x: &[AnyTensor]| masked_matmul(&sparse(&x[1])?, &sparse(&x[2])?, a);
        self.stored(
            "masked_matmul",
            &[Sparse(&[rows, 5]), Sparse(&[5, cols])],
            masked,
            |x, stored| x[1].matmul(&x[2])?.mul(stored),
        )?;
        let many = |a: &SparseTensor, x: &[AnyTensor]| {
            concat(
                &batched_matmul(
                    &[a.clone(), sparse(&x[2])?],
                    &[x[1].to_dense()?, x[3].to_dense()?],
                )?,
                0,
            )
        };
        let one_by_one =
            |x: &[Tensor], _: &Tensor| concat(&[x[0].matmul(&x[1])?, x[2].matmul(&x[3])?], 0);
        self.stored(
            "batched_matmul",
            &[Dense(&[cols, 3]), Sparse(&[2, 5]), Dense(&[5, 3])],
            many,
            one_by_one,
        )?;
        for how in AGGREGATES.into_iter().filter(|_| cols > 0) {
            let twin = move |x: &[Tensor], stored: &Tensor| {
                aggregated(
                    how,
                    &x[0].expand_dims(2)?.mul(&x[1])?,
                    &stored.expand_dims(2)?,
                    Some(1),
                )?
                .to_dtype(x[0].dtype())
            };
            let case = self.stored(
                "matmul(reduce)",
                &[Dense(&[cols, 3])],
                move |a, x| a.matmul_reduce(x[1].values(), how),
                twin,
            )?;
            case.takes_integers = how != Aggregate::Mean;
        }

        let [by_rows, by_cols] = [[rows, 2, 3], [cols, 2, 3]];
        let with_heads = |a: &SparseTensor, x: &[AnyTensor]| {
            a.pattern()
                .matmul(&crate::stack(&[a.values().clone(), a.values().pow(2)?], 1)?, x[1].values())
        };
        let head_by_head = |x: &[Tensor], _: &Tensor| {
            crate::stack(&[x[0].clone(), x[0].pow(2)?], 0)?
                .matmul(&x[1].swapaxes(0, 1)?)?
                .swapaxes(0, 1)
        };
        self.stored("product with heads", &[Dense(&by_cols)], with_heads, head_by_head)?;
        let attend = |a: &SparseTensor, x: &[AnyTensor]| {
            attention(
                a.pattern(),
                [1, 2, 3].map(|n| x[n].values()),
                &Attention { bias: Some(a.values().clone()), scale: Some(0.5), dropout: None },
            )
        };
        let dense_attention = |x: &[Tensor], stored: &Tensor| {
            let scores =
                x[1].swapaxes(0, 1)?.matmul(&x[2].permute(&[1, 2, 0])?)?.mul(0.5)?.add(&x[0])?;
            softmax(&scores, stored, 2)?.matmul(&x[3].swapaxes(0, 1)?)?.swapaxes(0, 1)
        };
        self.stored(
            "attention",
            &[Dense(&by_rows), Dense(&by_cols), Dense(&by_cols)],
            attend,
            dense_attention,
        )?
        .floats_only();

        let on_the_diagonal = |x: &[Tensor], _: &Tensor| {
            let zeros = |rows: usize, cols: usize| {
                Tensor::zeros([x[rows].shape()[0], x[cols].shape()[1]], x[0].dtype())
            };
            concat(
                &[
                    concat(&[x[0].clone(), zeros(0, 1)?], 1)?,
                    concat(&[zeros(1, 0)?, x[1].clone()], 1)?,
                ],
                0,
            )
        };
        self.stored(
            "block_diag",
            &[Sparse(&[2, 3])],
            |a, x| block_diag(&[a.clone(), sparse(&x[1])?]),
            on_the_diagonal,
        )?;
        let outer = move |x: &[Tensor], _: &Tensor| {
            x[0].reshape([rows, 1, cols, 1])?
                .mul(x[1].reshape([2, 1, 3])?)?
                .reshape([2 * rows, 3 * cols])
        };
        self.stored("kron", &[Sparse(&[2, 3])], |a, x| kron(a, &sparse(&x[1])?), outer)?;
        for offset in [0, -1, 2] {
            let above = move |at: usize| (at % cols) as isize - (at / cols) as isize;
            self.row("diagonal", &[], move |x| x[0].diagonal(offset))?;
            self.row("trace", &[], move |x| x[0].trace(offset))?;
            self.stored(
                "tril",
                &[],
                move |a, _| a.tril(offset),
                move |x, _| x[0].mul(Tensor::from_fn([rows, cols], |at| above(at) <= offset)?),
            )?;
            self.stored(
                "triu",
                &[],
                move |a, _| a.triu(offset),
                move |x, _| x[0].mul(Tensor::from_fn([rows, cols], |at| above(at) >= offset)?),
            )?;
        }
        for (degrees, axis) in [(Degrees::Rows, 1), (Degrees::Columns, 0)] {
            let twin = move |x: &[Tensor], _: &Tensor| {
                x[0].abs()?.mul(x[0].abs()?.sum(Axes::from(axis).keep())?.power_or_zero(-1.0)?)
            };
            self.stored("normalize", &[], move |a, _| a.abs()?.normalize(degrees), twin)?
                .floats_only();
        }
        if rows != cols || rows == 0 {
            return Ok(());
        }
        self.cases.extend(super::linalg::solves_on(self.pattern, rows));
        self.of_graphs(rows)
    }

    fn of_graphs(&mut self, nodes: usize) -> Result<()> {
        let eye = move || Tensor::from_fn([nodes; 2], |at| at / nodes == at % nodes);
        let looped = move |a: &Tensor, stored: &Tensor| a.add(eye()?.gt(stored)?);
        self.stored(
            "add_self_loops",
            &[],
            |a, _| add_self_loops(a),
            move |x, stored| looped(&x[0], stored),
        )?;
        let normalized = move |x: &[Tensor], stored: &Tensor| {
            let a = looped(&x[0].abs()?, stored)?;
            let scale = a.sum(1)?.pow(-0.5)?;
            a.mul(&scale)?.mul(scale.expand_dims(1)?)
        };
        self.stored("gcn_normalize", &[], |a, _| gcn_normalize(&a.abs()?, true), normalized)?
            .floats_only();

        let parameter = |x: &AnyTensor| x.values().clone().into();
        let gat = move |a: &SparseTensor, x: &[AnyTensor]| {
            let options = GatOptions { heads: 2, ..Default::default() };
            GatConv {
                weight: parameter(&x[2]),
                att_src: parameter(&x[3]),
                att_dst: parameter(&x[4]),
                bias: None,
                options,
            }
            .forward(a, &x[1], None)
        };
        let dense_gat = move |x: &[Tensor], stored: &Tensor| {
            let heads = x[1].matmul(&x[2])?.reshape([nodes, 2, 3])?.swapaxes(0, 1)?;
            let [sources, targets] =
                [&x[3], &x[4]].map(|vectors| heads.matmul(&vectors.expand_dims(2)?));
            let scores = targets?.add(sources?.swapaxes(1, 2)?)?.leaky_relu(0.2)?;
            softmax(&scores, &stored.add(eye()?)?, 2)?
                .matmul(&heads)?
                .swapaxes(0, 1)?
                .reshape([nodes, 6])
        };
        self.stored(
            "GAT layer",
            &[Dense(&[nodes, 2]), Dense(&[2, 6]), Dense(&[2, 3]), Dense(&[2, 3])],
            gat,
            dense_gat,
        )?
        .floats_only();
        let sage = move |a: &SparseTensor, x: &[AnyTensor]| {
            SageConv {
                weight: parameter(&x[2]),
                root_weight: parameter(&x[3]),
                bias: None,
                aggregate: Aggregate::Mean,
            }
            .forward(a, &x[1])
        };
        let dense_sage = |x: &[Tensor], stored: &Tensor| {
            x[0].div(stored.sum(Axes::from(1).keep())?.maximum(1)?)?
                .matmul(&x[1])?
                .matmul(&x[2])?
                .add(x[1].matmul(&x[3])?)
        };
        self.stored(
            "GraphSAGE layer",
            &[Sparse(&[nodes, 3]), Dense(&[3, 2]), Dense(&[3, 2])],
            sage,
            dense_sage,
        )?
        .floats_only();
        Ok(())
    }
}

fn sparse(x: &AnyTensor) -> Result<SparseTensor> {
    x.clone().into_sparse()
}

fn softmax(x: &Tensor, stored: &Tensor, axis: isize) -> Result<Tensor> {
    stored.choose(x, -1e4)?.softmax(axis)?.mul(stored)
}

/// `how` of the `stored` elements, or 0.
fn aggregated(how: Aggregate, x: &Tensor, stored: &Tensor, axis: Option<isize>) -> Result<Tensor> {
    let counts = stored.sum(axis)?;
    match how {
        Aggregate::Sum => x.sum(axis),
        Aggregate::Mean => x.sum(axis)?.div(counts.maximum(1)?),
        Aggregate::Max => stored.choose(x, -9999)?.max(axis)?.mul(counts.gt(0)?),
        Aggregate::Min => stored.choose(x, 9999)?.min(axis)?.mul(counts.gt(0)?),
    }
}

/// Every sparse operation that a tensor with this pattern has.
pub fn cases_on(pattern: &Pattern) -> Result<Vec<Case>> {
    let mut table = Table { pattern, cases: Vec::new() };
    table.of_any_rank()?;
    if pattern.shape().len() == 2 {
        table.of_matrices()?;
    }
    Ok(table.cases)
}

pub(super) fn cases() -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (shape, lengths) in [
        ([7, 7], &[0, 3, 1, 6, 2][..]),
        ([5, 9], &[4, 0, 2]),
        ([4, 5], &[0]),
        ([0, 3], &[0]),
        ([3, 0], &[0]),
    ] {
        let a = with_row_lengths(shape, |row| lengths[row % lengths.len()])?;
        for format in FORMATS {
            cases.extend(cases_on(&in_format(&a, format)?)?);
        }
    }
    for shape in [&[3, 4, 5][..], &[9]] {
        cases.extend(cases_on(random(shape, 0.4, DType::F32, &mut Rng::new(1))?.pattern())?);
    }

    let ragged = with_row_lengths([23, 41], |row| [0, 3, 1, 0, 0, 40, 7, 17][row % 8])?;
    let one_huge_row = with_row_lengths([3, 4500], |row| [2, 4400, 0][row])?;
    let products =
        FORMATS.iter().flat_map(|&format| [(&ragged, format, 21), (&one_huge_row, format, 5)]);
    for (a, format, width) in products.chain(WIDTHS.map(|width| (&ragged, Format::Csr, width))) {
        let mut table = Table { pattern: &in_format(a, format)?, cases };
        table.products(width)?;
        cases = table.cases;
    }

    // Sizes that sparse tensor cores take, across the edges of their tiles.
    let layer = in_format(&with_row_lengths([150, 96], |_| 48)?, Format::Nm([2, 4]))?;
    let mut table = Table { pattern: &layer, cases };
    table.row("sparse @ dense", &[Dense(&[96, 136])], |x| x[0].matmul(&x[1]))?;
    cases = table.cases;

    let (rows, cols) = ([2, 0, 2, 1, 0], [1, 3, 1, 0, 0]);
    for count in [2, 5] {
        let build =
            move |x: &[Tensor]| coo(&rows[..count], &cols[..count], &x[0], [3, 4])?.to_dense();
        cases.push(Case::new("coo", &[&[count]], build).on_integers_too());
    }
    cases.push(
        Case::new("diags", &[&[3], &[]], |x| crate::diags(x, &[1, -2], None)?.to_dense())
            .on_integers_too(),
    );
    cases.push(
        Case::new("from_dense", &[&[4, 5]], |x| from_dense(&x[0], 0.625)?.to_dense())
            .on_integers_too(),
    );
    Ok(cases)
}
