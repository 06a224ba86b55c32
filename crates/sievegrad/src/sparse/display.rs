//! A sparse tensor prints as a summary and its first entries.

use std::fmt;

use super::SparseTensor;

/// Matrices up to this size on each side are drawn whole.
const DRAWN: usize = 12;
const LISTED: usize = 10;

impl fmt::Debug for SparseTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (format, shape, nnz) = (self.format(), self.shape(), self.nnz());
        write!(f, "SparseTensor(format={format}, shape={shape:?}, nnz={nnz}, ")?;
        self.values.write_summary(f)?;
        write!(f, ")")
    }
}

/// A small matrix as a grid, with a dot where nothing is stored. Others, as their first entries.
impl fmt::Display for SparseTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<_> = self.shape().iter().map(usize::to_string).collect();
        let (format, dtype, nnz, bytes) = (self.format(), self.dtype(), self.nnz(), self.nbytes());
        let percent: f64 = format!("{:.2e}", 100.0 * self.density()).parse().unwrap_or(0.0);
        write!(
            f,
            "{} {dtype}, {format}: {nnz} stored ({percent:?}%), {bytes} bytes",
            sizes.join(" x ")
        )?;
        let is_small = matches!(*self.shape(), [rows, cols] if rows.max(cols) <= DRAWN);
        let (Ok(lists), Ok(values)) = (
            self.pattern.coordinates(),
            self.values.first_elements(if is_small { nnz } else { LISTED }),
        ) else {
            return Ok(());
        };
        if is_small {
            let (cols, width) =
                (self.shape()[1], values.iter().map(String::len).max().unwrap_or(1));
            let mut cells = vec!["."; self.shape()[0] * cols];
            for (entry, value) in values.iter().enumerate() {
                cells[lists[0][entry] as usize * cols + lists[1][entry] as usize] = value;
            }
            for row in cells.chunks(cols.max(1)) {
                writeln!(f)?;
                row.iter().try_for_each(|cell| write!(f, "  {cell:>width$}"))?;
            }
            return Ok(());
        }
        for (entry, value) in values.iter().enumerate() {
            let places: Vec<_> = lists.iter().map(|list| list[entry].to_string()).collect();
            write!(f, "\n  ({})  {value}", places.join(", "))?;
        }
        if nnz > LISTED { write!(f, "\n  and {} more", nnz - LISTED) } else { Ok(()) }
    }
}
