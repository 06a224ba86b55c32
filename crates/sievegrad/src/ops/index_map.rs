//! Lists of row numbers, checked once, for gathering and scattering by.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use sievegrad_cpu::{List, Rows};

use crate::Result;
use crate::backend::gpu::IndexCopies;
use crate::sparse::cached;
use crate::tensor::{Array, shape};

/// Row numbers, all below `bound`. Whoever makes one has seen to that.
pub(crate) struct IndexMap {
    pub id: u64,
    positions: Positions,
    pub bound: usize,
    /// Whether the numbers never fall.
    pub ascending: bool,
    /// A byte for each number below the bound, and the bit that is set in those that are listed.
    pub marks: Option<(Arc<List<u8>>, u8)>,
    inverse: OnceLock<Arc<IndexMap>>,
    #[cfg_attr(not(any(feature = "cuda", feature = "vulkan")), expect(dead_code))]
    pub on_gpus: IndexCopies,
}

enum Positions {
    Narrow(List<u32>),
    /// For positions in a flattened matrix, which can pass 2^32.
    Wide(List<usize>),
    Run(Range<usize>),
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
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Arc::new(Self {
            id,
            positions,
            bound,
            ascending,
            marks: None,
            inverse: OnceLock::new(),
            on_gpus: Default::default(),
        })
    }

    pub fn rows(&self) -> Rows<'_> {
        match &self.positions {
            Positions::Narrow(positions) => Rows::Narrow(positions),
            Positions::Wide(positions) => Rows::Wide(positions),
            Positions::Run(positions) => Rows::Run(positions.clone()),
        }
    }

    pub fn len(&self) -> usize {
        self.rows().count()
    }

    pub fn get(&self, index: usize) -> usize {
        self.rows().get(index)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> {
        let rows = self.rows();
        (0..rows.count()).map(move |index| rows.get(index))
    }

    /// What undoes this map, which is a permutation of a pattern's entries.
    pub fn inverse(&self) -> Result<&Arc<IndexMap>> {
        cached(&self.inverse, || {
            let mut list = List::new(self.bound)?;
            let sources = &mut list[..];
            self.iter().enumerate().for_each(|(index, position)| sources[position] = index as u32);
            Ok(Self::narrow(list, self.bound))
        })
    }

    /// The host memory that it and its inverse take.
    pub fn bytes_held(&self) -> usize {
        let own = match self.rows() {
            Rows::Narrow(positions) => size_of_val(positions),
            Rows::Wide(positions) => size_of_val(positions),
            Rows::Run(_) => 0,
        };
        own + self.inverse.get().map_or(0, |inverse| inverse.bytes_held())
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
