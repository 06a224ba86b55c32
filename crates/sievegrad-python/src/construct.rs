//! Making tensors. `sievegrad._construct` gives these their public signatures.

use std::hash::{BuildHasher, RandomState};

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use sievegrad as sg;

use crate::convert::{Any, DType, Dense, Integer, Named, Shape, computed, matrix_shape};
use crate::error::raise;

/// A source of initial weights and of dropout seeds. The same seed gives the same run.
#[pyclass(module = "sievegrad")]
pub struct Rng(pub sg::Rng);

pub fn or_f32(dtype: Option<DType>) -> sg::DType {
    dtype.map_or(sg::DType::F32, |dtype| dtype.0)
}

#[pymethods]
impl Rng {
    /// Without a seed, every run differs.
    #[new]
    #[pyo3(signature = (seed = None))]
    pub fn new(seed: Option<Integer<u64>>) -> Self {
        Self(sg::Rng::new(seed.map_or_else(|| RandomState::new().hash_one(()), |seed| seed.0)))
    }

    /// A fresh seed, such as `dropout` takes.
    fn seed(&mut self) -> u64 {
        self.0.seed()
    }

    /// A tensor of values spread evenly from `low` to `high`.
    #[pyo3(signature = (shape, low = 0.0, high = 1.0, dtype = None))]
    fn uniform(
        &mut self,
        shape: Shape,
        low: f64,
        high: f64,
        dtype: Option<DType>,
    ) -> PyResult<Any> {
        Ok(Any(self.0.uniform(shape.0, low, high, or_f32(dtype)).map_err(raise)?.into()))
    }

    /// A tensor of standard normal values.
    #[pyo3(signature = (shape, dtype = None))]
    fn normal(&mut self, shape: Shape, dtype: Option<DType>) -> PyResult<Any> {
        Ok(Any(self.0.normal(shape.0, or_f32(dtype)).map_err(raise)?.into()))
    }
}

#[pyfunction]
pub fn random(
    py: Python,
    shape: Shape,
    density: f64,
    dtype: DType,
    seed: Integer<u64>,
    device: Named<sg::Device>,
) -> PyResult<Any> {
    computed(py, || sg::random_on(device.0, &shape.0, density, dtype.0, &mut sg::Rng::new(seed.0)))
}

#[pyfunction]
pub fn eye(
    py: Python,
    shape: Shape,
    offset: Integer<isize>,
    dtype: DType,
    device: Named<sg::Device>,
) -> PyResult<Any> {
    let shape = matrix_shape(shape)?;
    computed(py, || sg::eye_on(device.0, shape, offset.0, dtype.0))
}

#[pyfunction]
pub fn coo_of(py: Python, rows: Dense, cols: Dense, values: Dense, shape: Shape) -> PyResult<Any> {
    let shape = matrix_shape(shape)?;
    computed(py, || sg::coo_of(&rows.0, &cols.0, &values.0, shape))
}

#[pyfunction]
pub fn diags(
    py: Python,
    diagonals: Vec<Dense>,
    offsets: Vec<Integer<isize>>,
    shape: Option<Shape>,
) -> PyResult<Any> {
    let (diagonals, offsets): (Vec<_>, Vec<_>) = (
        diagonals.into_iter().map(|dense| dense.0).collect(),
        offsets.iter().map(|offset| offset.0).collect(),
    );
    let shape = shape.map(matrix_shape).transpose()?;
    computed(py, || sg::diags(&diagonals, &offsets, shape))
}

/// Contiguous index arrays of one type.
#[derive(FromPyObject)]
pub enum IndexArrays<'py> {
    Narrow(Vec<PyReadonlyArray1<'py, i32>>),
    Wide(Vec<PyReadonlyArray1<'py, i64>>),
}

#[pyfunction]
pub fn from_parts(
    py: Python,
    format: Named<sg::Format>,
    indices: IndexArrays,
    values: Dense,
    shape: Shape,
) -> PyResult<Any> {
    fn slices<'a, I: numpy::Element>(arrays: &'a [PyReadonlyArray1<I>]) -> PyResult<Vec<&'a [I]>> {
        Ok(arrays.iter().map(|array| array.as_slice()).collect::<Result<_, _>>()?)
    }
    match &indices {
        IndexArrays::Narrow(arrays) => slices(arrays).and_then(|lists| {
            computed(py, || sg::SparseTensor::from_parts(format.0, &lists, &values.0, &shape.0))
        }),
        IndexArrays::Wide(arrays) => slices(arrays).and_then(|lists| {
            computed(py, || sg::SparseTensor::from_parts(format.0, &lists, &values.0, &shape.0))
        }),
    }
}

/// The elements whose magnitude is above `threshold`, and any NaNs. A matrix is CSR.
#[pyfunction]
#[pyo3(signature = (x, threshold = 0.0))]
pub fn from_dense(py: Python, x: Dense, threshold: f64) -> PyResult<Any> {
    computed(py, || sg::from_dense(&x.0, threshold))
}

enum Entries {
    Real(sg::Builder<f64>),
    Whole(sg::Builder<i64>),
}

/// Collects entries one at a time, in any order. Those at one index are summed.
#[pyclass(module = "sievegrad")]
pub struct Builder {
    entries: Entries,
    dtype: sg::DType,
}

#[pymethods]
impl Builder {
    #[new]
    #[pyo3(signature = (shape, dtype = None))]
    fn new(shape: Shape, dtype: Option<DType>) -> PyResult<Self> {
        let dtype = dtype.map_or(sg::DType::F64, |dtype| dtype.0);
        let entries = if dtype.is_float() {
            sg::Builder::new(&shape.0).map(Entries::Real)
        } else {
            sg::Builder::new(&shape.0).map(Entries::Whole)
        };
        Ok(Self { entries: entries.map_err(raise)?, dtype })
    }

    /// Adds `value` to the element at `index`, such as (row, col).
    fn add(&mut self, index: Vec<Integer<usize>>, value: &Bound<PyAny>) -> PyResult<()> {
        let index: Vec<_> = index.iter().map(|place| place.0).collect();
        match (&mut self.entries, self.dtype) {
            (Entries::Real(entries), _) => entries.add(&index, value.extract()?),
            (Entries::Whole(entries), sg::DType::I32) => {
                entries.add(&index, value.extract::<Integer<i32>>()?.0.into())
            }
            (Entries::Whole(entries), _) => entries.add(&index, value.extract::<Integer<i64>>()?.0),
        }
        .map_err(raise)
    }

    /// The COO tensor of all entries so far. More may be added afterwards.
    fn build(&self, py: Python) -> PyResult<Any> {
        computed(py, || match &self.entries {
            Entries::Real(entries) => entries.build()?.to_dtype(self.dtype),
            Entries::Whole(entries) => entries.build()?.to_dtype(self.dtype),
        })
    }
}
