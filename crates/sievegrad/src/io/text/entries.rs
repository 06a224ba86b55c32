//! Lines that hold an entry each, parsed on all threads while the next block is read.

use sievegrad_cpu::{Context, List};

use super::numbers::leading_digits;
use super::{TextFile, Value, lines};
use crate::sparse::assemble;
use crate::{Format, Result, SparseTensor, Tensor};

/// Bytes per task.
const PIECE: usize = 64 << 10;

type Entry<V> = ([u32; 2], V);

/// What a format's lines of data look like.
pub(crate) trait Grammar<V>: Sync {
    /// The usual form of a line, which is tried first.
    fn plain(&self) -> Option<Plain>;

    /// Any line's position and value, `None` if it holds no entry, or what is wrong with it.
    fn parse(&self, line: &[u8]) -> Result<Option<Entry<V>>, String>;
}

/// Indices and then a value, with a separator between each two and nothing else.
#[derive(Clone, Copy)]
pub(crate) struct Plain {
    pub indices: usize,
    /// What indices count from.
    pub first: u64,
    pub sizes: [usize; 2],
    /// Without one, the value is 1.
    pub has_value: bool,
    pub separator: u8,
}

impl Plain {
    /// The entry of the first line, and the lines after it.
    #[inline(always)]
    fn parse<V: Value>(self, mut text: &[u8]) -> Option<(Entry<V>, &[u8])> {
        let (mut position, mut value) = ([0; 2], V::ONE);
        for axis in (0..2).filter(|&axis| axis < self.indices) {
            let (index, rest) = leading_digits(text)?;
            position[axis] = Some(index.wrapping_sub(self.first))
                .filter(|&index| index < self.sizes[axis] as u64)?
                as u32;
            text = if self.has_value || axis + 1 < self.indices {
                rest.strip_prefix(&[self.separator])?
            } else {
                rest
            };
        }
        if self.has_value {
            (value, text) = V::parse_leading(text.strip_prefix(b" ").unwrap_or(text))?;
        }
        Some(((position, value), text.strip_prefix(b"\n").or_else(|| text.strip_prefix(b"\r\n"))?))
    }
}

/// Entries in the file's order, counted from 0, with room for more.
pub(crate) struct Entries<V> {
    positions: [List<u32>; 2],
    values: List<V>,
    len: usize,
}

/// Some lines, and a place for an entry from each.
struct Piece<'a, V> {
    text: &'a [u8],
    positions: [&'a mut [u32]; 2],
    values: &'a mut [V],
    found: usize,
    /// What is wrong with the line after the last entry.
    problem: Option<String>,
}

enum Job<'a, V> {
    ReadAhead(&'a mut TextFile, &'a mut Result<()>),
    Parse(Piece<'a, V>),
}

impl<V: Value> Piece<'_, V> {
    fn parse(&mut self, grammar: &impl Grammar<V>) {
        let (plain, mut text, mut found) = (grammar.plain(), self.text, 0);
        let ([rows, cols], values) = (&mut self.positions, &mut *self.values);
        while !text.is_empty() {
            let entry;
            (entry, text) = match plain.and_then(
                #[inline(always)]
                |plain| plain.parse(text),
            ) {
                Some((entry, rest)) => (Ok(Some(entry)), rest),
                None => {
                    let line = lines(text).next().expect("a piece ends in a line feed");
                    (grammar.parse(line), &text[line.len() + 1..])
                }
            };
            match entry {
                Ok(None) => {}
                Ok(Some(entry)) => {
                    (([rows[found], cols[found]], values[found]), found) = (entry, found + 1)
                }
                Err(problem) => (self.problem, text) = (Some(problem), &[]),
            }
        }
        self.found = found;
    }
}

/// Runs of whole lines, and how many each has.
fn cut(mut block: &[u8]) -> Vec<(&[u8], usize)> {
    let pieces = std::iter::from_fn(|| {
        let end = block.get(PIECE..).and_then(|tail| memchr::memchr(b'\n', tail));
        block
            .split_off(..end.map_or(block.len(), |end| PIECE + end + 1))
            .filter(|text| !text.is_empty())
    });
    pieces.map(|text| (text, memchr::memchr_iter(b'\n', text).count())).collect()
}

