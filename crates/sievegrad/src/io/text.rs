//! Text files as whole lines, in bounded memory, however they were saved.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{Error, Result};

/// Bytes read at a time, which is also the limit on a line.
const BLOCK: usize = 1 << 20;

pub(super) struct TextFile {
    path: PathBuf,
    source: Box<dyn Read>,
    /// Whole lines up to `end`, then the start of the next.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    lines_read: usize,
}

impl TextFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|cause| Error::Io { path: path.into(), cause })?;
        let (file, extension) = (BufReader::new(file), path.extension().unwrap_or_default());
        let bytes: Box<dyn Read> = match extension.to_ascii_lowercase().to_str() {
            Some("gz") => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
            Some("bz2") => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
            _ => Box::new(file),
        };
        let source = Box::new(
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes),
        );
        Ok(Self { path: path.into(), source, buffer: Vec::new(), start: 0, end: 0, lines_read: 0 })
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

    /// Many whole lines at once, or `None` at the end of the file.
    pub fn block(&mut self) -> Result<Option<&[u8]>> {
        self.refill()?;
        let block = &self.buffer[self.start..self.end];
        self.start = self.end;
        self.lines_read += count_lines(block);
        Ok((!block.is_empty()).then_some(block))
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
pub(super) fn lines(block: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', block)
        .map(move |end| &block[std::mem::replace(&mut start, end + 1)..end])
}

pub(super) fn count_lines(block: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', block).count()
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

/// A real number, Fortran's `1.5D+02` included. Beyond f64's range is not a number here.
pub(super) fn real(field: &[u8]) -> Option<f64> {
    let with_e = |&byte: &u8| if byte.eq_ignore_ascii_case(&b'd') { b'e' } else { byte };
    let value: f64 = fast_float2::parse(field)
        .or_else(|_| fast_float2::parse(field.iter().map(with_e).collect::<Vec<_>>()))
        .ok()?;
    let overflowed = value.is_infinite() && field.iter().any(u8::is_ascii_digit);
    (!overflowed).then_some(value)
}

/// An integer, exactly. `3.0` and `3e2` count, while f64 is sure to hold them.
pub(super) fn integer(field: &[u8]) -> Option<i64> {
    if (1..=18).contains(&field.len()) && field.iter().all(u8::is_ascii_digit) {
        return Some(field.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0')));
    }
    let whole = |value: &f64| value.fract() == 0.0 && value.abs() < (1u64 << 53) as f64;
    str::from_utf8(field).ok()?.parse().ok().or_else(|| Some(real(field).filter(whole)? as i64))
}
