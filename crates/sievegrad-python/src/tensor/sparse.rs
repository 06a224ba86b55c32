//! What only sparse tensors have.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use sievegrad as sg;
use sievegrad::nn::Weight;

use super::{Base, Tensor, handle, wrap};
use crate::convert::{
    Any, Dense, Integer, Integers, Named, Shape, Sparse, axes, computed, exchange, matrix_shape,
};
use crate::error::{raise, released};
use crate::pattern::Pattern;

/// A tensor whose absent entries are zero: a pattern plus values. Its gradient has its pattern.
#[pyclass(frozen, extends = Base, module = "sievegrad")]
pub struct SparseTensor;

type This<'py> = Bound<'py, SparseTensor>;

fn value(this: &This) -> sg::SparseTensor {
    this.as_super().get().value().into_sparse().expect("it is sparse already")
}

fn apply<T: Into<sg::AnyTensor> + Send>(
    this: &This,
    op: impl FnOnce(&sg::SparseTensor) -> sg::Result<T> + Send,
) -> PyResult<Any> {
    let value = value(this);
    computed(this.py(), || op(&value))
}

/// `values` at the entries of `pattern`. A tensor's handle is shared.
fn sharing(pattern: &sg::Pattern, values: &Bound<PyAny>) -> PyResult<Weight> {
    let values = match values.cast::<Tensor>() {
        Ok(tensor) => tensor.as_super().get().weight().values().clone(),
        Err(_) => values.extract::<Dense>()?.0.into(),
    };
    Weight::sparse(pattern, values).map_err(raise)
}

fn needs_dense<T>(problem: &str) -> PyResult<T> {
    Err(PyTypeError::new_err(format!(
        "{problem}; use values for the stored entries alone, or to_dense"
    )))
}

