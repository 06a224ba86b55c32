//! The lines of data, parsed a block at a time on all threads.

use sievegrad_cpu::{Context, Number};

use super::header::{Field, Header, is_blank_or_comment};
use crate::Result;
use crate::io::text::{self, TextFile, count_lines, fields, lines, quoted};

/// Bytes per task.
const PIECE: usize = 64 << 10;

/// f64 or i64.
pub(super) trait Value: Number + crate::Element + Default {
    const DESCRIPTION: &str;
    fn parse(field: &[u8]) -> Option<Self>;
}

impl Value for f64 {
    const DESCRIPTION: &str = "a number within float64's range";

    fn parse(field: &[u8]) -> Option<f64> {
        text::real(field)
    }
}

impl Value for i64 {
    const DESCRIPTION: &str = "an integer within int64's range";

    fn parse(field: &[u8]) -> Option<i64> {
        text::integer(field)
    }
}

/// Entries in the file's order, counted from 0. An array has only values.
#[derive(Default)]
pub(super) struct Entries<V> {
    pub rows: Vec<u32>,
    pub cols: Vec<u32>,
    pub values: Vec<V>,
}

struct Piece<'a, V> {
    text: &'a [u8],
    entries: Entries<V>,
    /// What is wrong with the line after the last entry.
    problem: Option<String>,
}

impl<V: Value> Entries<V> {
    pub fn read(file: &mut TextFile, header: Header) -> Result<Self> {
        let (mut all, promised) = (Self::default(), header.entries);
        loop {
            let mut lines_before = file.line_number();
            let Some(block) = file.block()? else { break };
            for Piece { text, entries, mut problem } in parse_block(block, header) {
                let room = promised - all.values.len();
                if entries.values.len() > room {
                    problem = Some(format!(
                        "there are more entries than the {promised} that the size line promises"
                    ));
                }
                if let Some(problem) = problem {
                    let line = line_of_entry(text, entries.values.len().min(room))
                        .map(|line| lines_before + line);
                    return Err(file.malformed(line, problem));
                }
                lines_before += count_lines(text);
                all.append(&entries)?;
            }
        }
        match all.values.len() {
            found if found < promised => Err(file.malformed(
                file.line_number(),
                format!("the file ends after {found} of the {promised} entries that the size line promises"),
            )),
            _ => Ok(all),
        }
    }

    pub fn append(&mut self, more: &Self) -> Result<()> {
        fn extend<T: Copy>(all: &mut Vec<T>, more: &[T]) -> Result<()> {
            let bytes = size_of_val(&all[..]) + size_of_val(more);
            all.try_reserve(more.len()).map_err(|_| sievegrad_cpu::OutOfMemory { bytes })?;
            all.extend_from_slice(more);
            Ok(())
        }
        extend(&mut self.rows, &more.rows)?;
        extend(&mut self.cols, &more.cols)?;
        extend(&mut self.values, &more.values)
    }

    fn parse_line(&mut self, line: &[u8], header: &Header) -> Result<(), String> {
        let expected = header.indices + usize::from(header.field != Field::Pattern);
        let miscounted = || format!("the line has {} fields, not {expected}", fields(line).count());
        let mut words = fields(line);
        let mut position = [0; 2];
        for axis in 0..header.indices {
            let (word, size) = (words.next().ok_or_else(miscounted)?, header.shape[axis]);
            let index = text::integer(word).filter(|index| (1..=size as i64).contains(index));
            let out_of_range =
                || format!("{} {} is not from 1 to {size}", ["row", "column"][axis], quoted(word));
            position[axis] = index.ok_or_else(out_of_range)? as u32 - 1;
        }
        let value = match header.field {
            Field::Pattern => V::ONE,
            _ => {
                let word = words.next().ok_or_else(miscounted)?;
                V::parse(word)
                    .ok_or_else(|| format!("{} is not {}", quoted(word), V::DESCRIPTION))?
            }
        };
        if words.next().is_some_and(|word| word[0] != b'%') {
            return Err(miscounted());
        }
        if header.indices > 0 {
            self.rows.push(position[0]);
            self.cols.push(position[1]);
        }
        self.values.push(value);
        Ok(())
    }
}

/// The line of `text`, counted from 1, that holds entry number `entry`.
fn line_of_entry(text: &[u8], entry: usize) -> Option<usize> {
    lines(text)
        .zip(1..)
        .filter(|(line, _)| !is_blank_or_comment(line))
        .nth(entry)
        .map(|(_, number)| number)
}

fn parse_block<V: Value>(block: &[u8], header: Header) -> Vec<Piece<'_, V>> {
    let (mut pieces, mut rest) = (Vec::new(), block);
    while !rest.is_empty() {
        let cut = rest.get(PIECE..).and_then(|tail| memchr::memchr(b'\n', tail));
        let (text, later) = rest.split_at(cut.map_or(rest.len(), |cut| PIECE + cut + 1));
        pieces.push(Piece { text, entries: Entries::default(), problem: None });
        rest = later;
    }
    Context::default().split(&mut pieces, 1, block.len(), &|_, pieces| {
        for piece in pieces {
            let mut entries = Entries::default();
            let mut data_lines = lines(piece.text).filter(|line| !is_blank_or_comment(line));
            piece.problem = data_lines.try_for_each(|line| entries.parse_line(line, &header)).err();
            piece.entries = entries;
        }
    });
    pieces
}