impl<V: Value> Entries<V> {
    /// The rest of `file`, which must hold as many entries as it has `promised`. The caller will
    /// make up to `copies` of each.
    pub fn read(
        file: &mut TextFile,
        grammar: &impl Grammar<V>,
        promised: Option<usize>,
        copies: usize,
    ) -> Result<Self> {
        // A promise is believed only as far as the file's size bears it out.
        let likely =
            promised.map_or(file.file_bytes / 16, |promised| promised.min(file.file_bytes));
        let (mut all, mut block) = (Self::with_room(likely * copies + 16)?, Vec::new());
        loop {
            let (unread, mut line) = (file.take_lines(&mut block)?, file.lines_read);
            let pieces = cut(&block[unread]);
            if pieces.is_empty() {
                break;
            }
            let (mut place, count) = (all.len, pieces.iter().map(|piece| piece.1).sum());
            file.lines_read += count;
            all.reserve(count)?;
            let (outcomes, read_ahead) = all.parse(&pieces, grammar, file);
            for ((text, count), (found, mut problem)) in pieces.into_iter().zip(outcomes) {
                let room = promised.map_or(usize::MAX, |promised| promised - all.len);
                if found > room {
                    problem = Some(format!(
                        "there are more entries than the {} that the size line promises",
                        all.len + room
                    ));
                }
                if let Some(problem) = problem {
                    let mut entry_lines = (line + 1..)
                        .zip(lines(text))
                        .filter(|(_, text)| !matches!(grammar.parse(text), Ok(None)));
                    return Err(file.malformed(
                        entry_lines.nth(found.min(room)).map(|entry| entry.0),
                        problem,
                    ));
                }
                all.keep(place..place + found);
                (line, place) = (line + count, place + count);
            }
            read_ahead?;
        }
        match promised {
            Some(promised) if all.len < promised => Err(file.malformed(
                file.lines_read,
                format!(
                    "the file ends after {} of the {promised} entries that the size line promises",
                    all.len
                ),
            )),
            _ => Ok(all),
        }
    }

    /// Fills the room past the entries, and gives each piece's count and problem.
    fn parse(
        &mut self,
        pieces: &[(&[u8], usize)],
        grammar: &impl Grammar<V>,
        file: &mut TextFile,
    ) -> (Vec<(usize, Option<String>)>, Result<()>) {
        let (mut positions, mut values) = (
            self.positions.each_mut().map(|list| &mut list[self.len..]),
            &mut self.values[self.len..],
        );
        let mut read_ahead = Ok(());
        let mut jobs = vec![Job::ReadAhead(file, &mut read_ahead)];
        for &(text, count) in pieces {
            let positions =
                positions.each_mut().map(|list| list.split_off_mut(..count).unwrap_or_default());
            let values = values.split_off_mut(..count).unwrap_or_default();
            jobs.push(Job::Parse(Piece { text, positions, values, found: 0, problem: None }));
        }
        Context::default().each(&mut jobs, &|job| match job {
            Job::ReadAhead(file, outcome) => **outcome = file.refill(),
            Job::Parse(piece) => piece.parse(grammar),
        });
        let outcomes = jobs.into_iter().filter_map(|job| {
            if let Job::Parse(piece) = job { Some((piece.found, piece.problem)) } else { None }
        });
        (outcomes.collect(), read_ahead)
    }

    fn with_room(room: usize) -> Result<Self> {
        Ok(Self {
            positions: [List::new(room)?, List::new(room)?],
            values: List::new(room)?,
            len: 0,
        })
    }

    fn reserve(&mut self, more: usize) -> Result<()> {
        let len = self.len;
        if len + more > self.values.len() {
            let mut larger = Self { len, ..Self::with_room(2 * len + more)? };
            larger
                .positions
                .iter_mut()
                .zip(self.positions())
                .for_each(|(list, own)| list[..len].copy_from_slice(own));
            larger.values[..len].copy_from_slice(self.values());
            *self = larger;
        }
        Ok(())
    }

    /// Appends what was parsed into `places`, which lie further on if a line held no entry.
    fn keep(&mut self, places: std::ops::Range<usize>) {
        if places.start > self.len {
            self.positions.iter_mut().for_each(|list| list.copy_within(places.clone(), self.len));
            self.values.copy_within(places.clone(), self.len);
        }
        self.len += places.len();
    }

    pub fn positions(&self) -> [&[u32]; 2] {
        self.positions.each_ref().map(|list| &list[..self.len])
    }

    pub fn values(&self) -> &[V] {
        &self.values[..self.len]
    }

    /// Adds each entry that is off the diagonal again, on the other side and `mirrored`.
    pub fn add_mirror_image(&mut self, mirrored: impl Fn(V) -> V) -> Result<()> {
        self.reserve(self.len)?;
        let ([rows, cols], values) =
            (self.positions.each_mut().map(|list| &mut list[..]), &mut self.values[..]);
        let mut len = self.len;
        for entry in 0..self.len {
            (rows[len], cols[len], values[len]) =
                (cols[entry], rows[entry], mirrored(values[entry]));
            len += usize::from(rows[entry] != cols[entry]);
        }
        self.len = len;
        Ok(())
    }

    /// The COO vector or matrix of this `shape`, which all positions are within.
    pub fn assemble(self, shape: &[usize]) -> Result<SparseTensor> {
        let Self { mut positions, mut values, len } = self;
        positions.iter_mut().for_each(|list| list.truncate(len));
        values.truncate(len);
        assemble(
            shape,
            positions.into_iter().take(shape.len()).collect(),
            &Tensor::adopting(values, &[len], V::DTYPE)?,
            Format::Coo,
        )
    }
}
