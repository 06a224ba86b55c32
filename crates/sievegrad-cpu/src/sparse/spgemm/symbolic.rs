//! Where a product's entries are.
//!
//! A row's columns are marked in a bitmap, which gives them back in order with no sorting. A row
//! with a few columns far apart is sorted instead.

use std::ops::Range;

use crate::context::take_front;
use crate::sparse::structure::{Rows, Structure, StructureError, entries_of};
use crate::{Context, List, OutOfMemory, zeroed_vec};

/// Columns under one word of the bitmap's summary.
const SUMMARY_SHIFT: u32 = 12;
/// Scanning this many words of the summary costs as much as sorting one column does.
const SCANS_PER_PRODUCT: usize = 8;
/// Rows of the right factor are packed into words if each is used this often on average.
const PACKED_FROM_USES: usize = 4;
/// Columns written per word whether it has them or not, to spare a mispredicted loop.
const OVERRUN: usize = 4;

/// The structure of `a @ b`. A result with too many entries is refused before it is allocated.
///
/// If room for every partial product takes more than `scratch_bytes`, a first pass counts.
pub fn product_structure(
    cx: &Context,
    a: &Structure,
    b: &Structure,
    scratch_bytes: usize,
) -> Result<Structure, StructureError> {
    let product = Product::new(cx, a, b)?;
    Structure::check_count(product.sum(|row| row.longest as usize))?;
    let mut rooms: Vec<usize> =
        product.parts.iter().map(|rows| product.most_entries(rows.clone())).collect();
    let counts_first =
        rooms.iter().sum::<usize>() > (scratch_bytes / size_of::<u32>()).min(Structure::LIMIT);
    if counts_first {
        let lengths = product.row_lengths(cx)?;
        rooms = product
            .parts
            .iter()
            .map(|rows| lengths[rows.clone()].iter().map(|&n| n as usize).sum())
            .collect();
        Structure::check_count(rooms.iter().sum())?;
    }

    let (mut found, mut offsets) = (List::new(rooms.iter().sum())?, List::new(a.shape()[0] + 1)?);
    let (mut later, mut later_lengths, mut jobs) = (&mut found[..], &mut offsets[1..], Vec::new());
    for (rows, room) in product.parts.iter().zip(rooms) {
        let lengths = take_front(&mut later_lengths, rows.len());
        jobs.push((Marks::new(product.cols)?, rows.clone(), lengths, take_front(&mut later, room)));
    }
    cx.each(&mut jobs, &|(marks, rows, lengths, out)| {
        let len = cx.isa.vectorize(
            #[inline(always)]
            || product.scan::<true>(marks, rows.clone(), lengths, out),
        );
        *out = take_front(out, len);
    });
    let columns = match counts_first {
        true => found,
        false => {
            let parts: Vec<&[u8]> = jobs.iter().map(|job| bytemuck::cast_slice(job.3)).collect();
            let mut columns = List::new(jobs.iter().map(|job| job.3.len()).sum())?;
            crate::concat(cx, &parts, 1, bytemuck::cast_slice_mut(&mut columns));
            columns
        }
    };
    offsets[0] = 0;
    offsets.iter_mut().fold(0, |total, length| {
        *length += total;
        *length
    });
    Ok(Structure::trusted([a.shape()[0], product.cols], Rows::Offsets(offsets), columns))
}

/// How many entries each row of `a @ b` has. Their total may be of any size.
pub fn product_row_lengths(
    cx: &Context,
    a: &Structure,
    b: &Structure,
) -> Result<List<u32>, OutOfMemory> {
    Product::new(cx, a, b)?.row_lengths(cx)
}

/// What is known of a result's row from the ends of the rows that make it up.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Outline {
    /// At most the right factor's nnz.
    products: u32,
    longest: u32,
    first: u32,
    last: u32,
}

/// A structure's rows as runs of 64 columns, so that a cluster is marked at once.
struct Words {
    offsets: List<u32>,
    numbers: List<u32>,
    bits: List<u64>,
}

