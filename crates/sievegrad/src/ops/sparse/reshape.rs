//! Rearranging a sparse tensor's axes. Each costs O(nnz), however large the shape.

use sievegrad_cpu::{Context, List, Structure};

use crate::error::ensure;
use crate::ops::IndexMap;
use crate::sparse::{Keys, Kind, assemble, check_shape, picked};
use crate::tensor::shape::{self, Shape, wide_count};
use crate::{Error, Format, Result, SparseTensor};

const U64: u128 = u64::MAX as u128;

impl SparseTensor {
    /// The tensor with its axes reversed. CSR becomes CSC and back in constant time; COO and BSR
    /// keep their format, and N:M becomes CSR.
    pub fn t(&self) -> Result<Self> {
        let values = &self.values().alias();
        match &self.pattern().kind {
            Kind::Tensor(_) => return self.permuted(&(0..self.ndim()).rev().collect::<Shape>()),
            Kind::Listed(listing) if listing.format != Format::Coo => {
                let other = if listing.format == Format::Csr { Format::Csc } else { Format::Csr };
                return Self::new(&listing.relabelled(other).into(), values);
            }
            Kind::Packed(packed) => {
                if let Some((transposed, order)) = packed.transpose()? {
                    return Self::new(&transposed.clone().into(), &values.gather_by(order)?);
                }
            }
            Kind::Listed(_) => {}
        }
        let ordered = self.pattern().ordered_by(1)?;
        Self::new(
            &ordered.listing.relabelled(Format::of_result([self.format()])).into(),
            &ordered.arrange(values)?,
        )
    }

    /// The tensor whose axis `n` is this one's `axes[n]`.
    pub fn permute(&self, axes: &[isize]) -> Result<Self> {
        self.permuted(&shape::resolve_order(axes, self.shape())?)
    }

    pub(super) fn last_axes_swapped(&self) -> Result<Self> {
        let mut order: Shape = (0..self.ndim()).collect();
        order.swap(self.ndim() - 2, self.ndim() - 1);
        self.permuted(&order)
    }

    pub(crate) fn permuted(&self, order: &[usize]) -> Result<Self> {
        match order {
            _ if order.is_sorted() => self.with_values(&self.values().alias()),
            [_, _] => self.t(),
            _ => {
                let lists = self.pattern().coordinates()?;
                let lists = order
                    .iter()
                    .map(|&axis| List::joined(&[lists[axis]]))
                    .collect::<Result<_, _>>()?;
                assemble(
                    &order.iter().map(|&axis| self.shape()[axis]).collect::<Shape>(),
                    lists,
                    self.values(),
                    Format::Coo,
                )
            }
        }
    }

