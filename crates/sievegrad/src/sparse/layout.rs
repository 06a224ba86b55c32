//! A matrix's entries in row-major order, wherever they are.

use std::sync::{Arc, OnceLock};

use sievegrad_cpu::{Context, List, Structure};

use super::cache::Identity;
use super::cached;
use crate::backend::gpu::StructureCopies;
use crate::budget::Held;
use crate::ops::IndexMap;
use crate::{DType, Device, Result, Tensor};

/// Entries as kernels take them. For CSC, this is the transposed matrix.
///
/// What follows from it alone, such as its transpose, is worked out at its `home`. Any other device
/// gets a copy when it first needs one, and so does the host if a GPU made it.
pub(crate) struct Layout {
    pub shape: [usize; 2],
    pub nnz: usize,
    pub home: Device,
    pub identity: Identity,
    on_host: OnceLock<Arc<Structure>>,
    pub on_gpus: StructureCopies,
    /// Each entry's row, and its column.
    maps: [OnceLock<Arc<IndexMap>>; 2],
}

impl From<Structure> for Layout {
    fn from(structure: Structure) -> Self {
        Self::around(Arc::new(structure), Device::Cpu)
    }
}

impl Layout {
    pub fn made_on(home: Device, shape: [usize; 2], nnz: usize, on_gpus: StructureCopies) -> Self {
        Self {
            shape,
            nnz,
            home,
            identity: Identity::new(),
            on_host: OnceLock::new(),
            on_gpus,
            maps: Default::default(),
        }
    }

    fn around(structure: Arc<Structure>, home: Device) -> Self {
        let (shape, nnz) = (structure.shape(), structure.nnz());
        Self { on_host: structure.into(), ..Self::made_on(home, shape, nnz, Default::default()) }
    }

    /// The same entries with another home. The two share only what the host has.
    pub fn moved(&self, home: Device) -> Result<Self> {
        Ok(Self::around(self.shared_structure()?.clone(), home))
    }

    /// The entries, on the host.
    pub fn structure(&self) -> Result<&Structure> {
        self.shared_structure().map(Arc::as_ref)
    }

    pub fn shared_structure(&self) -> Result<&Arc<Structure>> {
        cached(&self.on_host, || {
            let gpu = self.home.resident()?.expect("the host lacks only what a GPU made");
            let [rows, columns] = [0, 1].map(|axis| gpu.download(&*gpu.along(self, axis)?));
            Ok(Arc::new(
                Structure::from_coordinates(&Context::default(), self.shape, rows?, columns?)?.0,
            ))
        })
    }

    /// Each entry's place along `axis`.
    pub fn along(&self, axis: usize) -> Result<&Arc<IndexMap>> {
        cached(&self.maps[axis], || {
            if let Some(gpu) = self.home.resident()? {
                return gpu.along(self, axis);
            }
            let structure = self.structure()?;
            let places = if axis == 0 { structure.entry_rows()? } else { structure.columns() };
            Ok(IndexMap::narrow(List::joined(&[places])?, self.shape[axis]))
        })
    }

    /// Derives the offsets of the rows, unless they would cost far more than the entries.
    pub fn compress(&self) -> Result<()> {
        match self.home.resident()? {
            _ if Structure::dwarfs(self.shape[0], self.nnz) => Ok(()),
            Some(gpu) => gpu.compress(self),
            None => Ok(self.structure()?.offsets().map(drop)?),
        }
    }

    /// The transpose, and for each of its entries the number of that entry here.
    pub fn transpose(&self) -> Result<(Layout, Arc<IndexMap>)> {
        if let Some(gpu) = self.home.resident()? {
            return gpu.transpose(self);
        }
        let (structure, sources) = self.structure()?.transpose(&Context::default())?;
        Ok((structure.into(), IndexMap::narrow(sources, self.nnz)))
    }

    /// How many entries each row has, as i64 on `device`.
    pub fn row_lengths(&self, device: Device) -> Result<Tensor> {
        if let Some(gpu) = device.resident()? {
            return Tensor::from(gpu.row_lengths(self)?).to_dtype(DType::I64);
        }
        let offsets = self.structure()?.offsets()?;
        Tensor::from_fn([self.shape[0]], |row| i64::from(offsets[row + 1] - offsets[row]))?
            .to(device)
    }

    pub fn held(&self) -> Held {
        let host = self.on_host.get().map_or(0, |structure| structure.bytes_held());
        Held { host, device: self.on_gpus.bytes_held() }
            + self.maps.iter().filter_map(OnceLock::get).map(|map| map.held()).sum()
    }
}
