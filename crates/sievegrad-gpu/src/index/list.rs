//! Numbers of 32 bits on a device.

use std::ops::Deref;
use std::sync::Arc;

use cubecl::prelude::*;

use crate::dense::{Part, Reduction};
use crate::element::{N, Stored};
use crate::kernel::{Grid, Types, Write, lane_below, launch};
use crate::{Buffer, Gpu, Kind, Result};

/// It promises nothing about its numbers: the types that hold one do. Clones share them.
#[derive(Clone)]
pub(crate) struct List(Arc<Buffer>);

impl From<Buffer> for List {
    fn from(buffer: Buffer) -> Self {
        Self(Arc::new(buffer))
    }
}

impl Deref for List {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        &self.0
    }
}

impl List {
    pub fn upload(gpu: &'static Gpu, numbers: &[u32]) -> Result<Self> {
        gpu.upload(bytemuck::cast_slice(numbers), Kind::I32).map(Self::from)
    }

    /// `len` numbers, all of which `fill` must write.
    pub fn made(
        gpu: &'static Gpu,
        len: usize,
        fill: impl FnOnce(&Buffer) -> Result<()>,
    ) -> Result<Self> {
        let [list] = Self::several(gpu, len, |[out]| fill(out))?;
        Ok(list)
    }

    /// [`made`](Self::made), for a kernel with several results.
    pub fn several<const COUNT: usize>(
        gpu: &'static Gpu,
        len: usize,
        fill: impl FnOnce([&Buffer; COUNT]) -> Result<()>,
    ) -> Result<[Self; COUNT]> {
        let lists = (0..COUNT).map(|_| gpu.allocate(&[len], Kind::I32).map(Self::from));
        let lists = lists.collect::<Result<Vec<_>>>()?;
        fill(std::array::from_fn(|n| &*lists[n]))?;
        Ok(std::array::from_fn(|n| lists[n].clone()))
    }

    /// `len` numbers from `start` on.
    pub fn counting(gpu: &'static Gpu, start: usize, len: usize) -> Result<Self> {
        // SAFETY: it has `len` numbers.
        Self::made(gpu, len, |out| unsafe {
            launch!(gpu, Grid::lanes(len), Types::INDICES, count_up(Write(out), len, start))
        })
    }

    pub fn bytes_held_alone(&self) -> u64 {
        if Arc::strong_count(&self.0) == 1 { self.bytes_held() } else { 0 }
    }

    pub fn to_vec(&self) -> Result<Vec<u32>> {
        let mut numbers = vec![0; self.len()];
        self.download(bytemuck::cast_slice_mut(&mut numbers))?;
        Ok(numbers)
    }

    /// Waits for one number.
    pub fn get(&self, index: usize) -> Result<usize> {
        let mut number = [0; 4];
        self.read(4 * index, &mut number)?;
        Ok(u32::from_ne_bytes(number) as usize)
    }

    /// Waits for the sum of numbers that are each below 2^31.
    pub fn total(&self) -> Result<u64> {
        let mut sum = [0; 8];
        self.reduce(Reduction::Sum, [1, self.len(), 1], Kind::I64)?.download(&mut sum)?;
        Ok(u64::from_ne_bytes(sum))
    }

