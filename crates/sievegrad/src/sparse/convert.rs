//! Changes of format. Each gathers or scatters the values, so each is differentiable.

use std::cmp::Ordering;

use super::{Format, Pattern, SparseTensor};
use crate::error::ensure;
use crate::ops::IndexMap;
use crate::{DType, Device, Result, Tensor};

impl SparseTensor {
    /// The same matrix in `format`.
    pub fn to_format(&self, format: Format) -> Result<Self> {
        if format == self.format() {
            return Ok(self.clone());
        }
        if (format == Format::Csc) == (self.format() == Format::Csc) {
            return Self::new(&self.pattern.relabelled(format), &self.values.alias());
        }
        let (pattern, sources) = self.pattern.in_other_order()?;
        Self::new(&pattern.relabelled(format), &self.values.gather_by(sources)?)
    }

    /// The same matrix as COO.
    pub fn to_coo(&self) -> Result<Self> {
        self.to_format(Format::Coo)
    }

    /// The same matrix as CSR.
    pub fn to_csr(&self) -> Result<Self> {
        self.to_format(Format::Csr)
    }

    /// The same matrix as CSC.
    pub fn to_csc(&self) -> Result<Self> {
        self.to_format(Format::Csc)
    }

    /// The transpose. CSR becomes CSC and back in constant time; COO stays COO.
    pub fn t(&self) -> Result<Self> {
        let view = Self::new(&self.pattern.transposed_view(), &self.values.alias())?;
        if self.format() == Format::Coo { view.to_coo() } else { Ok(view) }
    }

    /// The matrix with its zeros written out.
    pub fn to_dense(&self) -> Result<Tensor> {
        self.values.scatter_by(&self.pattern.positions_in(&self.shape())?)?.reshape(self.shape())
    }

    /// The same entries as `dtype`.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        self.map_values(|values| values.to_dtype(dtype))
    }

    /// The same entries on `device`.
    pub fn to(&self, device: Device) -> Result<Self> {
        self.map_values(|values| values.to(device))
    }

    /// This matrix's elements at the entries of `pattern`, in its order: 0 where none is stored.
    pub fn values_at(&self, pattern: &Pattern) -> Result<Tensor> {
        check_same_shape(&self.shape(), pattern)?;
        let alike = self.to_format(pattern.format())?;
        if alike.pattern.shares_entries_with(pattern) {
            return Ok(alike.values);
        }
        let [ours, theirs] = common_entries([&alike.pattern, pattern])?;
        let shared = alike.values.gather_by(&IndexMap::narrow(ours, self.nnz()))?;
        match theirs.len() == pattern.nnz() {
            true => Ok(shared),
            false => shared.scatter_by(&IndexMap::narrow(theirs, pattern.nnz())),
        }
    }
}

impl Tensor {
    /// This matrix's elements at the entries of `pattern`, in its order.
    pub fn values_at(&self, pattern: &Pattern) -> Result<Tensor> {
        check_same_shape(self.shape(), pattern)?;
        self.reshape([self.size()])?.gather_by(&pattern.positions_in(self.shape())?)
    }
}

fn check_same_shape(shape: &[usize], pattern: &Pattern) -> Result<()> {
    ensure!(
        shape == pattern.shape(),
        Shape,
        "shape {shape:?} does not fit a sparse tensor of shape {:?}",
        pattern.shape()
    );
    Ok(())
}

/// The numbers, in each pattern, of the entries that both have. They are in one format.
fn common_entries(patterns: [&Pattern; 2]) -> Result<[Vec<u32>; 2]> {
    let [a, b] = patterns.map(|pattern| &pattern.layout().structure);
    let (a_rows, b_rows) = (a.entry_rows()?, b.entry_rows()?);
    let (mut i, mut j, mut in_a, mut in_b) = (0, 0, Vec::new(), Vec::new());
    while i < a.nnz() && j < b.nnz() {
        match (a_rows[i], a.columns()[i]).cmp(&(b_rows[j], b.columns()[j])) {
            Ordering::Less => i += 1,
            Ordering::Greater => j += 1,
            Ordering::Equal => {
                in_a.push(i as u32);
                in_b.push(j as u32);
                (i, j) = (i + 1, j + 1);
            }
        }
    }
    Ok([in_a, in_b])
}
