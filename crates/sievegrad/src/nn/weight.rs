//! A parameter together with the pattern, if any, that its values lie on.

use sievegrad_cpu::List;

use super::Parameter;
use crate::autograd::Contribution;
use crate::error::ensure;
use crate::ops::IndexMap;
use crate::sparse::assemble;
use crate::{AnyTensor, Differentiable, Format, Pattern, Result, SparseTensor, Tensor};

/// A handle to a dense or a sparse tensor. Of a sparse one, only the values ever change.
#[derive(Debug, Clone)]
pub struct Weight {
    values: Parameter,
    pattern: Option<Pattern>,
}

impl From<Parameter> for Weight {
    fn from(values: Parameter) -> Self {
        Self { values, pattern: None }
    }
}

/// A handle to the tensor as it is, which is frozen unless it requires gradients.
impl From<AnyTensor> for Weight {
    fn from(tensor: AnyTensor) -> Self {
        match tensor {
            AnyTensor::Dense(dense) => Parameter::from(dense).into(),
            AnyTensor::Sparse(sparse) => Self {
                values: sparse.values().clone().into(),
                pattern: Some(sparse.pattern().clone()),
            },
        }
    }
}

impl Weight {
    /// A new leaf that starts at `initial` and requires gradients.
    pub fn new(initial: &AnyTensor) -> Result<Self> {
        Ok(initial.map_values(|values| values.detach().requires_grad_())?.into())
    }

    /// A handle to `values` at the entries of `pattern`.
    pub fn sparse(pattern: &Pattern, values: Parameter) -> Result<Self> {
        SparseTensor::new(pattern, &values.get())?;
        Ok(Self { values, pattern: Some(pattern.clone()) })
    }

    /// What an optimizer steps.
    pub fn values(&self) -> &Parameter {
        &self.values
    }

    /// Where a sparse one's entries are.
    pub fn pattern(&self) -> Option<&Pattern> {
        self.pattern.as_ref()
    }

    /// The current value.
    pub fn get(&self) -> AnyTensor {
        match &self.pattern {
            None => self.values.get().into(),
            Some(pattern) => SparseTensor::new(pattern, &self.values.get())
                .expect("a parameter keeps its shape")
                .into(),
        }
    }

    /// [`SparseTensor::clear_plans`], for a sparse one.
    pub fn clear_plans(&mut self) -> Result<()> {
        if let Some(pattern) = &mut self.pattern {
            *pattern = pattern.bare(self.values.get().device())?;
            self.values
                .update(|own| Ok(Tensor { array: own.array.copy()?, node: own.node.clone() }))?;
        }
        Ok(())
    }

    /// A handle to the gradient, through which it can be changed. It is sparse if this is, and for
    /// a table that keeps [row gradients](Tensor::requires_row_grad_).
    pub fn grad(&self) -> Result<Option<Weight>> {
        let leaf = self.values.get();
        let (pattern, values) = match leaf.accumulated() {
            None => return Ok(None),
            Some(Contribution::Rows(rows, values)) if self.pattern.is_none() => {
                (Some(whole_rows(&rows, leaf.shape(), &values)?), values.flatten()?)
            }
            Some(gradient) => (self.pattern.clone(), gradient.whole()?),
        };
        Ok(Some(Self { values: self.values.gradient_handle(values), pattern }))
    }

    /// Replaces a leaf's gradient with one of any format, or clears it.
    pub fn set_grad(&self, gradient: Option<&AnyTensor>) -> Result<()> {
        let leaf = self.get();
        match (&leaf, gradient) {
            (AnyTensor::Dense(table), Some(AnyTensor::Sparse(given)))
                if table.keeps_row_grad() && given.shape() == table.shape() =>
            {
                let mut rows: Vec<i64> =
                    given.pattern().coordinates()?[0].iter().map(|&row| row.into()).collect();
                rows.sort_unstable();
                rows.dedup();
                let values =
                    given.index(&[(&Tensor::new(&rows, [rows.len()])?).into()])?.to_dense()?;
                table.set_row_grad(
                    IndexMap::collect(rows.iter().map(|&row| row as usize), table.shape()[0])?,
                    &values,
                )
            }
            _ => leaf.values().set_grad(
                gradient.map(|given| leaf.values_of_gradient(given)).transpose()?.as_ref(),
            ),
        }
    }

    /// [`Parameter::overwrite`] for any format. A sparse tensor that is not being trained takes on
    /// the pattern of `result`.
    pub fn overwrite(&mut self, result: &AnyTensor) -> Result<()> {
        let (Some(pattern), AnyTensor::Sparse(sparse)) = (&self.pattern, result) else {
            ensure!(
                self.pattern.is_none(),
                DType,
                "a dense result cannot be stored in place in a sparse tensor"
            );
            return self.values.overwrite(&result.to_dense()?);
        };
        let (ours, theirs) = (pattern.shape(), sparse.shape());
        ensure!(ours == theirs, Shape, "a result of shape {theirs:?} cannot replace {ours:?}");
        if pattern.shares_entries_with(sparse.pattern()) {
            return self.values.overwrite(sparse.values());
        }
        ensure!(
            !self.values.is_trained(),
            Invalid,
            "a leaf that requires gradients cannot change its pattern in place"
        );
        self.values.check_overwrite(sparse.dtype())?;
        *self = result.to_dtype(self.values.get().dtype())?.into();
        Ok(())
    }

    /// Freezes or unfreezes a leaf. Others that share a sparse one's values keep them as they are.
    pub fn set_requires_grad(&mut self, required: bool) -> Result<()> {
        let current = self.values.get();
        let values = if self.pattern.is_some() && current.requires_grad() != required {
            current.into()
        } else {
            self.values.clone()
        };
        values.set_requires_grad(required)?;
        self.values = values;
        Ok(())
    }

    /// The values that would make this weight equal `given`.
    pub(super) fn values_for(&self, name: &str, given: &AnyTensor) -> Result<Tensor> {
        let current = self.get();
        let (ours, theirs) = (current.shape(), given.shape());
        ensure!(ours == theirs, Shape, "{name} has shape {ours:?}, not {theirs:?}");
        let given = given.to(current.values().device())?;
        let values = current.values_of_gradient(&given)?;
        let nonzeros = |x: &Tensor| x.to_dtype(current.dtype())?.ne(0)?.sum(None)?.item::<i64>();
        let fits = self.pattern.is_none() || nonzeros(&values)? == nonzeros(given.values())?;
        ensure!(
            fits,
            Invalid,
            "{name} is sparse, and the given one has entries outside its pattern"
        );
        Ok(values)
    }
}

/// Every element in the rising `rows` of a table.
fn whole_rows(rows: &IndexMap, shape: &[usize], values: &Tensor) -> Result<Pattern> {
    let rows = rows.rows()?;
    let along = |axis: usize| {
        let stride: usize = shape[axis + 1..].iter().product();
        List::collect((0..values.size()).map(
            |at| if axis == 0 { rows.get(at / stride) } else { at / stride % shape[axis] } as u32,
        ))
    };
    let lists = (0..shape.len()).map(along).collect::<Result<_, _>>()?;
    Ok(assemble(shape, lists, &values.flatten()?, Format::Coo)?.pattern().clone())
}
