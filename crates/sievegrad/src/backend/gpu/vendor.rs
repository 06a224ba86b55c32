//! cuSPARSE and cuBLAS on tensors.

use sievegrad_gpu::Product;
use sievegrad_gpu::vendor::{self, Cusparse};

use super::{Adapter, buffer};
use crate::vendor::{Job, Rival, Timer};
use crate::{Result, SparseTensor, Tensor};

impl Adapter {
    pub(super) fn nvidia_rivals(&self, job: Job, timer: Timer) -> Result<Vec<Rival>> {
        let by_rows = |a: &SparseTensor| {
            let ordered = a.pattern().ordered_by(0)?;
            Ok::<_, crate::Error>((
                self.structure(ordered.layout())?,
                ordered.arrange_array(&a.values().array)?,
            ))
        };
        let width = |x: &Tensor| x.shape().iter().skip(1).product();
        let timed = |all: Vec<vendor::Rival>, like: &Tensor| {
            let time = |rival: vendor::Rival| {
                let (name, milliseconds) = (rival.name.clone(), timer(&|| Ok(rival.run()?))?);
                let result = rival.into_result();
                let len = result.count();
                Ok(Rival {
                    name,
                    milliseconds,
                    result: self.array(result, &[len], like.dtype()).into(),
                })
            };
            all.into_iter().map(time).collect()
        };
        match job {
            Job::Dense(a, x) => {
                let product = Product {
                    values: buffer(&a.array),
                    x: buffer(&x.array),
                    heads: 1,
                    width: width(x),
                };
                timed(
                    vec![vendor::gemm(
                        crate::tensor::shape::matrix("cuBLAS", a.shape())?,
                        product,
                    )?],
                    x,
                )
            }
            Job::Product(a, x) => {
                let (structure, values) = by_rows(a)?;
                timed(
                    Cusparse::new(&structure, buffer(&values))?.spmm(buffer(&x.array), width(x))?,
                    x,
                )
            }
            Job::Sampled(a, u, v) => {
                let (structure, values) = by_rows(a)?;
                timed(
                    vec![
                        Cusparse::new(&structure, buffer(&values))?
                            .sddmm([u, v].map(|x| buffer(&x.array)), width(u))?,
                    ],
                    u,
                )
            }
            Job::SparseProduct(a, b) => {
                let ((structure, values), right, nnz) =
                    (by_rows(a)?, by_rows(b)?, a.matmul(b)?.nnz());
                timed(
                    vec![
                        Cusparse::new(&structure, buffer(&values))?
                            .spgemm((&right.0, buffer(&right.1)), nnz)?,
                    ],
                    a.values(),
                )
            }
        }
    }
}
