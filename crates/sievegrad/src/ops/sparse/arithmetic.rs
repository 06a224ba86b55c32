//! Elementwise operations whose result is sparse.

use sievegrad_cpu::{List, Structure};

use crate::error::ensure;
use crate::ops::{Axes, IndexMap, Operand, scatter_sum};
use crate::sparse::{Keys, Kind, Merge, assemble, join, picked};
use crate::tensor::shape;
use crate::{Error, Format, Pattern, Result, SparseTensor, Tensor};

/// Which sums [`SparseTensor::normalize`] divides by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Degrees {
    /// `D^-1 A`, so that each row sums to 1.
    Rows,
    /// `A D^-1`, so that each column sums to 1.
    Columns,
    /// `D^-1/2 A D^-1/2` of a square matrix, by its row sums, which must not be negative.
    Symmetric,
}

/// `rows`, `columns` or `symmetric`.
impl std::str::FromStr for Degrees {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "rows" => Ok(Self::Rows),
            "columns" => Ok(Self::Columns),
            "symmetric" => Ok(Self::Symmetric),
            _ => Err(Error::Invalid(format!(
                "unknown normalization {name:?}; use rows, columns or symmetric"
            ))),
        }
    }
}

fn stays_sparse(op: &str, at_zero: &Tensor) -> Result<()> {
    let advice = "use map_values for the stored entries alone, or to_dense";
    ensure!(
        at_zero.eq(0)?.to_vec::<bool>()? == [true],
        DType,
        "{op} of a sparse tensor is not sparse; {advice}"
    );
    Ok(())
}

macro_rules! zero_preserving {
    ($($name:ident),*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($name), "`] of each element.")]
        pub fn $name(&self) -> Result<Self> {
            self.map_values(Tensor::$name)
        }
    )*};
}

#[allow(clippy::should_implement_trait)]
impl SparseTensor {
    zero_preserving!(neg, abs, sign, sqrt, sin, tanh, relu, gelu, expm1, log1p);

    /// An elementwise `function` of every element, named `op`. Unless it keeps 0 at 0, the result
    /// would not be sparse, and that is an error.
    pub fn map(&self, op: &str, function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        stays_sparse(op, &function(&self.zero()?)?)?;
        self.map_values(function)
    }

    /// An elementwise `function` of both, on the union of their patterns. It must keep 0 at 0.
    pub(crate) fn zip(
        &self,
        op: &str,
        other: &Self,
        function: fn(&Tensor, Operand) -> Result<Tensor>,
    ) -> Result<Self> {
        stays_sparse(op, &function(&self.zero()?, other.zero()?.into())?)?;
        let shape = shape::broadcast(op, self.shape(), other.shape())?;
        let (a, b) = (self.stretched(&shape)?, other.stretched(&shape)?);
        let both = a.detach().add(&b.detach())?;
        both.with_values(&function(
            &a.values_at(both.pattern())?,
            b.values_at(both.pattern())?.into(),
        )?)
    }

    fn zero(&self) -> Result<Tensor> {
        Tensor::zeros([1], self.dtype())?.to(self.device())
    }

    /// Each element to a positive power.
    pub fn pow(&self, exponent: impl Into<Operand>) -> Result<Self> {
        let exponent = exponent.into();
        self.map("this power", |x| x.pow(exponent.clone()))
    }

    /// [`Tensor::dropout`] of the stored values. Dropped entries stay stored, as zeros.
    pub fn dropout(&self, rate: f64, seed: u64) -> Result<Self> {
        self.map_values(|values| values.dropout(rate, seed))
    }