struct Product<'a> {
    a: (&'a [u32], &'a [u32]),
    b: (&'a [u32], &'a [u32]),
    cols: usize,
    outlines: List<Outline>,
    words: Option<Words>,
    /// Each task's rows.
    parts: Vec<Range<usize>>,
}

impl<'a> Product<'a> {
    fn new(cx: &Context, a: &'a Structure, b: &'a Structure) -> Result<Self, OutOfMemory> {
        let ([rows, depth], cols) = (a.shape(), b.shape()[1]);
        assert_eq!(depth, b.shape()[0]);
        let (a, b) = ((a.offsets()?, a.columns()), (b.offsets()?, b.columns()));
        let mut outlines = List::new(rows)?;
        cx.split(&mut outlines, 64, 2 * a.1.len() + rows, &|start, outlines: &mut [Outline]| {
            for (row, out) in (start..).zip(outlines) {
                let mut outline = Outline { products: 0, longest: 0, first: u32::MAX, last: 0 };
                for &k in &a.1[entries_of(a.0, row)] {
                    if let columns @ ([first, .., last] | [first @ last]) =
                        &b.1[entries_of(b.0, k as usize)]
                    {
                        outline.products += columns.len() as u32;
                        outline.longest = outline.longest.max(columns.len() as u32);
                        (outline.first, outline.last) =
                            (outline.first.min(*first), outline.last.max(*last));
                    }
                }
                *out = outline;
            }
        });
        let mut product = Self { a, b, cols, outlines, words: None, parts: Vec::new() };
        let products = product.sum(|row| row.products as usize);
        if products > PACKED_FROM_USES * (b.1.len() + depth) {
            product.words = Some(Words::new(b)?);
        }
        let (work, mut done, mut first) = (products + 8 * rows, 0, 0);
        let tasks = cx.tasks_for(work);
        for (row, outline) in product.outlines.iter().enumerate() {
            done += outline.products as usize + 8;
            if done >= work.div_ceil(tasks) * (product.parts.len() + 1) || row + 1 == rows {
                product.parts.push(std::mem::replace(&mut first, row + 1)..row + 1);
            }
        }
        Ok(product)
    }

    fn sum(&self, of: impl Fn(&Outline) -> usize) -> usize {
        self.outlines.iter().map(of).sum()
    }

    fn most_entries(&self, rows: Range<usize>) -> usize {
        let most = |row: &Outline| {
            (row.products as usize).min(row.last.saturating_sub(row.first) as usize + 1)
        };
        self.outlines[rows].iter().map(most).sum()
    }

    fn row_lengths(&self, cx: &Context) -> Result<List<u32>, OutOfMemory> {
        let (mut lengths, mut jobs) = (List::new(self.outlines.len())?, Vec::new());
        let mut later = &mut lengths[..];
        for rows in &self.parts {
            jobs.push((Marks::new(self.cols)?, rows.clone(), take_front(&mut later, rows.len())));
        }
        cx.each(&mut jobs, &|(marks, rows, lengths)| {
            cx.isa.vectorize(
                #[inline(always)]
                || self.scan::<false>(marks, rows.clone(), lengths, &mut []),
            );
        });
        Ok(lengths)
    }

