//! Data without history: what back ends read and return.

use std::sync::{Arc, OnceLock};

use sievegrad_cpu::{Buffer, List, PackedValues, Scalar};

use super::shape::{Shape, element_count};
use crate::backend::{Backend, gpu};
use crate::budget::Held;
use crate::error::ensure;
use crate::ops::IndexMap;
use crate::{DType, Device, Result};

/// Contiguous row-major elements on some device. Clones share them, and nothing writes to
/// shared ones.
#[derive(Clone)]
pub(crate) struct Array {
    storage: Arc<Storage>,
    pub shape: Shape,
    pub dtype: DType,
}

struct Storage {
    memory: Memory,
    device: Device,
    /// These elements in another order, and the id of that order.
    reordered: OnceLock<(u64, Array)>,
    packed: PackedValues,
    /// These elements as row numbers on a GPU, and whether negative ones counted from the end.
    as_indices: OnceLock<(bool, Arc<IndexMap>)>,
}

pub(crate) enum Memory {
    Host(Buffer),
    /// Host memory of another library's.
    Lent(Box<dyn AsRef<[u8]> + Send + Sync>),
    #[cfg_attr(not(feature = "_gpu"), expect(dead_code))]
    Gpu(gpu::Buffer),
}

impl Memory {
    /// Host memory for `shape`, which `fill` must overwrite.
    pub fn filled<T: bytemuck::Pod>(
        shape: &[usize],
        fill: impl FnOnce(&mut [T]) -> Result<()>,
    ) -> Result<Memory> {
        let mut buffer = Buffer::new::<T>(element_count(shape)?)?;
        fill(buffer.as_mut_slice())?;
        Ok(Memory::Host(buffer))
    }
}

impl Array {
    pub fn new(memory: Memory, shape: &[usize], dtype: DType, device: Device) -> Self {
        let storage = Arc::new(Storage {
            memory,
            device,
            reordered: OnceLock::new(),
            packed: Default::default(),
            as_indices: OnceLock::new(),
        });
        Self { storage, shape: shape.into(), dtype }
    }

    /// A result on this array's device, of its dtype.
    pub fn sibling(&self, memory: Memory, shape: &[usize]) -> Self {
        Self::new(memory, shape, self.dtype, self.device())
    }

    pub fn reshaped(&self, shape: &[usize]) -> Self {
        Self { storage: self.storage.clone(), shape: shape.into(), dtype: self.dtype }
    }

    /// The same elements in memory of their own, with nothing cached.
    pub fn copy(&self) -> Result<Self> {
        Ok(self.sibling(self.backend()?.concat(&[self], 1)?, &self.shape))
    }

