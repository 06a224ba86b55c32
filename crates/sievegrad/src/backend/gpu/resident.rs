//! Patterns on a GPU, and its upkeep.

use std::sync::Arc;

use sievegrad_cpu::List;
use sievegrad_gpu::{self as kernels, Arrangement, Buffer, Indices, Structure};

use super::{Adapter, Compact, buffer, kind_of};
use crate::backend::{Arranged, Packing, Resident};
use crate::ops::IndexMap;
use crate::sparse::{Layout, Packed};
use crate::tensor::Array;
use crate::vendor::{Job, Rival, Timer};
use crate::{DType, DeviceMemory, Result};

impl Adapter {
    fn derived(&self, (structure, sources): (Structure, Indices)) -> (Layout, Arc<IndexMap>) {
        (self.layout(structure), self.index_map(sources))
    }
}

impl Resident for Adapter {
    fn memory(&self) -> Result<DeviceMemory> {
        let kernels::Usage { total, available, largest_buffer, used, peak, downloaded } =
            self.gpu.usage()?;
        Ok(DeviceMemory { total, available, largest_buffer, used, peak, downloaded })
    }

    fn set_memory_limit(&self, bytes: u64) -> Result<()> {
        Ok(self.gpu.set_memory_limit(bytes)?)
    }

    fn padded(&self, bytes: usize) -> usize {
        Buffer::bytes_for(bytes) as usize
    }

    fn supports(&self, dtype: DType) -> bool {
        self.gpu.supports(kind_of(dtype))
    }

    fn use_tensor_cores(&self, uses: bool) -> bool {
        self.gpu.use_tensor_cores(uses)
    }

    fn upload_layout(&self, layout: &Layout, per_entry: bool) -> Result<()> {
        self.structure_with(layout, per_entry).map(drop)
    }

    fn packed_buffers(&self, packed: &Packed) -> Vec<usize> {
        match packed.packing() {
            Packing::Blocks(blocks) => {
                let (bands, count) = (blocks.grid().shape()[0], blocks.grid().nnz());
                vec![4 * (bands + 1), 4 * bands, 4 * count]
            }
            Packing::Groups(groups) if groups.ratio()[1] <= kernels::Groups::LONGEST => {
                vec![groups.mask().len()]
            }
            Packing::Groups(groups) => vec![4 * (groups.shape()[0] + 1), 4 * groups.nnz()],
        }
    }

    fn upload_packed(&self, packed: &Packed) -> Result<()> {
        match *self.compact(packed)? {
            Compact::Neither => self.upload_layout(packed.ordered_by(0)?.layout(), false),
            _ => Ok(()),
        }
    }

    fn download(&self, map: &IndexMap) -> Result<List<u32>> {
        let indices = self.indices(map)?;
        Self::fetched(map.len(), |list| indices.download(list))
    }

    fn checked(
        &self,
        x: &Array,
        bound: usize,
        from_the_end: bool,
    ) -> Result<Option<Arc<IndexMap>>> {
        Ok(Indices::checked(buffer(x), bound, from_the_end)?.map(|made| self.index_map(made)))
    }

    fn inverse(&self, map: &IndexMap) -> Result<Arc<IndexMap>> {
        Ok(self.index_map(self.indices(map)?.inverse()?))
    }

    fn one_per_row(&self, columns: &IndexMap) -> Result<Arc<IndexMap>> {
        Ok(self.index_map(self.indices(columns)?.one_per_row()?))
    }

    fn along(&self, layout: &Layout, axis: usize) -> Result<Arc<IndexMap>> {
        Ok(self.index_map(self.structure(layout)?.along(axis)?))
    }

    fn flattened(&self, layout: &Layout, by_columns: bool) -> Result<Arc<IndexMap>> {
        Ok(self.index_map(self.structure(layout)?.flattened(by_columns)?))
    }

    fn compress(&self, layout: &Layout) -> Result<()> {
        Ok(self.structure(layout)?.compress()?)
    }

    fn row_lengths(&self, layout: &Layout) -> Result<Array> {
        Ok(self.array(self.structure(layout)?.row_lengths()?, &layout.shape[..1], DType::I32))
    }

    fn arrange(&self, rows: &IndexMap, columns: &IndexMap) -> Result<(Layout, Arranged)> {
        let (structure, arrangement) =
            Structure::arranged(&*self.indices(rows)?, &*self.indices(columns)?)?;
        let arranged = match arrangement {
            Arrangement::Sorted(sources) => Arranged::Sorted(self.index_map(sources)),
            Arrangement::Merged(entries) => Arranged::Merged(self.index_map(entries)),
        };
        Ok((self.layout(structure), arranged))
    }

    fn transpose(&self, layout: &Layout) -> Result<(Layout, Arc<IndexMap>)> {
        Ok(self.derived(self.structure(layout)?.transposed()?))
    }

    fn where_set(&self, flags: &Array, shape: [usize; 2]) -> Result<(Layout, Arc<IndexMap>)> {
        Ok(self.derived(Structure::where_set(buffer(flags), shape)?))
    }

    fn filter(&self, layout: &Layout, flags: &Array) -> Result<(Layout, Arc<IndexMap>)> {
        Ok(self.derived(self.structure(layout)?.filtered(buffer(flags))?))
    }

    fn diagonal(&self, shape: [usize; 2], start: [usize; 2], len: usize) -> Result<Layout> {
        Ok(self.layout(Structure::diagonal(self.gpu, shape, start, len)?))
    }

    fn random(
        &self,
        shape: [usize; 2],
        nnz: usize,
        dtype: DType,
        seeds: &mut dyn FnMut() -> u64,
    ) -> Result<(Layout, Array)> {
        let values = self.gpu.random_values(nnz, self.kind(dtype)?, seeds())?;
        Ok((
            self.layout(Structure::random(self.gpu, shape, nnz, seeds)?),
            self.array(values, &[nnz], dtype),
        ))
    }

    fn union(&self, both: [&Layout; 2]) -> Result<(Layout, [Arc<IndexMap>; 2])> {
        let [a, b] = self.structures(both)?;
        let (union, places) = a.union(&b)?;
        Ok((self.layout(union), places.map(|made| self.index_map(made))))
    }

    fn paths(&self, factors: [&Layout; 2]) -> Result<usize> {
        let [a, b] = self.structures(factors)?;
        Ok(a.paths_into(&b)? as usize)
    }

    fn product(&self, factors: [&Layout; 2], room: usize) -> Result<Layout> {
        let [a, b] = self.structures(factors)?;
        Ok(self.layout(a.product(&b, room as u64)?))
    }

    fn product_row_lengths(&self, factors: [&Layout; 2], room: usize) -> Result<List<u32>> {
        let [a, b] = self.structures(factors)?;
        Self::fetched(factors[0].shape[0], |lengths| {
            a.product_row_lengths(&b, room as u64, lengths)
        })
    }

    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    fn rivals(&self, job: Job, timer: Timer) -> Result<Vec<Rival>> {
        #[cfg(feature = "cuda")]
        if let crate::Device::Cuda(_) = self.device {
            return self.nvidia_rivals(job, timer);
        }
        Ok(Vec::new())
    }
}
