//! Where a sparse tensor's entries are, and the analysis cached with that.

use std::fmt;
use std::sync::{Arc, OnceLock};

use sievegrad_cpu::{Context, Structure, zeroed_vec};

use crate::Result;
use crate::backend::gpu::StructureCopies;
use crate::ops::IndexMap;
use crate::tensor::shape;

/// How a pattern lists its entries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// A row and a column per entry, in row-major order. Its size does not depend on its shape.
    Coo,
    /// Compressed rows.
    Csr,
    /// Compressed columns.
    Csc,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Format::Coo => "coo",
            Format::Csr => "csr",
            Format::Csc => "csc",
        })
    }
}

/// Sorted, unique, in-range positions in a matrix. It never changes, and clones share its cached
/// plans, as do its transposes and its other formats.
#[derive(Clone)]
pub struct Pattern {
    orders: Arc<Orders>,
    /// Whether the entries are in the second of `orders`, which then exists.
    second: bool,
    format: Format,
}

/// One set of entries in both of its orders. Keeping them together means that no chain of
/// conversions computes a transpose twice, and that there are no cycles.
struct Orders {
    first: Layout,
    second: OnceLock<(Layout, Arc<IndexMap>)>,
    /// The inverse of the second order's map.
    back_to_first: OnceLock<Arc<IndexMap>>,
}

/// Entries in row-major order, as kernels take them. For CSC, this is the transposed matrix.
pub(crate) struct Layout {
    pub structure: Structure,
    #[cfg_attr(not(any(feature = "cuda", feature = "vulkan")), expect(dead_code))]
    pub on_gpus: StructureCopies,
}

impl From<Structure> for Layout {
    fn from(structure: Structure) -> Self {
        Self { structure, on_gpus: Default::default() }
    }
}

/// `OnceLock::get_or_try_init`, except that racing threads may both compute.
fn cached<T>(slot: &OnceLock<T>, compute: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(value) = slot.get() {
        return Ok(value);
    }
    let value = compute()?;
    Ok(slot.get_or_init(|| value))
}

impl Pattern {
    pub(crate) fn new(structure: Structure, format: Format) -> Self {
        let orders = Orders {
            first: structure.into(),
            second: OnceLock::new(),
            back_to_first: OnceLock::new(),
        };
        Self { orders: Arc::new(orders), second: false, format }
    }

    /// Rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        let [major, minor] = self.structure().shape();
        self.rows_first(major, minor)
    }

    /// The number of entries.
    pub fn nnz(&self) -> usize {
        self.structure().nnz()
    }

    /// How the entries are listed.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The row and the column of each entry, in the format's order.
    pub fn coordinates(&self) -> Result<[&[u32]; 2]> {
        Ok(self.rows_first(self.structure().entry_rows()?, self.structure().columns()))
    }

    /// `[indptr, indices]`: by columns for CSC, and otherwise by rows.
    pub fn compressed(&self) -> Result<[&[u32]; 2]> {
        Ok([self.structure().offsets()?, self.structure().columns()])
    }

    /// The bytes of the format's own index arrays.
    pub fn nbytes(&self) -> usize {
        let major =
            if self.format == Format::Coo { self.nnz() } else { self.structure().shape()[0] + 1 };
        (major + self.nnz()) * size_of::<u32>()
    }

    /// The host memory that cached transposes and plans take, beyond [`nbytes`](Self::nbytes).
    pub fn plan_nbytes(&self) -> usize {
        let Orders { first, second, back_to_first } = &*self.orders;
        let maps = usize::from(second.get().is_some()) + usize::from(back_to_first.get().is_some());
        let second = second.get().map_or(0, |(layout, _)| layout.structure.bytes_held());
        (first.structure.bytes_held() + second + maps * self.nnz() * size_of::<u32>())
            .saturating_sub(self.nbytes())
    }

    fn rows_first<T>(&self, major: T, minor: T) -> [T; 2] {
        if self.format == Format::Csc { [minor, major] } else { [major, minor] }
    }

    pub(crate) fn layout(&self) -> &Layout {
        match self.orders.second.get() {
            Some((layout, _)) if self.second => layout,
            _ => &self.orders.first,
        }
    }

    fn structure(&self) -> &Structure {
        &self.layout().structure
    }

    /// Whether the two are known to list the same entries in the same order.
    pub(crate) fn shares_entries_with(&self, other: &Pattern) -> bool {
        std::ptr::eq(self.layout(), other.layout())
            && (self.format == Format::Csc) == (other.format == Format::Csc)
    }

    /// The same layout, read as `format`.
    pub(crate) fn relabelled(&self, format: Format) -> Pattern {
        Self { format, ..self.clone() }
    }

    /// The transpose that keeps the order of the entries.
    pub(crate) fn transposed_view(&self) -> Pattern {
        self.relabelled(if self.format == Format::Csc { Format::Csr } else { Format::Csc })
    }

    /// This pattern as CSR if it is CSC and as CSC otherwise, and where each of those entries is here.
    pub(crate) fn in_other_order(&self) -> Result<(Pattern, &Arc<IndexMap>)> {
        let (orders, nnz) = (&*self.orders, self.nnz());
        let (_, to_second) = cached(&orders.second, || {
            let (structure, sources) = orders.first.structure.transpose(&Context::default())?;
            Ok((structure.into(), IndexMap::narrow(sources, nnz)))
        })?;
        let invert = || {
            let mut sources = zeroed_vec(nnz)?;
            (0..nnz).for_each(|entry| sources[to_second.get(entry)] = entry as u32);
            Ok(IndexMap::narrow(sources, nnz))
        };
        let sources = if self.second { cached(&orders.back_to_first, invert)? } else { to_second };
        Ok((Self { second: !self.second, ..self.transposed_view() }, sources))
    }

    /// Each entry's place in a flattened dense tensor of `shape`, which broadcasts to this one's.
    pub(crate) fn positions_in(&self, shape: &[usize]) -> Result<Arc<IndexMap>> {
        let bound = shape::element_count(shape)?;
        let (strides, [rows, cols]) = (shape::strides(shape, 2), self.coordinates()?);
        let position =
            |(&row, &col): (&u32, &u32)| row as usize * strides[0] + col as usize * strides[1];
        IndexMap::collect(rows.iter().zip(cols).map(position), bound)
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pattern(format={}, shape={:?}, nnz={})", self.format, self.shape(), self.nnz())
    }
}