    pub fn shares_elements_with(&self, other: &Array) -> bool {
        Arc::ptr_eq(&self.storage, &other.storage)
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn device(&self) -> Device {
        self.storage.device
    }

    pub fn memory(&self) -> &Memory {
        &self.storage.memory
    }

    /// The elements of an array that a host back end was handed.
    pub fn host<T: Scalar>(&self) -> &[T] {
        bytemuck::cast_slice(self.bytes())
    }

    /// The same, as bytes.
    pub fn bytes(&self) -> &[u8] {
        match self.memory() {
            Memory::Host(buffer) => buffer.as_slice(),
            Memory::Lent(lender) => (**lender).as_ref(),
            Memory::Gpu(_) => unreachable!("the operands' devices were compared"),
        }
    }

    fn is_sole_owner(&mut self) -> bool {
        Arc::get_mut(&mut self.storage).is_some_and(|own| !matches!(own.memory, Memory::Lent(_)))
    }

    /// Puts `rows` in place of those that `map` names: in place, if nothing shares these elements.
    pub fn overwrite_rows(&mut self, map: &IndexMap, rows: &Array) -> Result<()> {
        let backend = self.backend()?;
        if !self.is_sole_owner() {
            *self = self.copy()?;
        }
        let storage = Arc::get_mut(&mut self.storage).expect("a fresh copy is not shared");
        (storage.reordered, storage.packed, storage.as_indices) = Default::default();
        backend.overwrite_rows(&mut storage.memory, map, rows)
    }

    /// The elements of an array on the host, as a copy unless it alone owns them.
    pub fn into_buffer(mut self) -> Result<Buffer> {
        if !self.is_sole_owner() {
            return Ok(List::joined(&[self.bytes()])?.into_buffer()?);
        }
        match Arc::into_inner(self.storage).map(|storage| storage.memory) {
            Some(Memory::Host(buffer)) => Ok(buffer),
            _ => unreachable!("it is the only owner, and on the host"),
        }
    }

    pub fn backend(&self) -> Result<Backend> {
        self.device().backend()
    }

    /// The back end for an op on both arrays.
    pub fn backend_with(&self, op: &str, other: &Array) -> Result<Backend> {
        let (ours, theirs) = (self.device(), other.device());
        ensure!(
            ours == theirs,
            Device,
            "{op}: the operands are on {ours} and {theirs}; move one of them with to()"
        );
        self.backend()
    }

    pub fn to(&self, device: Device) -> Result<Array> {
        if device == self.device() {
            return Ok(self.clone());
        }
        let bytes = self.len() * self.dtype.size();
        let memory = match self.memory() {
            Memory::Host(_) | Memory::Lent(_) => {
                device.backend()?.upload(self.bytes(), self.dtype)?
            }
            Memory::Gpu(buffer) if device == Device::Cpu => {
                Memory::Host(gpu::download(buffer, bytes)?)
            }
            Memory::Gpu(_) => return self.to(Device::Cpu)?.to(device),
        };
        Ok(Self::new(memory, &self.shape, self.dtype, device))
    }

    /// The rows in `order`, kept for as long as these elements live if it is the first asked for.
    pub fn reordered(&self, order: &IndexMap) -> Result<Array> {
        if let Some((_, array)) = self.storage.reordered.get().filter(|(id, _)| *id == order.id) {
            return Ok(array.reshaped(&self.shape));
        }
        let array = order.pick(self, 0)?;
        let _ = self.storage.reordered.set((order.id, array.clone()));
        Ok(array)
    }

    /// Where SpMV keeps its own arrangement of these elements.
    pub fn packed(&self) -> &PackedValues {
        &self.storage.packed
    }

    /// These integers as row numbers below `bound`, if they are on a GPU and all in range. They are
    /// checked there, once. With `from_the_end`, negative ones count back from the bound.
    pub fn as_resident_indices(
        &self,
        bound: usize,
        from_the_end: bool,
    ) -> Result<Option<Arc<IndexMap>>> {
        let is_candidate = self.dtype.is_integer() && u32::try_from(bound).is_ok();
        let Some(gpu) = self.device().resident()?.filter(|_| is_candidate) else { return Ok(None) };
        let kept = self.storage.as_indices.get();
        if let Some((_, map)) = kept.filter(|(own, map)| (*own, map.bound) == (from_the_end, bound))
        {
            return Ok(Some(map.clone()));
        }
        let checked = gpu.checked(self, bound, from_the_end)?;
        Ok(checked.inspect(|map| drop(self.storage.as_indices.set((from_the_end, map.clone())))))
    }

    /// The memory of these elements, and of the copies that are kept with them.
    pub fn held(&self) -> Held {
        let Storage { memory, reordered, packed, as_indices, .. } = &*self.storage;
        let own = match memory {
            Memory::Host(_) | Memory::Lent(_) => {
                Held::on_host(self.len() * self.dtype.size() + packed.bytes())
            }
            Memory::Gpu(buffer) => Held { host: 0, device: buffer.bytes_held() as usize },
        };
        own + reordered.get().map(|(_, copy)| copy.held()).unwrap_or_default()
            + as_indices.get().map(|(_, map)| map.held()).unwrap_or_default()
    }
}
