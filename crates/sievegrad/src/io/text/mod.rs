//! Text files as whole lines, in bounded memory, however they were saved.

mod entries;
mod numbers;
mod write;

use std::fs::File;
use std::io::{BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
pub(super) use entries::{Entries, Grammar, Plain};
pub(super) use numbers::{Value, integer, real};
pub(super) use write::Lines;

use super::kind::Compression;
use crate::{Error, Result};

/// Bytes read at a time, which is also the limit on a line.
const BLOCK: usize = 1 << 20;

pub(super) struct TextFile {
    path: PathBuf,
    source: Box<dyn Read + Send>,
    /// As stored, which may be compressed.
    file_bytes: usize,
    /// Whole lines up to `end`, then the start of the next.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    lines_read: usize,
}

impl TextFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|cause| Error::Io { path: path.into(), cause })?;
        let file_bytes = file.metadata().map_or(0, |metadata| metadata.len() as usize);
        let file = BufReader::new(file);
        let bytes: Box<dyn Read + Send> = match Compression::of(path) {
            Some(Compression::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
            Some(Compression::Bzip2) => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
            None => Box::new(file),
        };
        let source = Box::new(
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes),
        );
        Ok(Self {
            path: path.into(),
            source,
            file_bytes,
            buffer: Vec::new(),
            start: 0,
            end: 0,
            lines_read: 0,
        })
    }

    /// The number of the line last read.
    pub fn line_number(&self) -> usize {
        self.lines_read
    }

    /// The next line, or `None` at the end of the file.
    pub fn line(&mut self) -> Result<Option<&[u8]>> {
        self.refill()?;
        let Some(line) = lines(&self.buffer[self.start..self.end]).next() else { return Ok(None) };
        self.start += line.len() + 1;
        self.lines_read += 1;
        Ok(Some(line))
    }

    /// The lines that come next, up to a block of them, without reading past them.
    pub fn peek(&mut self) -> Result<impl Iterator<Item = &[u8]>> {
        self.refill()?;
        Ok(lines(&self.buffer[self.start..self.end]))
    }

    /// Trades the buffer for `block`, and says where its unread lines are. The caller counts them.
    fn take_lines(&mut self, block: &mut Vec<u8>) -> Result<Range<usize>> {
        self.refill()?;
        std::mem::swap(&mut self.buffer, block);
        self.buffer.clear();
        self.buffer.extend_from_slice(&block[self.end..]);
        Ok(std::mem::take(&mut self.start)..std::mem::take(&mut self.end))
    }

    pub fn malformed(&self, line: impl Into<Option<usize>>, problem: impl Into<String>) -> Error {
        Error::Malformed { path: self.path.clone(), line: line.into(), problem: problem.into() }
    }

    /// Once the buffer's lines are used up, reads more. Each then ends in a line feed.
    fn refill(&mut self) -> Result<()> {
        if self.start < self.end {
            return Ok(());
        }
        self.buffer.drain(..self.end);
        self.buffer.reserve(BLOCK.min(4 * self.file_bytes));
        let read = self.source.by_ref().take(BLOCK as u64).read_to_end(&mut self.buffer);
        if read.map_err(|cause| Error::Io { path: self.path.clone(), cause })? < BLOCK
            && self.buffer.last().is_some_and(|&last| last != b'\n')
        {
            self.buffer.push(b'\n');
        }
        // A lone carriage return ends a line too. One before a line feed counts as a space.
        let mut searched = 0;
        while let Some(found) = memchr::memchr(b'\r', &self.buffer[searched..]) {
            searched += found + 1;
            if self.buffer.get(searched).is_some_and(|&next| next != b'\n') {
                self.buffer[searched - 1] = b'\n';
            }
        }
        (self.start, self.end) =
            (0, memchr::memrchr(b'\n', &self.buffer).map_or(0, |last| last + 1));
        if self.end == 0 && !self.buffer.is_empty() {
            return Err(
                self.malformed(self.lines_read + 1, format!("the line is over {BLOCK} bytes long"))
            );
        }
        Ok(())
    }
}

/// The lines of a block, without their line feeds.
fn lines(block: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', block)
        .map(move |end| &block[std::mem::replace(&mut start, end + 1)..end])
}

/// The words of a line. Spreadsheets add the commas, semicolons and quotes.
pub(super) fn fields(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    const SEPARATES: [bool; 256] = {
        let (mut table, mut at, separators) = ([false; 256], 0, b" \t\r,;\"");
        while at < separators.len() {
            table[separators[at] as usize] = true;
            at += 1;
        }
        table
    };
    line.split(|&byte| SEPARATES[byte as usize]).filter(|field| !field.is_empty())
}

/// A field, fit for a message.
pub(super) fn quoted(field: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&field[..field.len().min(40)]))
}
