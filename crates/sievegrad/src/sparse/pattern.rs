//! Where a sparse tensor's entries are, in any format.

use std::fmt;
use std::sync::Arc;

use sievegrad_cpu::List;

use super::cache::Identity;
use super::coordinates::{Coordinates, borrowed};
use super::{Layout, Listing, Ordered, Packed};
use crate::backend::Packing;
use crate::budget::Held;
use crate::ops::IndexMap;
use crate::tensor::shape::{self, Shape};
use crate::{Device, Error, Result};

/// How a pattern lists its entries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// A place along each axis per entry, in row-major order. It has any rank, and its size does not
    /// depend on its shape.
    Coo,
    /// Compressed rows.
    Csr,
    /// Compressed columns.
    Csc,
    /// Compressed rows of blocks with this height and width. Blocks on the edges are cut to fit.
    /// Entries come block by block, and row by row within a block.
    Bsr([usize; 2]),
    /// N entries in each group of M columns, in row-major order.
    Nm([usize; 2]),
}

impl Format {
    /// The format of a result with a new pattern.
    pub(crate) fn of_result(operands: impl IntoIterator<Item = Format>) -> Format {
        if operands.into_iter().all(|format| format == Format::Coo) {
            Format::Coo
        } else {
            Format::Csr
        }
    }

    /// `coo`, `csr`, `csc`, `bsr` or `nm`.
    pub fn name(self) -> &'static str {
        match self {
            Format::Coo => "coo",
            Format::Csr => "csr",
            Format::Csc => "csc",
            Format::Bsr(_) => "bsr",
            Format::Nm(_) => "nm",
        }
    }
}

/// As `csr`, `bsr 4x4` or `2:4`.
impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Format::Bsr([height, width]) => f.pad(&format!("bsr {height}x{width}")),
            Format::Nm([kept, size]) => f.pad(&format!("{kept}:{size}")),
            _ => f.pad(self.name()),
        }
    }
}

/// As it prints, in any case. The space in `bsr 4x4` may be left out.
impl std::str::FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let pair = |text: &str, between| {
            let (first, second) = text.split_once(between)?;
            Some([first.trim().parse().ok()?, second.trim().parse().ok()?])
        };
        let name = text.to_ascii_lowercase();
        let plain = [Format::Coo, Format::Csr, Format::Csc]
            .into_iter()
            .find(|format| format.name() == name);
        plain
            .or_else(|| pair(name.strip_prefix("bsr")?, 'x').map(Format::Bsr))
            .or_else(|| pair(&name, ':').map(Format::Nm))
            .ok_or_else(|| {
                Error::Invalid(format!(
                    "unknown format {text:?}; use coo, csr, csc, or the like of bsr4x4 or 2:4"
                ))
            })
    }
}

/// Sorted, unique, in-range positions. It never changes, and clones share its cached plans.
#[derive(Clone)]
pub struct Pattern {
    shape: Shape,
    pub(crate) kind: Kind,
}

#[derive(Clone)]
pub(crate) enum Kind {
    Listed(Listing),
    Packed(Arc<Packed>),
    /// COO of any rank but 2.
    Tensor(Arc<Coordinates>),
}

impl From<Listing> for Pattern {
    fn from(listing: Listing) -> Self {
        Self {
            shape: listing.rows_first(listing.layout().shape)[..].into(),
            kind: Kind::Listed(listing),
        }
    }
}

impl From<Arc<Packed>> for Pattern {
    fn from(packed: Arc<Packed>) -> Self {
        Self { shape: packed.outline().1[..].into(), kind: Kind::Packed(packed) }
    }
}

impl Pattern {
    pub(crate) fn listing(layout: impl Into<Layout>, format: Format) -> Self {
        Listing::new(layout, format).into()
    }

