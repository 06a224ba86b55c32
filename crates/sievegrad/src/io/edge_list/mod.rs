//! Edge lists: a source, a target and perhaps a weight on each line, with nodes counted from 0.

mod columns;

use sievegrad_cpu::Structure;

use self::columns::{Columns, is_comment};
use super::text::{Entries, Lines, TextFile, fields, integer};
use crate::error::ensure;
use crate::{Result, SparseTensor};

/// The matrix with an entry in each source's row. It is square and just holds every node, unless a
/// comment gives its shape or the caller knows how many `nodes` there are.
pub(super) fn read(mut file: TextFile, nodes: Option<usize>) -> Result<SparseTensor> {
    let stated = file.peek()?.take_while(|line| !starts_with_digit(line)).find_map(stated_shape);
    let shape = nodes.map(|nodes| [nodes; 2]).or(stated);
    let entries = Columns::find(&mut file, shape)?
        .map(|columns| Entries::<f64>::read(&mut file, &columns, None, 1));
    match (entries.transpose()?, shape) {
        (Some(entries), _) => {
            let just_enough = || {
                [entries
                    .positions()
                    .into_iter()
                    .flatten()
                    .max()
                    .map_or(0, |&last| last as usize + 1); 2]
            };
            let shape = shape.unwrap_or_else(just_enough);
            entries.assemble(&shape)
        }
        (None, Some(shape)) => {
            crate::coo::<u32>(&[], &[], &crate::Tensor::new::<f64>(&[], [0])?, shape)
        }
        (None, None) => Err(file.malformed(None, "there are no edges")),
    }
}

fn starts_with_digit(line: &[u8]) -> bool {
    line.first().is_some_and(u8::is_ascii_digit)
}

/// `# shape: ROWS COLS`
fn stated_shape(line: &[u8]) -> Option<[usize; 2]> {
    let size = |word| usize::try_from(integer(word)?).ok().filter(|&size| size <= Structure::LIMIT);
    match fields(line).collect::<Vec<_>>()[..] {
        [_, name, rows, cols] if is_comment(line) && name.eq_ignore_ascii_case(b"shape:") => {
            Some([size(rows)?, size(cols)?])
        }
        _ => None,
    }
}

/// The lines of a `matrix` that is on the CPU. Weights that are all 1 are left out.
pub(super) fn lines(matrix: &SparseTensor, separator: u8) -> Result<Lines> {
    let (shape, matrix) = (matrix.shape(), matrix.to_coo()?);
    ensure!(
        shape.len() == 2,
        Shape,
        "an edge list holds a matrix, not shape {shape:?}; use .npz or .safetensors"
    );
    let is_weighted: bool = matrix.values().ne(1)?.sum(None)?.item()?;
    let nodes =
        matrix.pattern().coordinates()?.into_iter().flatten().max().map(|&last| last as usize + 1);
    // Spreadsheets know no comments, so there is one only where it is needed.
    let mut heading = match nodes {
        Some(nodes) if shape == [nodes; 2] => String::new(),
        _ => format!("# shape: {} {}\n", shape[0], shape[1]),
    };
    let names = ["source", "target", "weight"][..2 + usize::from(is_weighted)]
        .join(&char::from(separator).to_string());
    heading += &if separator == b' ' { format!("# {names}\n") } else { names + "\n" };
    let values = is_weighted.then(|| matrix.values().clone());
    Ok(Lines { heading, pattern: Some(matrix.pattern().clone()), first: 0, values, separator })
}
