//! `Edges`, and what is made of them. A kernel takes its settings, then its constants, then its operands.

use std::sync::Arc;

use pyo3::prelude::*;
use sievegrad as sg;

use super::{Computed, Object, computed, dlpack, hosted, reading, try_reading};
use crate::convert::{DType, Shape};
use crate::error::raise;

/// The analysis of a torch tensor's indices, for `sievegrad.torch` alone.
#[pyclass(frozen, module = "sievegrad._core")]
pub struct Edges(pub(super) Arc<sg::Edges>);

impl From<sg::Edges> for Edges {
    fn from(edges: sg::Edges) -> Self {
        Self(Arc::new(edges))
    }
}

#[pymethods]
impl Edges {
    #[staticmethod]
    fn from_coordinates(index: &Object, shape: Shape) -> PyResult<Self> {
        reading(&[index], |x| sg::Edges::from_coordinates(&x[0], &shape.0)).map(Self::from)
    }

    #[staticmethod]
    fn from_compressed(
        offsets: &Object,
        within: &Object,
        axis: usize,
        block: Option<[usize; 2]>,
        shape: Shape,
    ) -> PyResult<Self> {
        let build = |x: &[_]| sg::Edges::from_compressed([&x[0], &x[1]], axis, block, &shape.0);
        reading(&[offsets, within], build).map(Self::from)
    }

    #[staticmethod]
    fn from_packed(words: &Object, shape: [usize; 2]) -> PyResult<Self> {
        reading(&[words], |x| sg::Edges::from_packed(&x[0], shape)).map(Self::from)
    }

    /// The packed pattern of a dense matrix's nonzero elements, and their values.
    #[staticmethod]
    fn pack_nonzeros<'py>(dense: &Object<'py>) -> PyResult<Vec<Object<'py>>> {
        let both = reading(&[dense], |x| sg::Edges::pack(&sg::from_dense(&x[0], 0.0)?))?;
        both.into_iter().map(|x| dlpack::give(dense.py(), x)).collect()
    }

    /// The packed pattern of these edges, and `values` in its order.
    fn pack<'py>(&self, values: &Object<'py>) -> PyResult<Vec<Object<'py>>> {
        let both = reading(&[values], |x| sg::Edges::pack(&self.0.matrix(&x[0])?))?;
        both.into_iter().map(|x| dlpack::give(values.py(), x)).collect()
    }

    /// A linear layer's result in one call, or `None` if `words` are not this pattern's.
    fn infer<'py>(
        &self,
        words: &Object<'py>,
        values: &Object<'py>,
        x: &Object<'py>,
        bias: Option<&Object<'py>>,
    ) -> Computed<'py> {
        let operands: Vec<_> = [words, values, x].into_iter().chain(bias).collect();
        let result = try_reading(&operands, |x| {
            let (batch, [outputs, inputs]) =
                (x[2].shape().split_last().map_or(&[][..], |own| own.1), self.0.shape());
            let infer = || {
                let rows = x[2].reshape([batch.iter().product(), inputs])?;
                self.0.linear(0, &x[1], &rows, x.get(3))?.reshape([batch, &[outputs]].concat())
            };
            self.0.has_indices(&x[..1])?.then(infer).transpose()
        })?;
        result.flatten().map(|result| dlpack::give(x.py(), result)).transpose()
    }

    /// Rows, columns and edges.
    #[getter]
    fn sizes(&self) -> (usize, usize, usize) {
        (self.0.shape()[0], self.0.shape()[1], self.0.count())
    }

    fn has_indices(&self, tensors: Vec<Object>) -> PyResult<bool> {
        Ok(!tensors.is_empty() && reading(&Vec::from_iter(&tensors), |x| self.0.has_indices(x))?)
    }

    fn indices<'py>(&self, py: Python<'py>, dtype: DType) -> PyResult<Vec<Object<'py>>> {
        hosted(py, || self.0.indices(dtype.0))?.into_iter().map(|x| dlpack::give(py, x)).collect()
    }

    fn is_merged(&self, py: Python) -> PyResult<bool> {
        hosted(py, || self.0.is_merged())
    }

    fn lines_along(&self, py: Python, axis: usize) -> PyResult<Self> {
        hosted(py, || self.0.lines_along(axis)).map(Self::from)
    }

    fn merged(&self, py: Python) -> PyResult<Self> {
        hosted(py, || self.0.merged()).map(Self::from)
    }

    fn broadcast_to(&self, py: Python, shape: Shape) -> PyResult<Self> {
        hosted(py, || self.0.broadcast_to(&shape.0)).map(Self::from)
    }

    /// `nodes` is negative for no loops.
    fn toward(&self, py: Python, targets: usize, nodes: i64, keep_listed: usize) -> PyResult<Self> {
        let loops = |nodes| sg::Loops { nodes, keep_listed: keep_listed != 0 };
        hosted(py, || self.0.toward(targets, nodes.try_into().ok().map(loops))).map(Self::from)
    }

    fn localized<'py>(
        &self,
        py: Python<'py>,
        start: usize,
        end: usize,
    ) -> PyResult<(Self, Object<'py>)> {
        let (edges, others) = hosted(py, || self.0.localized(start..end))?;
        Ok((edges.into(), dlpack::give(py, others)?))
    }

    fn values_from<'py>(&self, other: &Self, values: &Object<'py>) -> PyResult<Object<'py>> {
        dlpack::give(values.py(), reading(&[values], |x| self.0.values_from(&other.0, &x[0]))?)
    }

    /// Operand number `wanted` of (per row, per column, per edge), from the other two. If `across`,
    /// the first two are transposed.
    fn product<'py>(
        &self,
        wanted: usize,
        across: usize,
        x: &Object<'py>,
        y: &Object<'py>,
    ) -> Computed<'py> {
        let turned = |x: &sg::Tensor| if across == 0 { Ok(x.clone()) } else { x.t() };
        computed(&[x, y], |x| match wanted {
            2 => self.0.sddmm(&turned(&x[0])?, &turned(&x[1])?),
            _ if across == 0 => self.0.matmul(wanted, &x[1], &x[0]),
            _ => self.0.linear(wanted, &x[1], &x[0], None),
        })
    }

    fn propagate<'py>(&self, wanted: usize, weighting: usize, x: &Object<'py>) -> Computed<'py> {
        let weighting = match weighting {
            0 => sg::Weighting::Ones,
            1 => sg::Weighting::Mean,
            _ => sg::Weighting::Symmetric,
        };
        computed(&[x], |x| self.0.propagate(weighting, wanted, &x[0]))
    }

    /// Operand number `wanted` of (per place along `axis`, per edge), from the other.
    fn spread<'py>(&self, wanted: usize, axis: usize, x: &Object<'py>) -> Computed<'py> {
        computed(&[x], |x| match wanted {
            0 => self.0.scatter(axis, &x[0]),
            _ => self.0.gather(axis, &x[0]),
        })
    }

    /// Operand number `wanted` of (per edge that these were made from, per edge), from the other.
    fn carry<'py>(&self, wanted: usize, _count: usize, x: &Object<'py>) -> Computed<'py> {
        computed(&[x], |x| if wanted == 0 { self.0.carry_back(&x[0]) } else { self.0.carry(&x[0]) })
    }

    /// It is its own transpose, whichever is `wanted`.
    fn dropout<'py>(
        &self,
        _wanted: usize,
        rate: &Object<'py>,
        seed: &Object<'py>,
        x: &Object<'py>,
    ) -> Computed<'py> {
        computed(&[rate, seed, x], |x| x[2].dropout(x[0].item()?, x[1].item::<i64>()? as u64))
    }

    fn softmax<'py>(&self, axis: usize, values: &Object<'py>) -> Computed<'py> {
        computed(&[values], |x| self.0.softmax(axis, &x[0]))
    }

    fn softmax_gradient<'py>(
        &self,
        axis: usize,
        y: &Object<'py>,
        g: &Object<'py>,
    ) -> Computed<'py> {
        computed(&[y, g], |x| self.0.softmax_gradient(axis, &x[0], &x[1]))
    }

    fn extreme<'py>(
        &self,
        axis: usize,
        is_min: usize,
        x: &Object<'py>,
        values: &Object<'py>,
    ) -> Computed<'py> {
        let which = if is_min == 0 { sg::Aggregate::Max } else { sg::Aggregate::Min };
        computed(&[values, x], |x| self.0.extreme(which, axis, &x[0], &x[1]))
    }

    #[expect(clippy::too_many_arguments, reason = "every kernel takes its tensors one by one")]
    fn winning<'py>(
        &self,
        wanted: usize,
        axis: usize,
        best: &Object<'py>,
        x: &Object<'py>,
        values: &Object<'py>,
        first: &Object<'py>,
        second: &Object<'py>,
    ) -> Computed<'py> {
        computed(&[values, x, best, first, second], |x| {
            self.0.winning(axis, [&x[0], &x[1], &x[2]], wanted, [&x[3], &x[4]])
        })
    }
}

