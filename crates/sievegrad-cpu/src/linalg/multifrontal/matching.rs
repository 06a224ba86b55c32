//! A row order that leaves no gap in the diagonal.

use crate::linalg::{SolveError, Solved};
use crate::sparse::entries_of;
use crate::{List, Structure};

const FREE: u32 = u32::MAX;

/// A column of its own for each row, among its nonzero entries and preferring large ones, by Pothen
/// and Fan's augmenting paths (1990). If there is no such choice, the matrix is singular.
pub(super) fn match_rows(structure: &Structure, values: &[f64]) -> Solved<List<u32>> {
    let (n, offsets, columns) = (structure.shape()[0], structure.offsets()?, structure.columns());
    let (mut chosen, mut owners) = (List::filled(n, FREE)?, List::filled(n, FREE)?);
    let nonzero = |entry: &usize| values[*entry] != 0.0;
    let best = |row: usize, allowed: &dyn Fn(usize) -> bool| {
        let entries = entries_of(offsets, row).filter(nonzero);
        let entries = entries.filter(|&entry| allowed(columns[entry] as usize));
        entries.max_by_key(|&entry| values[entry].abs().to_bits()).map(|entry| columns[entry])
    };
    // Every row gets a chance at its largest entry before any takes a smaller one.
    for row in 0..n {
        if let Some(col) = best(row, &|_| true).filter(|&col| owners[col as usize] == FREE) {
            (chosen[row], owners[col as usize]) = (col, row as u32);
        }
    }
    let mut waiting: Vec<usize> = (0..n).filter(|&row| chosen[row] == FREE).collect();
    let (mut visited, mut path) = (List::filled(n, 0)?, Vec::new());
    for round in 1u32.. {
        let before = waiting.len();
        waiting.retain(|&start| {
            path.clear();
            let mut next = Some(start);
            loop {
                if let Some(row) = next {
                    path.push((row, entries_of(offsets, row)));
                    if let Some(mut col) = best(row, &|col| owners[col] == FREE) {
                        for &(row, _) in path.iter().rev() {
                            owners[col as usize] = row as u32;
                            col = std::mem::replace(&mut chosen[row], col);
                        }
                        return false;
                    }
                }
                let Some((_, entries)) = path.last_mut() else { return true };
                let is_new =
                    |entry: &usize| nonzero(entry) && visited[columns[*entry] as usize] != round;
                let found =
                    if round % 2 == 0 { entries.rfind(is_new) } else { entries.find(is_new) };
                next = found.map(|entry| {
                    visited[columns[entry] as usize] = round;
                    owners[columns[entry] as usize] as usize
                });
                if next.is_none() {
                    path.pop();
                }
            }
        });
        if waiting.len() == before || waiting.is_empty() {
            break;
        }
    }
    if waiting.is_empty() { Ok(chosen) } else { Err(SolveError::Singular) }
}
