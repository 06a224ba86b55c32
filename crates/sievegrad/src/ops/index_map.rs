//! Lists of row numbers, checked once, for gathering and scattering by.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use sievegrad_cpu::{Arrangement, List, Rows};

use crate::backend::gpu::IndexCopies;
use crate::budget::Held;
use crate::sparse::cached;
use crate::tensor::{Array, shape};
use crate::{Device, Result};

/// Row numbers, all below `bound`. Whoever makes one has seen to that.
pub(crate) struct IndexMap {
    pub id: u64,
    /// Those that were made on a GPU come to the host only if they are asked for.
    positions: OnceLock<Positions>,
    home: Device,
    len: usize,
    pub bound: usize,
    /// Whether the numbers are known never to fall.
    pub ascending: bool,
    /// A byte for each number below the bound, and the bit that is set in those that are listed.
    pub marks: Option<(Arc<List<u8>>, u8)>,
    inverse: OnceLock<Arc<IndexMap>>,
    pub on_gpus: IndexCopies,
}

enum Positions {
    Narrow(List<u32>),
    /// For positions in a flattened matrix, which can pass 2^32.
    Wide(List<usize>),
    Run(Range<usize>),
}

impl Positions {
    fn rows(&self) -> Rows<'_> {
        match self {
            Positions::Narrow(positions) => Rows::Narrow(positions),
            Positions::Wide(positions) => Rows::Wide(positions),
            Positions::Run(positions) => Rows::Run(positions.clone()),
        }
    }
}

impl IndexMap {
    pub fn narrow(positions: List<u32>, bound: usize) -> Arc<Self> {
        Self::new(positions.is_sorted(), Positions::Narrow(positions), bound)
    }

    /// [`narrow`](Self::narrow), for numbers that are known not to fall.
    pub fn ascending(positions: List<u32>, bound: usize) -> Arc<Self> {
        Self::new(true, Positions::Narrow(positions), bound)
    }

    /// [`ascending`](Self::ascending), with its [`marks`](Self::marks).
    pub fn marked(positions: List<u32>, tags: &Arc<List<u8>>, bit: u8) -> Arc<Self> {
        let mut map = Self::ascending(positions, tags.len());
        Arc::get_mut(&mut map).expect("it is new").marks = Some((tags.clone(), bit));
        map
    }

    pub fn run(positions: Range<usize>, bound: usize) -> Arc<Self> {
        Self::new(true, Positions::Run(positions), bound)
    }

    /// For each position that was given, which of the `count` entries it became.
    pub fn targets_of(arrangement: Arrangement, count: usize) -> Result<Arc<Self>> {
        Ok(match arrangement {
            Arrangement::Unchanged => Self::run(0..count, count),
            Arrangement::Sorted(sources) => Self::narrow(sources, count).inverse()?.clone(),
            Arrangement::Merged(entries) => Self::narrow(entries, count),
        })
    }

    pub fn collect(
        positions: impl ExactSizeIterator<Item = usize>,
        bound: usize,
    ) -> Result<Arc<Self>> {
        if u32::try_from(bound).is_ok() {
            return Ok(Self::narrow(
                List::collect(positions.map(|position| position as u32))?,
                bound,
            ));
        }
        let positions = List::collect(positions)?;
        Ok(Self::new(positions.is_sorted(), Positions::Wide(positions), bound))
    }

    fn new(ascending: bool, positions: Positions, bound: usize) -> Arc<Self> {
        let len = positions.rows().count();
        Arc::new(Self {
            positions: positions.into(),
            ascending,
            ..Self::empty(Device::Cpu, len, bound)
        })
    }

    #[cfg(feature = "_gpu")]
    pub fn made_on(home: Device, len: usize, bound: usize, on_gpus: IndexCopies) -> Arc<Self> {
        Arc::new(Self { on_gpus, ..Self::empty(home, len, bound) })
    }

    fn empty(home: Device, len: usize, bound: usize) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            positions: OnceLock::new(),
            home,
            len,
            bound,
            ascending: false,
            marks: None,
            inverse: OnceLock::new(),
            on_gpus: Default::default(),
        }
    }

    /// The numbers, on the host.
    pub fn rows(&self) -> Result<Rows<'_>> {
        let download = || {
            let gpu = self.home.resident()?.expect("the host lacks only what a GPU made");
            gpu.download(self).map(Positions::Narrow)
        };
        cached(&self.positions, download).map(Positions::rows)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// What undoes this map, which is a permutation of a pattern's entries.
    pub fn inverse(&self) -> Result<&Arc<IndexMap>> {
        cached(&self.inverse, || {
            if let Some(gpu) = self.home.resident()? {
                return gpu.inverse(self);
            }
            let mut list = List::new(self.bound)?;
            let sources = &mut list[..];
            self.rows()?
                .iter()
                .enumerate()
                .for_each(|(index, position)| sources[position] = index as u32);
            Ok(Self::narrow(list, self.bound))
        })
    }

    /// The memory that it and its inverse take.
    pub fn held(&self) -> Held {
        let host = match self.positions.get() {
            Some(Positions::Narrow(positions)) => size_of_val(&positions[..]),
            Some(Positions::Wide(positions)) => size_of_val(&positions[..]),
            _ => 0,
        };
        Held { host, device: self.on_gpus.bytes_held() }
            + self.inverse.get().map(|inverse| inverse.held()).unwrap_or_default()
    }

    /// These places along `axis` of `x`, which has `bound` of them, off the graph.
    pub fn pick(&self, x: &Array, axis: usize) -> Result<Array> {
        let shape = shape::resized(&x.shape, axis, self.len());
        shape::element_count(&shape)?;
        Ok(x.sibling(
            x.backend()?.gather(self, x, shape::around(&x.shape, axis, axis + 1))?,
            &shape,
        ))
    }
}
