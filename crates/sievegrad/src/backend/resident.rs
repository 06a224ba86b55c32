//! What a GPU does besides arithmetic: work on patterns whose results stay there, and its own upkeep.
//! The host's twin of each step stands beside its caller.

use std::sync::Arc;

use sievegrad_cpu::List;

use crate::ops::IndexMap;
use crate::sparse::{Layout, Packed};
use crate::tensor::Array;
use crate::vendor::{Job, Rival, Timer};
use crate::{DType, DeviceMemory, Result};

/// How values follow positions that were put in order.
#[cfg_attr(not(feature = "_gpu"), expect(dead_code))]
pub(crate) enum Arranged {
    /// For each entry, the position that it came from.
    Sorted(Arc<IndexMap>),
    /// For each position, the entry that it is added to.
    Merged(Arc<IndexMap>),
}

/// A layout, and the number that each of its entries has in something else.
type Derived = (Layout, Arc<IndexMap>);

pub(crate) trait Resident: Sync {
    fn memory(&self) -> Result<DeviceMemory>;

    fn set_memory_limit(&self, bytes: u64) -> Result<()>;

    /// What a buffer with this many bytes of contents takes.
    fn padded(&self, bytes: usize) -> usize;

    fn supports(&self, dtype: DType) -> bool;

    /// Gives whether there are any.
    fn use_tensor_cores(&self, uses: bool) -> bool;

    /// Uploads each entry's row, or else each row's offset, and the columns.
    fn upload_layout(&self, layout: &Layout, per_entry: bool) -> Result<()>;

    /// The lengths in bytes of the buffers that [`upload_packed`](Self::upload_packed) makes.
    fn packed_buffers(&self, packed: &Packed) -> Vec<usize>;

    fn upload_packed(&self, packed: &Packed) -> Result<()>;

    fn download(&self, map: &IndexMap) -> Result<List<u32>>;

    /// The integers of `x` as row numbers, or `None` if one is out of range.
    fn checked(&self, x: &Array, bound: usize, from_the_end: bool)
    -> Result<Option<Arc<IndexMap>>>;

    fn inverse(&self, map: &IndexMap) -> Result<Arc<IndexMap>>;

    /// The places in a flattened matrix of column `columns[i]` of each row `i`.
    fn one_per_row(&self, columns: &IndexMap) -> Result<Arc<IndexMap>>;

    /// Each entry's place along `axis`.
    fn along(&self, layout: &Layout, axis: usize) -> Result<Arc<IndexMap>>;

    /// Each entry's place in the flattened matrix, or in its flattened transpose.
    fn flattened(&self, layout: &Layout, by_columns: bool) -> Result<Arc<IndexMap>>;

    /// Derives the offsets of the rows.
    fn compress(&self, layout: &Layout) -> Result<()>;

    /// As i32.
    fn row_lengths(&self, layout: &Layout) -> Result<Array>;

    fn arrange(&self, rows: &IndexMap, columns: &IndexMap) -> Result<(Layout, Arranged)>;

    fn transpose(&self, layout: &Layout) -> Result<Derived>;

    /// The elements of a matrix of bools that are true, and their places once it is flattened.
    fn where_set(&self, flags: &Array, shape: [usize; 2]) -> Result<Derived>;

    /// The entries whose bools are true.
    fn filter(&self, layout: &Layout, flags: &Array) -> Result<Derived>;

    fn diagonal(&self, shape: [usize; 2], start: [usize; 2], len: usize) -> Result<Layout>;

    /// `nnz` positions and values for them, from the `seeds` that it draws.
    fn random(
        &self,
        shape: [usize; 2],
        nnz: usize,
        dtype: DType,
        seeds: &mut dyn FnMut() -> u64,
    ) -> Result<(Layout, Array)>;

    /// The entries that either has, and the place among those of each one's entries.
    fn union(&self, both: [&Layout; 2]) -> Result<(Layout, [Arc<IndexMap>; 2])>;

    /// How many terms the product of the two has.
    fn paths(&self, factors: [&Layout; 2]) -> Result<usize>;

    /// The entries of the product of the two, found within `room` bytes.
    fn product(&self, factors: [&Layout; 2], room: usize) -> Result<Layout>;

    fn product_row_lengths(&self, factors: [&Layout; 2], room: usize) -> Result<List<u32>>;

    /// The vendor's routines for `job`, each timed. There are none but on CUDA.
    fn rivals(&self, job: Job, timer: Timer) -> Result<Vec<Rival>>;
}
