//! The banner and the size line.

use sievegrad_cpu::Structure;

use crate::Result;
use crate::io::text::{TextFile, fields, integer, quoted};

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
    pub field: Field,
    pub symmetry: Symmetry,
    /// A vector is one column.
    pub shape: [usize; 2],
    /// Lines of data promised. It is never trusted for an allocation.
    pub entries: usize,
}

pub(super) fn is_blank_or_comment(line: &[u8]) -> bool {
    fields(line).next().is_none_or(|first| first[0] == b'%')
}

impl Header {
    pub fn read(file: &mut TextFile) -> Result<Self> {
        let banner = find_banner(file)?;
        let (mut header, axes) =
            parse_banner(&banner).map_err(|problem| file.malformed(file.line_number(), problem))?;
        let sizes = loop {
            match file.line()? {
                Some(line) if is_blank_or_comment(line) => continue,
                Some(line) => break header.read_sizes(line, axes),
                None => break Err("the file ends before the size line".into()),
            }
        };
        sizes.map_err(|problem| file.malformed(file.line_number(), problem))?;
        Ok(header)
    }

    fn read_sizes(&mut self, line: &[u8], axes: usize) -> Result<(), String> {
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

/// The banner's words after `%%MatrixMarket`, in lower case.
fn find_banner(file: &mut TextFile) -> Result<Vec<Vec<u8>>> {
    while file.line_number() < BANNER_WITHIN_LINES
        && let Some(line) = file.line()?
    {
        let mut words = fields(line).map(<[u8]>::to_ascii_lowercase);
        if matches!(words.next().as_deref(), Some(b"%%matrixmarket" | b"%matrixmarket")) {
            return Ok(words.collect());
        }
    }
    Err(file.malformed(1, "not a Matrix Market file: there is no %%MatrixMarket banner"))
}

/// The header without its sizes, and how many axes the size line gives.
fn parse_banner(words: &[Vec<u8>]) -> Result<(Header, usize), String> {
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
    Ok((Header { indices, field, symmetry, shape: [1, 1], entries: 0 }, axes))
}