    /// The tensor without the entries whose magnitude is `threshold` or less.
    pub fn drop_small(&self, threshold: f64) -> Result<Self> {
        let a = self.row_major()?;
        if let (Kind::Listed(listing), Some(gpu)) = (&a.pattern().kind, a.device().resident()?) {
            let (layout, kept) =
                gpu.filter(listing.layout(), &a.values().is_above("drop_small", threshold)?.array)?;
            return Self::new(
                &Pattern::listing(layout, listing.format),
                &a.values().gather_by(&kept)?,
            );
        }
        a.only(List::collect(
            a.values().places_above("drop_small", threshold)?.iter().map(|&entry| entry as u32),
        )?)
    }

    /// Each stored entry times a number, or times its place in a dense tensor. They broadcast.
    pub fn mul(&self, other: impl Into<Operand>) -> Result<Self> {
        self.with_dense("mul", other.into(), |values, other| values.mul(other))
    }

    /// Each stored entry divided, as [`mul`](Self::mul) multiplies it.
    pub fn div(&self, other: impl Into<Operand>) -> Result<Self> {
        self.with_dense("div", other.into(), |values, other| values.div(other))
    }

    fn with_dense(
        &self,
        op: &str,
        other: Operand,
        combine: fn(&Tensor, Operand) -> Result<Tensor>,
    ) -> Result<Self> {
        match other {
            Operand::Tensor(dense) if dense.ndim() > 0 => {
                let a = self.stretched(&shape::broadcast(op, self.shape(), dense.shape())?)?;
                let at_entries = dense
                    .in_shape([dense.size()])?
                    .gather_by(&a.pattern().positions_in(dense.shape())?)?;
                a.map_values(|values| combine(values, at_entries.into()))
            }
            number => self.map_values(|values| combine(values, number)),
        }
    }

    /// `self + other`, on the union of their patterns. They broadcast. Sums of zero stay stored.
    pub fn add(&self, other: &SparseTensor) -> Result<Self> {
        if self.pattern().shares_entries_with(other.pattern()) {
            return self.on_shared_pattern(other, self.values().add(other.values())?);
        }
        self.values().array.backend_with("add", &other.values().array)?;
        let (shape, dtype) = (
            shape::broadcast("add", self.shape(), other.shape())?,
            self.dtype().promote(other.dtype()),
        );
        let prepare = |a: &Self| a.to_dtype(dtype)?.stretched(&shape)?.row_major();
        let (a, b) = (prepare(self)?, prepare(other)?);
        let merge = Merge::of([a.pattern(), b.pattern()], a.device())?;
        let [ours, theirs] = merge.union.maps.clone();
        let values = scatter_sum(&[(ours, a.values().clone()), (theirs, b.values().clone())], 0)?;
        Self::new(
            &merge.union.pattern.relabelled(Format::of_result([self.format(), other.format()])),
            &values,
        )
    }

    /// `self - other`, as [`add`](Self::add).
    pub fn sub(&self, other: &SparseTensor) -> Result<Self> {
        self.add(&other.to_dtype(self.dtype().promote(other.dtype()))?.neg()?)
    }

