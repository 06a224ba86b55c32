//! The Matrix Market exchange format (Boisvert, Pozo and Remington, NISTIR 5935).

mod entries;
mod header;

use std::collections::HashSet;

use self::entries::{Entries, Value};
use self::header::{Field, Header, Symmetry};
use super::text::TextFile;
use crate::sparse::assemble;
use crate::{AnyTensor, Result, Tensor};

pub(super) fn read(mut file: TextFile) -> Result<AnyTensor> {
    let header = Header::read(&mut file)?;
    match header.field {
        Field::Integer => read_body::<i64>(file, header),
        Field::Real | Field::Pattern => read_body::<f64>(file, header),
    }
}

fn read_body<V: Value>(mut file: TextFile, header: Header) -> Result<AnyTensor> {
    let mut entries = Entries::<V>::read(&mut file, header)?;
    if header.indices == 0 {
        return Ok(dense(&entries.values, header)?.into());
    }
    if header.symmetry != Symmetry::General {
        if let Some([row, col]) = listed_both_ways(&entries) {
            let problem = format!(
                "the banner says symmetric, but both ({row}, {col}) and ({col}, {row}) are listed; make it general"
            );
            return Err(file.malformed(None, problem));
        }
        entries.append(&mirror_image(&entries, header.symmetry))?;
    }
    let Entries { rows, cols, values } = entries;
    let values = Tensor::new(&{ values }, [rows.len()])?;
    Ok(assemble(rows, cols, &values, header.shape)?.into())
}

fn mirrored<V: Value>(value: V, symmetry: Symmetry) -> V {
    if symmetry == Symmetry::Skew { V::ZERO.minus(value) } else { value }
}

fn mirror_image<V: Value>(entries: &Entries<V>, symmetry: Symmetry) -> Entries<V> {
    let mut image = Entries::default();
    for ((&row, &col), &value) in entries.rows.iter().zip(&entries.cols).zip(&entries.values) {
        if row != col {
            image.rows.push(col);
            image.cols.push(row);
            image.values.push(mirrored(value, symmetry));
        }
    }
    image
}

/// An entry, counted from 1, that mirroring would double.
fn listed_both_ways<V>(entries: &Entries<V>) -> Option<[u32; 2]> {
    let positions = || entries.rows.iter().zip(&entries.cols);
    if positions().all(|(row, col)| row <= col) {
        return None;
    }
    let upper: HashSet<_> = positions().filter(|(row, col)| row < col).collect();
    positions().find(|&(row, col)| upper.contains(&(col, row))).map(|(row, col)| [row + 1, col + 1])
}

/// Arrays list their columns in turn; symmetric ones, each column from the diagonal down.
fn dense<V: Value>(values: &[V], header: Header) -> Result<Tensor> {
    let [rows, cols] = header.shape;
    if header.symmetry == Symmetry::General {
        return Tensor::new(values, [cols, rows])?.t();
    }
    let skipped = usize::from(header.symmetry == Symmetry::Skew);
    let lower = |row: usize, col: usize| {
        values[col * (rows - skipped) - col * (col + 1) / 2 + row - skipped]
    };
    Tensor::from_fn(header.shape, |index| match (index / cols, index % cols) {
        (row, col) if row >= col + skipped => lower(row, col),
        (row, col) if row < col => mirrored(lower(col, row), header.symmetry),
        _ => V::ZERO,
    })
}
