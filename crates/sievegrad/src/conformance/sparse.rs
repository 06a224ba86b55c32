//! The sparse rows of the table. Each op's first input is the values of a pattern.

use super::Case;
use crate::nn::gcn_normalize;
use crate::{DType, Format, Pattern, Result, Rng, SparseTensor, Tensor, coo, from_dense, sddmm};

const FORMATS: [Format; 3] = [Format::Coo, Format::Csr, Format::Csc];

/// On, under and over each vector size and strip length.
const WIDTHS: [usize; 21] =
    [0, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 24, 33, 64, 65, 96, 100, 128, 129, 200, 260];

/// The pattern whose row `r` has `length(r)` random columns.
fn pattern(shape: [usize; 2], length: impl Fn(usize) -> usize) -> Result<SparseTensor> {
    let (mut rng, mut rows, mut cols) = (Rng::new(5), Vec::new(), Vec::new());
    for row in 0..shape[0] {
        let mut missing = length(row);
        for col in 0..shape[1] {
            if rng.below(shape[1] - col) < missing {
                missing -= 1;
                rows.push(row);
                cols.push(col);
            }
        }
    }
    coo(&rows, &cols, &Tensor::zeros([rows.len()], DType::F32)?, shape)
}

fn case(
    op: &'static str,
    (name, pattern): (&str, &Pattern),
    others: &[&[usize]],
    function: impl Fn(SparseTensor, &[Tensor]) -> Result<Tensor> + Send + Sync + 'static,
) -> Case {
    let (detail, pattern) = (format!("{name} {}", pattern.format()), pattern.clone());
    Case::new(op, &[&[&[pattern.nnz()][..]], others].concat(), move |x| {
        function(SparseTensor::new(&pattern, &x[0])?, &x[1..])
    })
    .with_detail(detail)
}

pub(super) fn cases() -> Result<Vec<Case>> {
    let structures = [
        ("ragged", pattern([23, 41], |row| [0, 3, 1, 0, 0, 40, 7, 17][row % 8])?),
        ("one huge row", pattern([3, 4500], |row| [2, 4400, 0][row])?),
        ("nothing stored", pattern([4, 5], |_| 0)?),
        ("no rows", pattern([0, 3], |_| 0)?),
        ("no columns", pattern([3, 0], |_| 0)?),
    ];
    let mut cases = Vec::new();
    for (name, structure) in &structures {
        for format in FORMATS {
            let pattern = structure.to_format(format)?.pattern().clone();
            let widths: &[usize] =
                if (*name, format) == ("ragged", Format::Csr) { &WIDTHS } else { &[5] };
            for &width in widths {
                cases.extend(products((name, &pattern), width).map(Case::on_integers_too));
            }
            cases.extend(rearrangements((name, &pattern)).map(Case::on_integers_too));
        }
    }

    let graph = pattern([9, 9], |row| row % 4)?;
    for self_loops in [false, true] {
        cases.push(case("gcn_normalize", ("isolated nodes", graph.pattern()), &[], move |a, _| {
            Ok(gcn_normalize(&a.abs()?, self_loops)?.values().clone())
        }));
    }
    let (rows, cols) = ([2, 0, 2, 1, 0], [1, 3, 1, 0, 0]);
    for count in [2, 5] {
        let build = move |x: &[Tensor]| {
            Ok(coo(&rows[..count], &cols[..count], &x[0], [3, 4])?.values().clone())
        };
        cases.push(Case::new("coo", &[&[count]], build).on_integers_too());
    }
    let sparsify = |x: &[Tensor]| Ok(from_dense(&x[0], 0.6)?.values().clone());
    cases.push(Case::new("from_dense", &[&[4, 5]], sparsify).on_integers_too());
    Ok(cases)
}

fn products(on: (&str, &Pattern), width: usize) -> [Case; 4] {
    let [rows, cols] = on.1.shape();
    [
        case("sparse @ dense", on, &[&[cols, width]], |a, x| a.matmul(&x[0])),
        case("sparse.T @ dense", on, &[&[rows, width]], |a, x| a.t()?.matmul(&x[0])),
        case("dense @ sparse", on, &[&[width, rows]], |a, x| x[0].matmul(&a)),
        case("sddmm", on, &[&[rows, width], &[cols, width]], |a, x| {
            Ok(sddmm(&a, &x[0], &x[1])?.values().clone())
        }),
    ]
}

fn rearrangements(on: (&str, &Pattern)) -> [Case; 9] {
    let [rows, cols] = on.1.shape();
    [
        case("sparse @ vector", on, &[&[cols]], |a, x| a.matmul(&x[0])),
        case("to_csr", on, &[], |a, _| Ok(a.to_csr()?.values().clone())),
        case("to_csc", on, &[], |a, _| Ok(a.to_csc()?.values().clone())),
        case("to_coo", on, &[], |a, _| Ok(a.to_coo()?.values().clone())),
        case("to_dense", on, &[], |a, _| a.to_dense()),
        case("sparse transpose", on, &[], |a, _| Ok(a.t()?.values().clone())),
        case("sparse sum", on, &[], |a, _| a.sum(0)?.add(a.sum(None)?)),
        case("sparse sum", on, &[], |a, _| a.sum(1)),
        case("sparse * dense", on, &[&[rows, 1], &[cols]], |a, x| {
            Ok(a.mul(&x[0])?.mul(&x[1])?.values().clone())
        }),
    ]
}
