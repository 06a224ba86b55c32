//! Block and N:M patterns. They are stored compactly, and make a CSR view when an op first needs one.

use std::sync::{Arc, OnceLock};

use sievegrad_cpu::{Blocks, Context, Groups, List};

use super::{Format, Listing, Ordered, cached};
use crate::Result;
use crate::backend::Packing;
use crate::backend::gpu::PackedCopies;
use crate::budget::Held;
use crate::ops::IndexMap;

#[expect(clippy::large_enum_variant, reason = "there is one per pattern, behind an Arc")]
enum Compact {
    Blocks(Blocks),
    Groups(Groups),
}

pub(crate) struct Packed {
    compact: Arc<Compact>,
    pub on_gpus: PackedCopies,
    /// The entries by rows, and by columns.
    views: [OnceLock<Ordered>; 2],
    /// Each entry's row and column, where they are not the view's.
    coordinates: OnceLock<[List<u32>; 2]>,
    /// The transposed blocks, and the number that each of their entries has here.
    transpose: OnceLock<(Arc<Packed>, Arc<IndexMap>)>,
}

impl From<Blocks> for Packed {
    fn from(blocks: Blocks) -> Self {
        Self::new(Compact::Blocks(blocks).into())
    }
}

impl From<Groups> for Packed {
    fn from(groups: Groups) -> Self {
        Self::new(Compact::Groups(groups).into())
    }
}

impl Packed {
    /// The same entries, with nothing cached.
    pub fn afresh(&self) -> Self {
        Self::new(self.compact.clone())
    }

    fn new(compact: Arc<Compact>) -> Self {
        Self {
            compact,
            on_gpus: Default::default(),
            views: Default::default(),
            coordinates: OnceLock::new(),
            transpose: OnceLock::new(),
        }
    }

    pub fn packing(&self) -> Packing<'_> {
        match &*self.compact {
            Compact::Blocks(blocks) => Packing::Blocks(blocks),
            Compact::Groups(groups) => Packing::Groups(groups),
        }
    }

    /// The format, the shape and the number of entries.
    pub fn outline(&self) -> (Format, [usize; 2], usize) {
        match &*self.compact {
            Compact::Blocks(blocks) => (Format::Bsr(blocks.size()), blocks.shape(), blocks.nnz()),
            Compact::Groups(groups) => (Format::Nm(groups.ratio()), groups.shape(), groups.nnz()),
        }
    }

    pub fn nbytes(&self) -> usize {
        match &*self.compact {
            Compact::Blocks(blocks) => {
                (blocks.grid().shape()[0] + 1 + blocks.grid().nnz()) * size_of::<u32>()
            }
            Compact::Groups(groups) => groups.mask().len(),
        }
    }

    pub fn held(&self) -> Held {
        let own = match &*self.compact {
            Compact::Blocks(blocks) => blocks.bytes_held(),
            Compact::Groups(_) => self.nbytes(),
        };
        let coordinates = self.coordinates.get().map_or(0, |[rows, _]| 2 * size_of_val(&rows[..]));
        let by_rows = self.views[0].get().map(|view| view.listing.held());
        // An N:M pattern's map by columns is its view's own.
        let maps = self.views.iter().filter(|_| matches!(*self.compact, Compact::Blocks(_)));
        let maps = maps.filter_map(|view| view.get()?.sources.as_ref()).map(|map| map.held());
        let transpose = self.transpose.get().map(|(packed, map)| packed.held() + map.held());
        Held { host: own + coordinates, device: self.on_gpus.bytes_held() }
            + maps.chain(by_rows).chain(transpose).sum()
    }

    pub fn ordered_by(&self, axis: usize) -> Result<&Ordered> {
        cached(&self.views[axis], || match (axis, &*self.compact) {
            (0, Compact::Groups(groups)) => {
                Ok(Ordered { listing: Listing::new(groups.by_rows()?, Format::Csr), sources: None })
            }
            (0, Compact::Blocks(blocks)) => {
                let (structure, sources) = blocks.by_rows()?;
                Ok(Ordered {
                    listing: Listing::new(structure, Format::Csr),
                    sources: Some(IndexMap::narrow(sources, blocks.nnz())),
                })
            }
            _ => {
                let by_rows = self.ordered_by(0)?;
                let mut by_columns = by_rows.listing.ordered_by(1)?;
                if let (Some(first), Some(second)) = (&by_rows.sources, &mut by_columns.sources) {
                    let (bound, first, entries) = (first.bound, first.rows()?, second.clone());
                    *second = IndexMap::collect(
                        entries.rows()?.iter().map(|entry| first.get(entry)),
                        bound,
                    )?;
                }
                Ok(by_columns)
            }
        })
    }

    pub fn coordinates(&self) -> Result<[&[u32]; 2]> {
        let view = self.ordered_by(0)?;
        let in_view =
            [view.listing.structure()?.entry_rows()?, view.listing.structure()?.columns()];
        let Some(sources) = &view.sources else { return Ok(in_view) };
        let restore = |places: &[u32]| {
            Ok::<_, crate::Error>(List::collect(
                sources.inverse()?.rows()?.iter().map(|entry| places[entry]),
            )?)
        };
        Ok(cached(&self.coordinates, || Ok([restore(in_view[0])?, restore(in_view[1])?]))?
            .each_ref()
            .map(|list| &list[..]))
    }

    /// A block pattern's transpose, and the number that each of its entries has here. The transpose
    /// of an N:M matrix is not N:M.
    pub fn transpose(&self) -> Result<Option<&(Arc<Packed>, Arc<IndexMap>)>> {
        let Compact::Blocks(blocks) = &*self.compact else { return Ok(None) };
        let transpose = || {
            let (transposed, sources) = blocks.transpose(&Context::default())?;
            Ok((Arc::new(transposed.into()), IndexMap::narrow(sources, blocks.nnz())))
        };
        cached(&self.transpose, transpose).map(Some)
    }
}