macro_rules! properties {
    ($($(#[$doc:meta])* $name:ident: $Type:ty;)*) => {
        #[pymethods]
        impl SparseTensor {$(
            $(#[$doc])*
            #[getter]
            fn $name(this: &Bound<Self>) -> $Type {
                value(this).$name()
            }
        )*}
    };
}

properties! {
    /// The number of stored entries, zeros included.
    nnz: usize;
    /// The share of the elements that are stored.
    density: f64;
    /// The share of the elements that are absent.
    sparsity: f64;
    /// The share of the dense tensor's bytes that this one does without. It may be negative.
    saving: f64;
    /// The host memory of cached views and plans.
    plan_nbytes: usize;
}

#[pymethods]
impl SparseTensor {
    /// `values` at the entries of `pattern`. A Tensor is shared, so training it trains this.
    #[new]
    fn new(pattern: &Pattern, values: &Bound<PyAny>) -> PyResult<PyClassInitializer<Self>> {
        Ok(PyClassInitializer::from(Base::new(sharing(&pattern.0, values)?)).add_subclass(Self))
    }

    /// The same pattern and cached plans with other values, in constant time.
    fn with_values<'py>(
        this: &Bound<'py, Self>,
        values: &Bound<PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        wrap(this.py(), sharing(value(this).pattern(), &this.as_super().get().beside(values)?)?)
    }

    /// `function` of the stored values alone, on the same pattern.
    fn map_values<'py>(
        this: &Bound<'py, Self>,
        function: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        Self::with_values(this, &function.call1((Self::values(this)?,))?)
    }

    /// The stored values, in the format's order and on the autograd graph.
    #[getter]
    fn values<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        wrap(this.py(), this.as_super().get().weight().values().clone().into())
    }

    /// After `a.values -= step` there is nothing to do.
    #[setter]
    fn set_values(this: &Bound<Self>, given: &Bound<PyAny>) -> PyResult<()> {
        match handle(given, "values") {
            Ok(given)
                if given.values().identity()
                    == this.as_super().get().weight().values().identity() =>
            {
                Ok(())
            }
            _ => Err(PyTypeError::new_err(
                "values cannot be swapped for others; use with_values, or copy_",
            )),
        }
    }

    /// A BSR matrix's values as (count, height, width), with zeros past the edges of its shape.
    fn blocks(this: &Bound<Self>) -> PyResult<Any> {
        apply(this, sg::SparseTensor::blocks)
    }

    #[getter]
    fn pattern(this: &Bound<Self>) -> Pattern {
        Pattern(value(this).pattern().clone())
    }

    /// "coo", "csr", "csc", "bsr" or "nm"
    #[getter]
    fn format(this: &Bound<Self>) -> &'static str {
        value(this).format().name()
    }

    /// The height and width of BSR's blocks, or N:M's N and M.
    #[getter]
    fn blocksize(this: &Bound<Self>) -> Option<(usize, usize)> {
        if let sg::Format::Bsr(pair) | sg::Format::Nm(pair) = value(this).format() {
            Some(pair.into())
        } else {
            None
        }
    }

    /// The element at one place along each axis, as a Python number. An absent one is 0.
    #[pyo3(signature = (*index))]
    fn get<'py>(this: &Bound<'py, Self>, index: Vec<Integers>) -> PyResult<Bound<'py, PyAny>> {
        let (a, index) =
            (value(this), index.into_iter().flat_map(|places| places.0).collect::<Vec<_>>());
        match a.dtype() {
            sg::DType::Bool => a.get::<bool>(&index).map_err(raise)?.into_bound_py_any(this.py()),
            dtype if dtype.is_float() => {
                a.get::<f64>(&index).map_err(raise)?.into_bound_py_any(this.py())
            }
            _ => a.get::<i64>(&index).map_err(raise)?.into_bound_py_any(this.py()),
        }
    }

    /// The same tensor as "coo", "csr", "csc", or the like of "bsr4x4" or "2:4".
    fn to_format(this: &Bound<Self>, format: Named<sg::Format>) -> PyResult<Any> {
        apply(this, |a| a.to_format(format.0))
    }

    /// The `nbytes` that it would have in that format, or None if it does not fit it.
    fn nbytes_as(this: &Bound<Self>, format: Named<sg::Format>) -> PyResult<Option<u128>> {
        value(this).nbytes_as(format.0).map_err(raise)
    }

    /// Lets go of its cached views and plans. Their memory is freed once no other tensor shares them.
    fn clear_plans(this: &Bound<Self>) -> PyResult<()> {
        this.as_super().get().change(Weight::clear_plans)
    }

    fn to_coo(this: &Bound<Self>) -> PyResult<Any> {
        apply(this, sg::SparseTensor::to_coo)
    }

    fn to_csr(this: &Bound<Self>) -> PyResult<Any> {
        apply(this, sg::SparseTensor::to_csr)
    }

    fn to_csc(this: &Bound<Self>) -> PyResult<Any> {
        apply(this, sg::SparseTensor::to_csc)
    }

    /// The same matrix in blocks of this height and width, filled with stored zeros.
    fn to_bsr(this: &Bound<Self>, blocksize: Shape) -> PyResult<Any> {
        let size = matrix_shape(if let [side] = blocksize.0[..] {
            Shape(vec![side; 2])
        } else {
            blocksize
        })?;
        apply(this, |a| a.to_bsr(size))
    }

    /// The same matrix with `n` entries in each group of `m` columns. A group with more is an error.
    fn to_nm(this: &Bound<Self>, n: Integer<usize>, m: Integer<usize>) -> PyResult<Any> {
        apply(this, |a| a.to_nm(n.0, m.0))
    }

    /// A copy as a SciPy array, of the same format and dtype where SciPy has them.
    fn to_scipy<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        exchange(this.py(), "to_scipy")?.call1((apply(this, sg::SparseTensor::for_scipy)?,))
    }

    /// The tensor without the entries whose magnitude is `threshold` or less.
    #[pyo3(signature = (threshold = 0.0))]
    fn drop_small(this: &Bound<Self>, threshold: f64) -> PyResult<Any> {
        apply(this, |a| a.drop_small(threshold))
    }

    /// The "sum", "mean", "max" or "min" of the stored entries alone. Where there are none it is 0.
    #[pyo3(signature = (reduce, axis = None, keepdims = false))]
    fn reduce_stored(
        this: &Bound<Self>,
        reduce: Named<sg::Aggregate>,
        axis: Option<Integers>,
        keepdims: bool,
    ) -> PyResult<Any> {
        apply(this, |a| a.reduce_stored(reduce.0, axes(axis, keepdims)))
    }

    /// The sum as a sparse tensor, for when a dense one would be too large.
    #[pyo3(signature = (axis, keepdims = false))]
    fn sparse_sum(this: &Bound<Self>, axis: Option<Integers>, keepdims: bool) -> PyResult<Any> {
        apply(this, |a| a.sparse_sum(axes(axis, keepdims)))
    }

    /// The entries on and below the diagonal `k` places above the main one.
    #[pyo3(signature = (k = Integer(0)), text_signature = "($self, k=0)")]
    fn tril(this: &Bound<Self>, k: Integer<isize>) -> PyResult<Any> {
        apply(this, |a| a.tril(k.0))
    }

    /// The entries on and above the diagonal `k` places above the main one.
    #[pyo3(signature = (k = Integer(0)), text_signature = "($self, k=0)")]
    fn triu(this: &Bound<Self>, k: Integer<isize>) -> PyResult<Any> {
        apply(this, |a| a.triu(k.0))
    }

    /// Each entry over the sum of its row or column, or "symmetric" `D^-1/2 A D^-1/2`.
    fn normalize(this: &Bound<Self>, degrees: Named<sg::Degrees>) -> PyResult<Any> {
        apply(this, |a| a.normalize(degrees.0))
    }

    /// Yields `self @ other` as (first row, sparse rows), each of at most `memory_limit` bytes.
    fn matmul_chunks(
        this: &Bound<Self>,
        other: Sparse,
        memory_limit: Integer<usize>,
    ) -> PyResult<ProductChunks> {
        let a = value(this);
        released(this.py(), || a.matmul_chunks(&other.0, memory_limit.0)).map(ProductChunks)
    }

    #[pyo3(signature = (*_args, **_options))]
    fn __array__(&self, _args: &Bound<PyAny>, _options: Option<&Bound<PyAny>>) -> PyResult<()> {
        needs_dense("NumPy takes no sparse tensor")
    }

    fn __bool__(&self) -> PyResult<bool> {
        needs_dense("a sparse tensor is neither true nor false")
    }

    fn __str__(this: &Bound<Self>) -> String {
        value(this).to_string()
    }
}

#[pyclass(module = "sievegrad")]
pub struct ProductChunks(sg::ProductChunks);

#[pymethods]
impl ProductChunks {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&mut self, py: Python) -> PyResult<Option<(usize, Any)>> {
        Ok(released(py, || self.0.next().transpose())?
            .map(|(first, rows)| (first, Any(rows.into()))))
    }
}