    /// `lists` are sorted, unique and in range, and there are not two of them.
    pub(super) fn of_any_rank(shape: &[usize], lists: Vec<List<u32>>) -> Self {
        Self {
            shape: shape.into(),
            kind: Kind::Tensor(Arc::new(Coordinates { lists, identity: Identity::new() })),
        }
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of entries.
    pub fn nnz(&self) -> usize {
        match &self.kind {
            Kind::Listed(listing) => listing.layout().nnz,
            Kind::Packed(packed) => packed.outline().2,
            Kind::Tensor(coordinates) => coordinates.lists[0].len(),
        }
    }

    /// How the entries are listed.
    pub fn format(&self) -> Format {
        match &self.kind {
            Kind::Listed(listing) => listing.format,
            Kind::Packed(packed) => packed.outline().0,
            Kind::Tensor(_) => Format::Coo,
        }
    }

    /// For each axis, the place of each entry along it, in the format's order.
    pub fn coordinates(&self) -> Result<Vec<&[u32]>> {
        Ok(match &self.kind {
            Kind::Listed(listing) => listing
                .rows_first([listing.structure()?.entry_rows()?, listing.structure()?.columns()])
                .into(),
            Kind::Packed(packed) => packed.coordinates()?.into(),
            Kind::Tensor(coordinates) => borrowed(&coordinates.lists),
        })
    }

    /// A matrix's `[indptr, indices]`: by columns for CSC, of the blocks for BSR, and otherwise by rows.
    pub fn compressed(&self) -> Result<[&[u32]; 2]> {
        let structure = match (&self.kind, self.packing()) {
            (Kind::Listed(listing), _) => listing.structure()?,
            (_, Some(Packing::Blocks(blocks))) => blocks.grid(),
            (Kind::Packed(packed), _) => packed.ordered_by(0)?.listing.structure()?,
            (Kind::Tensor(_), _) => return Err(self.not_a_matrix("compressed")),
        };
        Ok([structure.offsets()?, structure.columns()])
    }

    /// The bytes of the format's own index arrays.
    pub fn nbytes(&self) -> usize {
        match &self.kind {
            Kind::Packed(packed) => packed.nbytes(),
            Kind::Listed(listing) if listing.format != Format::Coo => {
                (listing.layout().shape[0] + 1 + self.nnz()) * size_of::<u32>()
            }
            _ => self.shape.len() * self.nnz() * size_of::<u32>(),
        }
    }

    /// The host memory that cached views and plans take, beyond [`nbytes`](Self::nbytes).
    pub fn plan_nbytes(&self) -> usize {
        self.held().host.saturating_sub(self.nbytes())
    }

    pub(crate) fn held(&self) -> Held {
        match &self.kind {
            Kind::Listed(listing) => listing.held(),
            Kind::Packed(packed) => packed.held(),
            Kind::Tensor(_) => Held::on_host(self.nbytes()),
        }
    }

    /// The same entries for a tensor that goes to `device`. They share no plans, so that each
    /// device's memory goes with the last tensor on it.
    pub(crate) fn moved(&self, device: Device) -> Result<Pattern> {
        Ok(match &self.kind {
            Kind::Listed(listing) => {
                Self::listing(listing.layout().moved(device.home())?, listing.format)
            }
            Kind::Packed(packed) => Arc::new(packed.afresh()).into(),
            Kind::Tensor(_) => self.clone(),
        })
    }

    /// The same entries on `device`, with no plan even of the host's.
    pub(crate) fn bare(&self, device: Device) -> Result<Pattern> {
        match &self.kind {
            Kind::Listed(listing) => Self::listing(
                listing.structure()?.bare(listing.format != Format::Coo)?,
                listing.format,
            )
            .moved(device),
            _ => self.moved(device),
        }
    }

    pub(crate) fn packing(&self) -> Option<Packing<'_>> {
        if let Kind::Packed(packed) = &self.kind { Some(packed.packing()) } else { None }
    }

