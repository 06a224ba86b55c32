//! Attention in which a pattern says which keys each query sees (Vaswani et al., 2017).

use crate::error::ensure;
use crate::{Pattern, Result, Tensor};

/// The settings of [`attention`].
#[derive(Debug, Clone, Default)]
pub struct Attention {
    /// What the scores are multiplied by: by default, one over the root of the queries' width.
    pub scale: Option<f64>,
    /// Added to the scaled scores: `[nnz]` for all heads, or `[nnz, heads]`.
    pub bias: Option<Tensor>,
    /// The rate and the seed of dropout on the weights.
    pub dropout: Option<(f64, u64)>,
}

/// `softmax(q @ k.T * scale) @ v`, over the entries of `pattern` alone.
///
/// `q` is `[rows, heads, width]`, `k` is `[cols, heads, width]`, and `v` is `[cols, heads, any]`; one
/// head needs no axis. A row with no entries gives zeros. It takes O(nnz x heads) memory, at every
/// order of derivative.
pub fn attention(
    pattern: &Pattern,
    [q, k, v]: [&Tensor; 3],
    settings: &Attention,
) -> Result<Tensor> {
    let (keys, values) = (k.shape(), v.shape());
    let fits = keys.len() >= 2
        && keys.len() == values.len()
        && keys[..keys.len() - 1] == values[..keys.len() - 1];
    ensure!(fits, Shape, "attention: keys of shape {keys:?} do not fit values of shape {values:?}");
    let dtype = q.dtype().promote(k.dtype()).promote(v.dtype()).to_float();
    let wide = |x: &Tensor| x.to_dtype(dtype.wide());
    let scale = settings.scale.unwrap_or((keys[keys.len() - 1].max(1) as f64).sqrt().recip());
    let mut scores = pattern.sddmm(&wide(q)?.mul(scale)?, &wide(k)?)?;
    if let Some(bias) = &settings.bias {
        let (given, due) = (bias.shape(), scores.shape());
        ensure!(
            given == due || given == &due[..1],
            Shape,
            "attention: a bias of shape {given:?} does not fit scores {due:?}"
        );
        scores =
            scores.add(if given == due { wide(bias)? } else { wide(bias)?.expand_dims(1)? })?;
    }
    let mut weights = pattern.softmax(&scores, 1)?;
    if let Some((rate, seed)) = settings.dropout {
        weights = weights.dropout(rate, seed)?;
    }
    pattern.matmul(&weights, &wide(v)?)?.to_dtype(dtype)
}
