//! The Matrix Market exchange format (Boisvert, Pozo and Remington, NISTIR 5935).

mod header;
mod write;

use std::collections::HashSet;

pub(super) use self::header::has_banner;
use self::header::{Field, Header, Symmetry};
pub(super) use self::write::lines;
use super::text::{Entries, TextFile, Value};
use crate::{AnyTensor, Result, Tensor};

pub(super) fn read(mut file: TextFile) -> Result<AnyTensor> {
    let header = Header::read(&mut file)?;
    match header.field {
        Field::Integer => read_body::<i64>(file, header),
        Field::Real | Field::Pattern => read_body::<f64>(file, header),
    }
}

fn read_body<V: Value>(mut file: TextFile, header: Header) -> Result<AnyTensor> {
    let copies = if header.symmetry == Symmetry::General || header.indices == 0 { 1 } else { 2 };
    let mut entries = Entries::<V>::read(&mut file, &header, Some(header.entries), copies)?;
    if header.indices == 0 {
        return Ok(dense(entries.values(), header)?.reshape(&header.shape[..header.axes])?.into());
    }
    if header.symmetry != Symmetry::General {
        if let Some([row, col]) = listed_both_ways(&entries) {
            let problem = format!(
                "the banner says symmetric, but both ({row}, {col}) and ({col}, {row}) are listed; make it general"
            );
            return Err(file.malformed(None, problem));
        }
        entries.add_mirror_image(|value| mirrored(value, header.symmetry))?;
    }
    Ok(entries.assemble(&header.shape[..header.axes])?.into())
}

fn mirrored<V: Value>(value: V, symmetry: Symmetry) -> V {
    if symmetry == Symmetry::Skew { value.times(V::from_i64(-1)) } else { value }
}

/// An entry, counted from 1, that mirroring would double.
fn listed_both_ways<V: Value>(entries: &Entries<V>) -> Option<[u32; 2]> {
    let [rows, cols] = entries.positions();
    let positions = || rows.iter().zip(cols);
    let any = |holds: fn(&u32, &u32) -> bool| {
        positions().fold(false, |found, (row, col)| found | holds(row, col))
    };
    if !(any(u32::lt) && any(u32::gt)) {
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
