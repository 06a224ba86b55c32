//! A matrix's entries listed by rows or by columns: COO, CSR and CSC.

use std::sync::{Arc, OnceLock};

use sievegrad_cpu::{Context, List, Structure};

use super::cache::Identity;
use super::{Format, cached};
use crate::backend::gpu::StructureCopies;
use crate::ops::IndexMap;
use crate::tensor::Array;
use crate::{Result, Tensor};

/// Clones share all that is cached, as do its transposes and its other formats.
#[derive(Clone)]
pub(crate) struct Listing {
    orders: Arc<Orders>,
    /// Whether the entries are in the second of `orders`, which then exists.
    second: bool,
    pub format: Format,
}

/// One set of entries in both of its orders. Keeping them together means that no chain of
/// conversions computes a transpose twice, and that there are no cycles.
struct Orders {
    first: Layout,
    second: OnceLock<(Layout, Arc<IndexMap>)>,
}

/// Entries in row-major order, as kernels take them. For CSC, this is the transposed matrix.
pub(crate) struct Layout {
    pub structure: Structure,
    pub identity: Identity,
    /// Each entry's row, and its column.
    maps: [OnceLock<Arc<IndexMap>>; 2],
    #[cfg_attr(not(any(feature = "cuda", feature = "vulkan")), expect(dead_code))]
    pub on_gpus: StructureCopies,
}

impl From<Structure> for Layout {
    fn from(structure: Structure) -> Self {
        Self {
            structure,
            identity: Identity::new(),
            maps: Default::default(),
            on_gpus: Default::default(),
        }
    }
}

impl Layout {
    /// Each entry's place along `axis`.
    pub fn along(&self, axis: usize) -> Result<&Arc<IndexMap>> {
        cached(&self.maps[axis], || {
            let places =
                if axis == 0 { self.structure.entry_rows()? } else { self.structure.columns() };
            Ok(IndexMap::narrow(List::joined(&[places])?, self.structure.shape()[axis]))
        })
    }

    fn bytes_held(&self) -> usize {
        self.structure.bytes_held()
            + self.maps.iter().filter_map(OnceLock::get).map(|map| map.bytes_held()).sum::<usize>()
    }
}

impl Listing {
    pub fn new(structure: Structure, format: Format) -> Self {
        Self {
            orders: Arc::new(Orders { first: structure.into(), second: OnceLock::new() }),
            second: false,
            format,
        }
    }

    /// The axis that the entries are sorted by.
    pub fn major_axis(&self) -> usize {
        usize::from(self.format == Format::Csc)
    }

    /// Two things given for the major axis and the minor one, for rows and for columns.
    pub fn rows_first<T>(&self, [major, minor]: [T; 2]) -> [T; 2] {
        if self.format == Format::Csc { [minor, major] } else { [major, minor] }
    }

    pub fn layout(&self) -> &Layout {
        match self.orders.second.get() {
            Some((layout, _)) if self.second => layout,
            _ => &self.orders.first,
        }
    }

    pub fn structure(&self) -> &Structure {
        &self.layout().structure
    }

    pub fn bytes_held(&self) -> usize {
        let second = self
            .orders
            .second
            .get()
            .map_or(0, |(layout, map)| layout.bytes_held() + map.bytes_held());
        self.orders.first.bytes_held() + second
    }

    /// The same layout, read as `format`. Between CSC and the others, that transposes.
    pub fn relabelled(&self, format: Format) -> Self {
        Self { format, ..self.clone() }
    }

    /// The entries sorted by `axis`.
    pub fn ordered_by(&self, axis: usize) -> Result<Ordered> {
        if axis == self.major_axis() {
            return Ok(Ordered { listing: self.relabelled(Format::Csr), sources: None });
        }
        let (_, to_second) = cached(&self.orders.second, || {
            let (structure, sources) = self.orders.first.structure.transpose(&Context::default())?;
            let nnz = structure.nnz();
            Ok((structure.into(), IndexMap::narrow(sources, nnz)))
        })?;
        let sources = if self.second { to_second.inverse()? } else { to_second };
        Ok(Ordered {
            listing: Self { second: !self.second, ..self.relabelled(Format::Csr) },
            sources: Some(sources.clone()),
        })
    }
}

/// A pattern's entries in an order that a kernel wants: the CSR view of any format.
#[derive(Clone)]
pub(crate) struct Ordered {
    /// CSR: of the transpose, if the entries are sorted by column.
    pub listing: Listing,
    /// The number that each entry has in the pattern, unless that is its number here.
    pub sources: Option<Arc<IndexMap>>,
}

impl Ordered {
    pub fn layout(&self) -> &Layout {
        self.listing.layout()
    }

    /// The pattern's `values` in this order.
    pub fn arrange(&self, values: &Tensor) -> Result<Tensor> {
        self.sources
            .as_ref()
            .map_or_else(|| Ok(values.clone()), |sources| values.gather_by(sources))
    }

    /// [`arrange`](Self::arrange) off the graph. The copy is kept with the values.
    pub fn arrange_array(&self, values: &Array) -> Result<Array> {
        self.sources
            .as_ref()
            .map_or_else(|| Ok(values.clone()), |sources| values.reordered(sources))
    }

    /// `values` that are in this order, in the pattern's.
    pub fn restore(&self, values: &Tensor) -> Result<Tensor> {
        self.sources
            .as_ref()
            .map_or_else(|| Ok(values.clone()), |sources| values.gather_by(sources.inverse()?))
    }

    pub fn restore_array(&self, values: Array) -> Result<Array> {
        Ok(self.restore(&values.into())?.array)
    }
}