    /// The same elements, in row-major order, in another shape.
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let (original, shape) = (self.shape(), shape.as_ref());
        if original == shape {
            return self.with_values(&self.values().alias());
        }
        let misfit =
            || Error::Shape(format!("reshape: shape {original:?} cannot become {shape:?}"));
        if wide_count(original) != wide_count(shape) {
            return Err(misfit());
        }
        check_shape("reshape", shape)?;
        let a = self.row_major()?;
        let (from, mut lists) = (a.pattern().coordinates()?, Vec::new());
        // Runs of axes whose sizes have equal products depend only on each other.
        let (mut old, mut new) = (0..0, 0..0);
        while new.end < shape.len() {
            (old, new) = (old.end..old.end, new.end..new.end + 1);
            while let (ours, theirs) =
                (wide_count(&original[old.clone()]), wide_count(&shape[new.clone()]))
                && ours != theirs
                && a.nnz() > 0
            {
                ensure!(
                    ours.and(theirs).is_some(),
                    Shape,
                    "reshape: shape {original:?} has too many elements to count"
                );
                *if ours < theirs { &mut old.end } else { &mut new.end } += 1;
                if old.end > original.len() || new.end > shape.len() {
                    return Err(misfit());
                }
            }
            let place = |entry: usize| {
                old.clone().fold(0u128, |place, axis| {
                    place * original[axis] as u128 + u128::from(from[axis][entry])
                })
            };
            for axis in new.clone() {
                let (stride, size) =
                    (wide_count(&shape[axis + 1..new.end]).unwrap_or(1), shape[axis] as u128);
                // Dividing in 128 bits takes several times as long.
                let along = |entry| match (place(entry), stride.max(size)) {
                    (place, _) if new.len() == 1 => place as u32,
                    (place @ ..=U64, ..=U64) => (place as u64 / stride as u64 % size as u64) as u32,
                    (place, _) => (place / stride % size) as u32,
                };
                let mut list = List::new(a.nnz())?;
                Context::default().split(&mut list, 64, 4 * a.nnz(), &|start, out| {
                    (start..).zip(out).for_each(|(entry, out)| *out = along(entry));
                });
                lists.push(list);
            }
        }
        // Counts that are too large to hold passed the first test unseen.
        if a.nnz() > 0 && wide_count(&original[old.end..]) != Some(1) {
            return Err(misfit());
        }
        assemble(shape, lists, a.values(), Format::of_result([self.format()]))
    }

    /// The tensor repeated along its axes of size 1, and along new leading ones, to fill `shape`.
    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let (original, shape) = (self.shape(), shape.as_ref());
        let fits = shape::broadcast("broadcast_to", original, shape)?[..] == *shape;
        ensure!(fits, Shape, "broadcast_to: shape {original:?} does not stretch to {shape:?}");
        self.with_values(&self.values().alias())?.stretched(shape)
    }

    /// [`broadcast_to`](Self::broadcast_to) a shape that is known to fit.
    pub(super) fn stretched(&self, shape: &[usize]) -> Result<Self> {
        if self.shape() == shape {
            return Ok(self.clone());
        }
        check_shape("broadcast_to", shape)?;
        let (lists, nnz) = (self.pattern().coordinates()?, self.nnz());
        let own = |axis: usize| {
            (axis + self.ndim())
                .checked_sub(shape.len())
                .filter(|&own| self.shape()[own] == shape[axis])
        };
        let count = (0..shape.len())
            .filter(|&axis| own(axis).is_none())
            .fold(nnz, |count, axis| count.saturating_mul(shape[axis]));
        Structure::check_count(count)?;
        // Copy after copy of all the entries.
        let (sources, mut period) = (List::collect((0..count).map(|at| (at % nnz) as u32))?, count);
        let along = |axis: usize| match own(axis) {
            Some(own) => picked(lists[own], &sources),
            None => {
                period /= shape[axis].max(1);
                Ok(List::collect((0..count).map(|at| (at / period % shape[axis]) as u32))?)
            }
        };
        let lists = (0..shape.len()).map(along).collect::<Result<_>>()?;
        assemble(
            shape,
            lists,
            &self.values().gather_by(&IndexMap::narrow(sources, nnz))?,
            Format::of_result([self.format()]),
        )
    }

    /// A stack of matrices as one block-diagonal matrix, with its entries in the same order.
    pub(crate) fn down_the_diagonal(&self) -> Result<Self> {
        if self.ndim() == 2 {
            return Ok(self.clone());
        }
        let (batch, lists) = (self.ndim() - 2, self.pattern().coordinates()?);
        let joined_with = |axis: usize| {
            let (sizes, lists) = (
                [&self.shape()[..batch], &[self.shape()[axis]]].concat(),
                [&lists[..batch], &[lists[axis]]].concat(),
            );
            Keys::flat(&sizes, &lists, self.nnz())
        };
        let (rows, cols) = (joined_with(batch)?, joined_with(batch + 1)?);
        assemble(&[rows.bound, cols.bound], vec![rows.keys, cols.keys], self.values(), Format::Coo)
    }
}
