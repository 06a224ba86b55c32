//! A matrix's entries listed by rows or by columns: COO, CSR and CSC.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use sievegrad_cpu::Structure;

use super::{Format, Layout, cached};
use crate::budget::Held;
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
    /// Whether a product has done without the second.
    was_spared: AtomicBool,
}

impl Listing {
    pub fn new(layout: impl Into<Layout>, format: Format) -> Self {
        Self {
            orders: Arc::new(Orders {
                first: layout.into(),
                second: OnceLock::new(),
                was_spared: AtomicBool::new(false),
            }),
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

    /// The entries, on the host.
    pub fn structure(&self) -> Result<&Structure> {
        self.layout().structure()
    }

    pub fn held(&self) -> Held {
        let second = self.orders.second.get().map(|(layout, map)| layout.held() + map.held());
        self.orders.first.held() + second.unwrap_or_default()
    }

    /// The same layout, read as `format`. Between CSC and the others, that transposes.
    pub fn relabelled(&self, format: Format) -> Self {
        Self { format, ..self.clone() }
    }

    /// Whether the other order is wanted for the first time, so that it may never be again.
    pub fn can_spare_transpose(&self) -> bool {
        self.orders.second.get().is_none() && !self.orders.was_spared.swap(true, Relaxed)
    }

    /// The entries sorted by `axis`.
    pub fn ordered_by(&self, axis: usize) -> Result<Ordered> {
        if axis == self.major_axis() {
            return Ok(Ordered { listing: self.relabelled(Format::Csr), sources: None });
        }
        let (_, to_second) = cached(&self.orders.second, || self.orders.first.transpose())?;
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