    /// The elementwise product, at the entries that both have. They broadcast.
    pub fn mul_sparse(&self, other: &SparseTensor) -> Result<Self> {
        if self.pattern().shares_entries_with(other.pattern()) {
            return self.on_shared_pattern(other, self.values().mul(other.values())?);
        }
        let shape = shape::broadcast("mul", self.shape(), other.shape())?;
        let (a, b, format) = (
            self.row_major()?,
            other.row_major()?,
            Format::of_result([self.format(), other.format()]),
        );
        let product = |[ours, theirs]: &[_; 2]| {
            a.values().gather_by(ours)?.mul(b.values().gather_by(theirs)?)
        };
        if a.shape() == b.shape() {
            let merge = Merge::of([a.pattern(), b.pattern()], a.device())?;
            let common = merge.intersection()?;
            return Self::new(&common.pattern.relabelled(format), &product(&common.maps)?);
        }
        // Entries pair up where they agree on the axes that neither is stretched along.
        let lists = [a.pattern().coordinates()?, b.pattern().coordinates()?];
        let along = |side: usize, axis: usize| {
            let (own, operand) =
                ((axis + lists[side].len()).checked_sub(shape.len())?, [&a, &b][side]);
            (operand.shape()[own] == shape[axis]).then(|| lists[side][own])
        };
        let shared: Vec<_> =
            (0..shape.len()).filter(|&axis| along(0, axis).and(along(1, axis)).is_some()).collect();
        let [ours, theirs] = [0, 1]
            .map(|side| shared.iter().filter_map(|&axis| along(side, axis)).collect::<Vec<_>>());
        let sizes: Vec<_> = shared.iter().map(|&axis| shape[axis]).collect();
        let pairs = join(&sizes, [&ours, &theirs], [a.nnz(), b.nnz()])?;
        let places = |axis| {
            (0..2)
                .find_map(|side| Some(picked(along(side, axis)?, &pairs[side])))
                .expect("one has the axis whole")
        };
        let places = (0..shape.len()).map(places).collect::<Result<_>>()?;
        let [ours, theirs] = pairs;
        assemble(
            &shape,
            places,
            &product(&[IndexMap::ascending(ours, a.nnz()), IndexMap::narrow(theirs, b.nnz())])?,
            format,
        )
    }

    /// A pattern that one has as COO and the other as CSR is CSR.
    fn on_shared_pattern(&self, other: &SparseTensor, values: Tensor) -> Result<Self> {
        if self.format() == Format::Coo { other } else { self }.with_values(&values)
    }

    /// A matrix with each entry divided by its `degrees`. A degree of 0 scales by 0.
    pub fn normalize(&self, degrees: Degrees) -> Result<Self> {
        let [rows, cols] = self.pattern().matrix("normalize")?;
        let fits = degrees != Degrees::Symmetric || rows == cols;
        ensure!(fits, Shape, "normalize: shape {:?} is not square", self.shape());
        if !Structure::dwarfs(rows.max(cols), 2 * self.nnz()) {
            return self.over_degrees(degrees, &|row| row);
        }
        // Only the nodes that have an entry get a degree.
        let (ordered, nnz) = (self.pattern().ordered_by(0)?, self.nnz());
        let by_rows = Pattern::from(ordered.listing.clone());
        let ends = List::joined(&by_rows.coordinates()?)?;
        let ranks = Keys::ranks(&[rows.max(cols)], &[&ends], 2 * nnz)?;
        let lists =
            vec![List::joined(&[&ranks.keys[..nnz]])?, List::joined(&[&ranks.keys[nnz..]])?];
        let compact =
            assemble(&[ranks.bound; 2], lists, &ordered.arrange(self.values())?, Format::Coo)?;
        let nodes = ranks.representatives(&ends)?;
        let normalized = compact.over_degrees(degrees, &|rank| nodes[rank] as usize)?;
        self.with_values(&ordered.restore(normalized.values())?)
    }

    /// `name` gives the number that the user knows a row by.
    fn over_degrees(&self, degrees: Degrees, name: &dyn Fn(usize) -> usize) -> Result<Self> {
        let steps = |values: &Tensor| {
            let a = self.with_values(values)?;
            let sums = a.sum(Axes::from(if degrees == Degrees::Columns { 0 } else { 1 }).keep())?;
            if degrees != Degrees::Symmetric {
                return Ok(a.mul(sums.power_or_zero(-1.0)?)?.values().clone());
            }
            let negative = sums.lt(0)?;
            if negative.sum(None)?.item()? {
                let row = name(negative.argmax(None)?.item::<i64>()? as usize);
                return Err(Error::Invalid(format!(
                    "normalize: in the adjacency matrix, the weights of row {row}, counted from 0, have a negative sum"
                )));
            }
            let scale = sums.power_or_zero(-0.5)?;
            Ok(a.mul(&scale)?.mul(scale.in_shape([scale.size()])?)?.values().clone())
        };
        self.map_values(|values| values.in_full_precision(steps))
    }
}
