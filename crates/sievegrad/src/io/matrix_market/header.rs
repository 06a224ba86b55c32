//! The banner and the size line, and the lines of data that they call for.

use sievegrad_cpu::Structure;

use crate::Result;
use crate::io::text::{Grammar, Plain, TextFile, Value, fields, integer, quoted};

/// A title may stand above the banner, but not a whole other file.
const BANNER_WITHIN_LINES: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Field {
    Real,
    Integer,
    Pattern,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Symmetry {
    General,
    Symmetric,
    Skew,
}

#[derive(Clone, Copy)]
pub(super) struct Header {
    /// How many indices start each line: 2 for a sparse matrix, 1 for a sparse vector, 0 for arrays.
    pub indices: usize,
    /// 2 for a matrix, and 1 for a vector.
    pub axes: usize,
    pub field: Field,
    pub symmetry: Symmetry,
    /// A vector is one column.
    pub shape: [usize; 2],
    /// Lines of data promised. It is never trusted for an allocation.
    pub entries: usize,
}

fn is_blank_or_comment(line: &[u8]) -> bool {
    fields(line).next().is_none_or(|first| first[0] == b'%')
}

impl Header {
    pub fn read(file: &mut TextFile) -> Result<Self> {
        let banner = find_banner(file)?;
        let mut header =
            parse_banner(&banner).map_err(|problem| file.malformed(file.line_number(), problem))?;
        let sizes = loop {
            match file.line()? {
                Some(line) if is_blank_or_comment(line) => continue,
                Some(line) => break header.read_sizes(line),
                None => break Err("the file ends before the size line".into()),
            }
        };
        sizes.map_err(|problem| file.malformed(file.line_number(), problem))?;
        Ok(header)
    }

    fn read_sizes(&mut self, line: &[u8]) -> Result<(), String> {
        let axes = self.axes;
        let size = |field| {
            let size = integer(field).and_then(|size| usize::try_from(size).ok());
            size.ok_or_else(|| format!("{} in the size line is not a size", quoted(field)))
        };
        let sizes = fields(line).map(size).collect::<Result<Vec<_>, _>>()?;
        let expected = axes + usize::from(self.indices > 0);
        if sizes.len() != expected {
            return Err(format!("the size line has {} numbers, not {expected}", sizes.len()));
        }
        self.shape[..axes].copy_from_slice(&sizes[..axes]);
        let [rows, cols] = self.shape;
        if rows.max(cols) > Structure::LIMIT {
            return Err(format!(
                "shape {:?} is past the limit of {} per axis",
                self.shape,
                Structure::LIMIT
            ));
        }
        if self.symmetry != Symmetry::General && (axes == 1 || rows != cols) {
            return Err(format!("shape {:?} cannot be symmetric", self.shape));
        }
        self.entries = match self.symmetry {
            _ if self.indices > 0 => sizes[axes],
            Symmetry::General => rows * cols,
            Symmetry::Symmetric => rows * (rows + 1) / 2,
            Symmetry::Skew => rows * rows.saturating_sub(1) / 2,
        };
        Ok(())
    }
}

impl<V: Value> Grammar<V> for Header {
    fn plain(&self) -> Option<Plain> {
        let has_value = self.field != Field::Pattern;
        Some(Plain {
            indices: self.indices,
            first: 1,
            sizes: self.shape,
            has_value,
            separator: b' ',
        })
    }

    fn parse(&self, line: &[u8]) -> Result<Option<([u32; 2], V)>, String> {
        if is_blank_or_comment(line) {
            return Ok(None);
        }
        let expected = self.indices + usize::from(self.field != Field::Pattern);
        let miscounted = || format!("the line has {} fields, not {expected}", fields(line).count());
        let (mut words, mut position, mut value) = (fields(line), [0; 2], V::ONE);
        for axis in 0..self.indices {
            let (word, size) = (words.next().ok_or_else(miscounted)?, self.shape[axis]);
            let index = integer(word).filter(|index| (1..=size as i64).contains(index));
            let out_of_range =
                || format!("{} {} is not from 1 to {size}", ["row", "column"][axis], quoted(word));
            position[axis] = index.ok_or_else(out_of_range)? as u32 - 1;
        }
        if self.field != Field::Pattern {
            let word = words.next().ok_or_else(miscounted)?;
            value = V::parse(word)
                .ok_or_else(|| format!("{} is not {}", quoted(word), V::DESCRIPTION))?;
        }
        if words.next().is_some_and(|word| word[0] != b'%') {
            Err(miscounted())
        } else {
            Ok(Some((position, value)))
        }
    }
}

fn is_banner(line: &[u8]) -> bool {
    fields(line).next().is_some_and(|word| {
        word.eq_ignore_ascii_case(b"%%matrixmarket") || word.eq_ignore_ascii_case(b"%matrixmarket")
    })
}

/// Whether a file that has not been read from yet is Matrix Market.
pub(crate) fn has_banner(file: &mut TextFile) -> Result<bool> {
    Ok(file.peek()?.take(BANNER_WITHIN_LINES).any(is_banner))
}

/// The banner's words after `%%MatrixMarket`, in lower case.
fn find_banner(file: &mut TextFile) -> Result<Vec<Vec<u8>>> {
    while file.line_number() < BANNER_WITHIN_LINES
        && let Some(line) = file.line()?
    {
        if is_banner(line) {
            return Ok(fields(line).skip(1).map(<[u8]>::to_ascii_lowercase).collect());
        }
    }
    Err(file.malformed(1, "not a Matrix Market file: there is no %%MatrixMarket banner"))
}

/// The header without its sizes.
fn parse_banner(words: &[Vec<u8>]) -> Result<Header, String> {
    let [object, format, field, symmetry] = words else {
        return Err("the banner must name the object, format, field and symmetry".into());
    };
    let unknown =
        |what, word, known| Err(format!("the banner's {what} is {}, not {known}", quoted(word)));
    let axes = match &object[..] {
        b"matrix" => 2,
        b"vector" => 1,
        _ => return unknown("object", object, "matrix or vector"),
    };
    let indices = match &format[..] {
        b"coordinate" => axes,
        b"array" => 0,
        _ => return unknown("format", format, "coordinate or array"),
    };
    let field = match &field[..] {
        b"real" | b"double" => Field::Real,
        b"integer" | b"unsigned-integer" => Field::Integer,
        b"pattern" if indices > 0 => Field::Pattern,
        b"complex" => return Err("complex values are not supported".into()),
        _ => return unknown("field", field, "real, integer, or pattern with coordinates"),
    };
    let symmetry = match &symmetry[..] {
        b"general" => Symmetry::General,
        b"symmetric" | b"hermitian" => Symmetry::Symmetric,
        b"skew-symmetric" => Symmetry::Skew,
        _ => {
            return unknown(
                "symmetry",
                symmetry,
                "general, symmetric, skew-symmetric or hermitian",
            );
        }
    };
    Ok(Header { indices, axes, field, symmetry, shape: [1, 1], entries: 0 })
}