    /// Finds each row's length and, if it `WRITES`, its columns. Returns the total.
    #[inline(always)]
    fn scan<const WRITES: bool>(
        &self,
        marks: &mut Marks,
        rows: Range<usize>,
        lengths: &mut [u32],
        out: &mut [u32],
    ) -> usize {
        let (a, b, mut len) = (self.a, self.b, 0);
        let (bitmap, summary, few) =
            (&mut marks.bitmap[..], &mut marks.summary[..], &mut marks.few);
        let words = self
            .words
            .as_ref()
            .map(|words| (&words.offsets[..], &words.numbers[..], &words.bits[..]));
        for ((row, outline), length) in rows.clone().zip(&self.outlines[rows]).zip(lengths) {
            let (before, inner) = (len, a.1[entries_of(a.0, row)].iter().map(|&k| k as usize));
            let span = (outline.first >> SUMMARY_SHIFT) as usize
                ..(outline.last >> SUMMARY_SHIFT) as usize + 1;
            if outline.products == outline.longest
                || span.len() > SCANS_PER_PRODUCT * outline.products as usize
            {
                few.clear();
                inner.for_each(|k| few.extend_from_slice(&b.1[entries_of(b.0, k)]));
                few.sort_unstable();
                few.dedup();
                len += few.len();
                if WRITES {
                    out[before..len].copy_from_slice(few);
                }
            } else {
                let mut mark = |word: u32, bits: u64| {
                    bitmap[word as usize] |= bits;
                    summary[word as usize / 64] |= 1 << (word % 64);
                };
                for k in inner {
                    match words {
                        Some((offsets, numbers, bits)) => {
                            let run = entries_of(offsets, k);
                            numbers[run.clone()]
                                .iter()
                                .zip(&bits[run])
                                .for_each(|(&word, &bits)| mark(word, bits));
                        }
                        None => b.1[entries_of(b.0, k)]
                            .iter()
                            .for_each(|&column| mark(column / 64, 1 << (column % 64))),
                    }
                }
                for group in span {
                    let mut marked = std::mem::take(&mut summary[group]);
                    while marked != 0 {
                        let word = 64 * group + marked.trailing_zeros() as usize;
                        let bits = std::mem::take(&mut bitmap[word]);
                        if WRITES {
                            write_columns(64 * word as u32, bits, &mut out[len..]);
                        }
                        len += bits.count_ones() as usize;
                        marked &= marked - 1;
                    }
                }
            }
            *length = (len - before) as u32;
        }
        len
    }
}

#[inline(always)]
fn write_columns(first: u32, mut bits: u64, out: &mut [u32]) {
    let mut next = |out: &mut u32| {
        *out = first.wrapping_add(bits.trailing_zeros());
        bits &= bits.wrapping_sub(1);
        bits == 0
    };
    let (runs, rest) = out.as_chunks_mut::<OVERRUN>();
    for run in runs {
        if run.each_mut().map(&mut next)[OVERRUN - 1] {
            return;
        }
    }
    rest.iter_mut().any(next);
}

/// One task's workspace. The bitmap and its summary are all zeros between rows.
struct Marks {
    bitmap: Vec<u64>,
    summary: Vec<u64>,
    few: Vec<u32>,
}

impl Marks {
    fn new(cols: usize) -> Result<Self, OutOfMemory> {
        let words = cols.div_ceil(64);
        Ok(Self {
            bitmap: zeroed_vec(words)?,
            summary: zeroed_vec(words.div_ceil(64))?,
            few: Vec::new(),
        })
    }
}

impl Words {
    fn new((offsets, columns): (&[u32], &[u32])) -> Result<Self, OutOfMemory> {
        let mut words = Self {
            offsets: List::new(offsets.len())?,
            numbers: List::new(columns.len())?,
            bits: List::new(columns.len())?,
        };
        let (ends, numbers, bits, mut len) =
            (&mut words.offsets[..], &mut words.numbers[..], &mut words.bits[..], 0);
        ends[0] = 0;
        for row in 0..offsets.len() - 1 {
            let (mut word, mut so_far) = (u32::MAX, 0);
            for &column in &columns[entries_of(offsets, row)] {
                let is_new = std::mem::replace(&mut word, column / 64) != word;
                so_far = std::hint::select_unpredictable(is_new, 0, so_far) | 1 << (column % 64);
                len += usize::from(is_new);
                (numbers[len - 1], bits[len - 1]) = (word, so_far);
            }
            ends[row + 1] = len as u32;
        }
        Ok(words)
    }
}
