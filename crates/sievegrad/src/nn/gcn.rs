//! Graph convolution, from Kipf and Welling, "Semi-Supervised Classification with Graph
//! Convolutional Networks" (ICLR 2017).

use super::Parameter;
use super::linear::add_bias;
use crate::error::ensure;
use crate::ops::IndexMap;
use crate::sparse::assemble;
use crate::{AnyTensor, Axes, DType, Device, Factor, Format, Result, Rng, SparseTensor, Tensor};

/// `adjacency @ x @ weight + bias`
#[derive(Debug, Clone)]
pub struct GcnConv {
    /// `[inputs, outputs]`, which is how a product with sparse features reads it.
    pub weight: Parameter,
    /// `[outputs]`
    pub bias: Option<Parameter>,
}

impl GcnConv {
    /// A layer with Glorot-uniform weights and a bias of zeros.
    pub fn new(inputs: usize, outputs: usize, dtype: DType, rng: &mut Rng) -> Result<Self> {
        let bound = (6.0 / (inputs as f64 + outputs as f64)).sqrt();
        let weight = Parameter::new(&rng.uniform([inputs, outputs], -bound, bound, dtype)?)?;
        Ok(Self { weight, bias: Some(Parameter::new(&Tensor::zeros([outputs], dtype)?)?) })
    }

    /// Node `i` sums over row `i` of `adjacency`, which [`gcn_normalize`] has prepared. `x` has a
    /// row per node, and may be sparse.
    pub fn forward(&self, adjacency: &SparseTensor, x: &impl Factor) -> Result<Tensor> {
        let weight = self.weight.get();
        let product = match (x.as_dense(), weight.shape()) {
            // The sparse product goes on the narrower side of the weight.
            (Some(dense), [inputs, outputs]) if inputs < outputs => {
                adjacency.matmul(dense)?.matmul(&weight)?
            }
            _ => adjacency.matmul(&x.times_dense(&weight)?)?,
        };
        add_bias(product, self.bias.as_ref())
    }

    /// This layer with new parameters on `device`. Move a layer before making its optimizer.
    pub fn to(self, device: Device) -> Result<Self> {
        let bias = self.bias.map(|bias| bias.to(device)).transpose()?;
        Ok(Self { weight: self.weight.to(device)?, bias })
    }

    /// The weight, then the bias if there is one.
    pub fn parameters(&self) -> Vec<Parameter> {
        std::iter::once(&self.weight).chain(&self.bias).cloned().collect()
    }
}

/// `D^-1/2 A D^-1/2`, where `D` holds the row sums. It is differentiable in the weights.
///
/// With `self_loops`, each node that has no loop first gets one of weight 1. A node of degree 0
/// scales by 0. The result has the format of `adjacency`, except that CSC with loops gives CSR.
pub fn gcn_normalize(adjacency: &SparseTensor, self_loops: bool) -> Result<SparseTensor> {
    let [rows, cols] = adjacency.shape();
    ensure!(rows == cols, Shape, "gcn_normalize: shape {:?} is not square", adjacency.shape());
    let weights = adjacency.to_dtype(adjacency.dtype().to_float())?;
    let weights = match (self_loops, adjacency.format()) {
        (false, _) => weights,
        (true, Format::Coo) => with_missing_loops(&weights)?,
        (true, _) => with_missing_loops(&weights)?.to_csr()?,
    };
    let degrees = weights.sum(1)?;
    if let Some(node) = degrees.lt(0)?.to_vec::<bool>()?.iter().position(|&negative| negative) {
        return Err(crate::Error::Invalid(format!(
            "gcn_normalize: in the adjacency matrix, the weights of row {node}, counted from 0, have a negative sum"
        )));
    }
    let scale = power_or_zero(&degrees, -0.5)?;
    weights.mul(scale.reshape([rows, 1])?)?.mul(scale)
}

/// Each row divided by its sum. A row that sums to 0 becomes zeros.
pub fn normalize_rows(x: &AnyTensor) -> Result<AnyTensor> {
    x.mul(power_or_zero(&x.sum(Axes::from(-1).keep())?, -1.0)?)
}

/// A negative power that is 0 at 0, with a finite gradient there.
fn power_or_zero(x: &Tensor, exponent: f64) -> Result<Tensor> {
    x.add(x.eq(0)?)?.pow(exponent)?.mul(x.ne(0)?)
}

fn with_missing_loops(adjacency: &SparseTensor) -> Result<SparseTensor> {
    let ([rows, cols], nnz) = (adjacency.pattern().coordinates()?, adjacency.nnz());
    let mut has_loop = sievegrad_cpu::zeroed_vec::<bool>(adjacency.shape()[0])?;
    rows.iter().zip(cols).for_each(|(&row, &col)| has_loop[row as usize] |= row == col);
    let missing: Vec<u32> =
        (0..has_loop.len() as u32).filter(|&node| !has_loop[node as usize]).collect();
    let total = nnz + missing.len();
    let is_added = Tensor::from_fn([total], |entry| entry >= nnz)?.to(adjacency.device())?;
    let values =
        adjacency.values().scatter_by(&IndexMap::collect(0..nnz, total)?)?.add(is_added)?;
    assemble([rows, &missing].concat(), [cols, &missing].concat(), &values, adjacency.shape())
}