/// The analysis of a product of two sparse torch tensors, for `sievegrad.torch` alone.
#[pyclass(frozen, module = "sievegrad._core")]
pub struct EdgeProduct(sg::EdgeProduct);

#[pymethods]
impl EdgeProduct {
    #[new]
    fn new(a: &Edges, b: &Edges) -> PyResult<Self> {
        sg::EdgeProduct::new(a.0.clone(), b.0.clone()).map(Self).map_err(raise)
    }

    fn edges(&self) -> PyResult<Edges> {
        self.0.edges().map(|edges| Edges(edges.clone())).map_err(raise)
    }

    /// The values of matrix number `wanted` of (a, b, a @ b), from those of the other two.
    fn sparse_product<'py>(
        &self,
        wanted: usize,
        x: &Object<'py>,
        y: &Object<'py>,
    ) -> Computed<'py> {
        computed(&[x, y], |x| self.0.derivative(wanted, [&x[0], &x[1]]))
    }
}

/// Finds a torch matrix's nonzero elements if they are few, for `sievegrad.torch` alone.
#[pyclass(frozen, module = "sievegrad._core")]
pub struct Nonzeros(sg::Nonzeros);

#[pymethods]
impl Nonzeros {
    #[new]
    fn new() -> Self {
        Self(sg::Nonzeros::default())
    }

    fn find<'py>(&self, dense: &Object<'py>) -> PyResult<Option<(Edges, Object<'py>)>> {
        let found = try_reading(&[dense], |x| self.0.find(&x[0]))?.flatten();
        found
            .map(|(edges, values)| Ok((Edges(edges), dlpack::give(dense.py(), values)?)))
            .transpose()
    }
}