    pub fn whole(&self) -> Part<'_> {
        Part { buffer: self, len: self.len(), shift: 0 }
    }

    /// `self * p + other * q + r`, which wraps.
    pub fn blended(&self, other: &List, [p, q, r]: [usize; 3]) -> Result<Self> {
        let (gpu, len) = (self.gpu(), self.len());
        other.expect(&[len], Kind::I32)?;
        // SAFETY: all three have `len` numbers.
        Self::made(gpu, len, |out| unsafe {
            launch!(
                gpu,
                Grid::lanes(len),
                Types::INDICES,
                blend_lists(self, other, Write(out), len, p, q, r)
            )
        })
    }

    /// The quotients and the remainders.
    pub fn divided(&self, divisor: usize) -> Result<[Self; 2]> {
        let (gpu, len) = (self.gpu(), self.len());
        // SAFETY: all three have `len` numbers.
        Self::several(gpu, len, |[quotients, remainders]| unsafe {
            launch!(
                gpu,
                Grid::lanes(len),
                Types::INDICES,
                divide_each(self, Write(quotients), Write(remainders), len, divisor)
            )
        })
    }

    /// For each number below `count`, how many of this list's are below it. They never fall.
    pub fn counts_below(&self, count: usize) -> Result<Self> {
        self.searched(count, 0)
    }

    /// For each number below `count`, the span that it is in, if spans start at this list's. They
    /// never fall, and the first is 0.
    pub fn spans(&self, count: usize) -> Result<Self> {
        self.searched(count, 1)
    }

    fn searched(&self, count: usize, skip: usize) -> Result<Self> {
        let (gpu, len) = (self.gpu(), self.len());
        // SAFETY: a search stays below `len`.
        Self::made(gpu, count, |out| unsafe {
            launch!(
                gpu,
                Grid::lanes(count),
                Types::INDICES,
                search_each(self, Write(out), count, len, skip)
            )
        })
    }

    /// The numbers at `places`.
    ///
    /// # Safety
    /// Those are below this list's length.
    pub unsafe fn at(&self, places: &List) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { places.rows_of(self, [1, self.len(), 1]) }.map(Self::from)
    }

    /// These rows of each slab of `x`, which is `[outer, bound, width]`.
    ///
    /// # Safety
    /// The numbers are below `bound`.
    pub unsafe fn rows_of(&self, x: &Buffer, shape: [usize; 3]) -> Result<Buffer> {
        let ([outer, bound, width], len) = (shape, self.len());
        x.expect(&shape, x.kind())?;
        let out = self.gpu().allocate(&[outer, len, width], x.kind())?;
        let types = Types::of(x.kind().bits()).across(width);
        let (count, vectors) = (out.len() / types.vector, width / types.vector);
        // SAFETY: the caller's promise, and the shape that was checked.
        unsafe {
            launch!(
                self.gpu(),
                Grid::lanes(count),
                types,
                copy_rows(self, x, Write(&out), count, len, bound, vectors)
            )?
        };
        Ok(out)
    }
}

/// How many of `list[start..end]`, which never fall, are below `number`, plus `start`.
#[cube]
pub(crate) fn count_below(list: &Array<u32>, start: usize, end: usize, number: u32) -> usize {
    let (mut low, mut high) = (start, end);
    while low < high {
        let middle = low + (high - low) / 2;
        let is_below = list[middle] < number;
        low = select(is_below, middle + 1, low);
        high = select(is_below, high, middle);
    }
    low
}

#[cube]
fn count_up(out: &mut Array<u32>, len: usize, start: usize) {
    let at = lane_below(len);
    out[at] = (start + at) as u32;
}

#[cube]
fn blend_lists(
    a: &Array<u32>,
    b: &Array<u32>,
    out: &mut Array<u32>,
    len: usize,
    p: usize,
    q: usize,
    r: usize,
) {
    let at = lane_below(len);
    out[at] = a[at] * p as u32 + b[at] * q as u32 + r as u32;
}

#[cube]
fn divide_each(
    list: &Array<u32>,
    quotients: &mut Array<u32>,
    remainders: &mut Array<u32>,
    len: usize,
    divisor: usize,
) {
    let at = lane_below(len);
    quotients[at] = list[at] / divisor as u32;
    remainders[at] = list[at] % divisor as u32;
}

#[cube]
fn search_each(list: &Array<u32>, out: &mut Array<u32>, count: usize, len: usize, skip: usize) {
    let at = lane_below(count);
    out[at] = (count_below(list, skip, len, (at + skip) as u32) - skip) as u32;
}

#[cube]
fn copy_rows(
    rows: &Array<u32>,
    source: &Array<Vector<Stored, N>>,
    out: &mut Array<Vector<Stored, N>>,
    count: usize,
    len: usize,
    bound: usize,
    vectors: usize,
) {
    let at = lane_below(count);
    let row = at / vectors;
    out[at] = source[(row / len * bound + rows[row % len] as usize) * vectors + at % vectors];
}