    /// Rows and columns, if it is a matrix.
    pub(crate) fn matrix(&self, op: &str) -> Result<[usize; 2]> {
        shape::matrix(op, &self.shape)
    }

    fn not_a_matrix(&self, op: &str) -> Error {
        self.matrix(op).expect_err("its rank is not 2")
    }

    /// A matrix's entries sorted by `axis`.
    pub(crate) fn ordered_by(&self, axis: usize) -> Result<Ordered> {
        match &self.kind {
            Kind::Listed(listing) => listing.ordered_by(axis),
            Kind::Packed(packed) => packed.ordered_by(axis).cloned(),
            Kind::Tensor(_) => Err(self.not_a_matrix("this operation")),
        }
    }

    /// The axis of a matrix that its entries are cheapest to sort by.
    pub(crate) fn major_axis(&self) -> usize {
        usize::from(self.format() == Format::Csc)
    }

    /// The same entries in row-major order, and the number that each has here if that differs.
    pub(crate) fn row_major(&self) -> Result<(Pattern, Option<Arc<IndexMap>>)> {
        if self.format() == Format::Coo {
            return Ok((self.clone(), None));
        }
        let Ordered { listing, sources } = self.ordered_by(0)?;
        Ok((listing.into(), sources))
    }

    /// What names the entries of a [`row_major`](Self::row_major) pattern.
    pub(crate) fn identity(&self) -> &Identity {
        match &self.kind {
            Kind::Listed(listing) => &listing.layout().identity,
            Kind::Tensor(coordinates) => &coordinates.identity,
            Kind::Packed(_) => unreachable!("a row-major pattern is not packed"),
        }
    }

    /// A row-major pattern as COO or, if it is a matrix, as CSR.
    pub(crate) fn relabelled(&self, format: Format) -> Pattern {
        if let Kind::Listed(listing) = &self.kind {
            listing.relabelled(format).into()
        } else {
            self.clone()
        }
    }

    /// Whether the two are known to list the same entries in the same order.
    pub(crate) fn shares_entries_with(&self, other: &Pattern) -> bool {
        match (&self.kind, &other.kind) {
            (Kind::Packed(ours), Kind::Packed(theirs)) => Arc::ptr_eq(ours, theirs),
            (Kind::Packed(_), _) | (_, Kind::Packed(_)) => false,
            _ => {
                std::ptr::eq(self.identity(), other.identity())
                    && self.major_axis() == other.major_axis()
            }
        }
    }

    /// Each entry's place in a flattened dense tensor of `shape`, which broadcasts to this one's.
    pub(crate) fn positions_in(&self, shape: &[usize]) -> Result<Arc<IndexMap>> {
        let (bound, strides) =
            (shape::element_count(shape)?, shape::strides(shape, self.shape.len()));
        if let (Kind::Listed(listing), [0, 1] | [1, 0]) = (&self.kind, &strides[..]) {
            return listing
                .layout()
                .along(usize::from(strides[listing.major_axis()] == 0))
                .cloned();
        }
        if let Kind::Listed(listing) = &self.kind
            && shape == self.shape()
            && u32::try_from(bound).is_ok()
            && let Some(gpu) = listing.layout().home.resident()?
        {
            return gpu.flattened(listing.layout(), listing.format == Format::Csc);
        }
        match self.coordinates()?[..] {
            [rows, cols] => {
                let position = |(&row, &col): (&u32, &u32)| {
                    row as usize * strides[0] + col as usize * strides[1]
                };
                IndexMap::collect(rows.iter().zip(cols).map(position), bound)
            }
            ref lists => {
                let position = |entry: usize| {
                    lists
                        .iter()
                        .zip(&strides)
                        .map(|(list, stride): (&&[u32], _)| list[entry] as usize * stride)
                        .sum()
                };
                IndexMap::collect((0..self.nnz()).map(position), bound)
            }
        }
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pattern(format={}, shape={:?}, nnz={})", self.format(), self.shape(), self.nnz())
    }
}
