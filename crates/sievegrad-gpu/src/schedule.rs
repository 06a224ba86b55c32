//! Load balancing for SpMM without atomics.
//!
//! Each team sums one *slot*: a run of entries from one row. A short row is one slot. A longer
//! row is cut into 2 to 32 neighbouring slots, which add up in shared memory. A row too long even
//! for that *spills*: each chunk of it sums into a partial row, and a second kernel adds those.

use std::cmp::Reverse;

/// The most slots that one row takes in a cube. Every cube holds a multiple of this.
pub(crate) const MOST_PIECES: usize = 32;

/// A row spills when its slots would hold more entries than this.
const LONGEST_SLOT: usize = 128;

/// Short rows are sorted by length among this many, so that the teams of a subgroup finish
/// together while neighbouring rows, which tend to share columns, still share a cache.
const SORT_WINDOW: usize = 256;

pub(crate) struct Schedule {
    /// `[start, end, destination, pieces]`. The first slot of a row has the row's count of pieces
    /// and stores the sum; the others have 0. Destinations past the last row are partial rows.
    pub slots: Vec<[u32; 4]>,
    /// Slots from here on are whole rows.
    pub shared_slots: usize,
    /// `[first partial row, end, destination, 0]` for each row that spills.
    pub spills: Vec<[u32; 4]>,
    pub partial_rows: usize,
}

struct Run {
    start: usize,
    len: usize,
    destination: usize,
}

impl Schedule {
    pub fn new(offsets: &[u32], piece: usize) -> Self {
        let rows = offsets.len() - 1;
        let chunk = MOST_PIECES * LONGEST_SLOT;
        let (mut short, mut long, mut spills) = (Vec::new(), Vec::new(), Vec::new());
        let mut partial_rows = 0;
        for (row, bounds) in offsets.windows(2).enumerate() {
            let (start, end) = (bounds[0] as usize, bounds[1] as usize);
            let len = end - start;
            if len <= chunk {
                let runs = if len <= piece { &mut short } else { &mut long };
                runs.push(Run { start, len, destination: row });
                continue;
            }
            let first = partial_rows;
            for start in (start..end).step_by(chunk) {
                let len = chunk.min(end - start);
                long.push(Run { start, len, destination: rows + partial_rows });
                partial_rows += 1;
            }
            spills.push([first, partial_rows, row, 0].map(|n| n as u32));
        }

        // Longest first: the slowest cubes start early, and powers of two in falling order never
        // straddle a cube.
        long.sort_by_key(|run| Reverse(run.len));
        let mut slots = Vec::with_capacity(rows);
        for run in &long {
            run.cut(run.len.div_ceil(piece).next_power_of_two().min(MOST_PIECES), &mut slots);
        }
        let shared_slots = slots.len();
        for window in short.chunks_mut(SORT_WINDOW) {
            window.sort_by_key(|run| Reverse(run.len));
            window.iter().for_each(|run| run.cut(1, &mut slots));
        }
        Self { slots, shared_slots, spills, partial_rows }
    }
}

impl Run {
    fn cut(&self, pieces: usize, slots: &mut Vec<[u32; 4]>) {
        let end = self.start + self.len;
        // Inner cuts fall between quads, which is how the kernel loads entries.
        let boundary = |piece: usize| match piece {
            0 => self.start,
            _ => (self.start + self.len * piece / pieces).next_multiple_of(4).min(end),
        };
        slots.extend((0..pieces).map(|piece| {
            let leads = if piece == 0 { pieces } else { 0 };
            [boundary(piece), boundary(piece + 1), self.destination, leads].map(|n| n as u32)
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_is_in_one_slot_and_no_row_straddles_a_cube() {
        let mut offsets = vec![0];
        for len in [0, 3, 17, 9001, 1, 0, 600, 33, 4096, 4097, 16, 70] {
            offsets.push(offsets.last().unwrap() + len);
        }
        let schedule = Schedule::new(&offsets, 16);
        let mut uses = vec![0; *offsets.last().unwrap() as usize];
        for (index, &[start, end, _, pieces]) in schedule.slots.iter().enumerate() {
            (start..end).for_each(|entry| uses[entry as usize] += 1);
            assert!(index % MOST_PIECES + pieces as usize <= MOST_PIECES);
            assert!(pieces == 1 || index < schedule.shared_slots);
        }
        assert!(uses.iter().all(|&count| count == 1));
        assert_eq!(schedule.spills, [[0, 3, 3, 0], [3, 5, 9, 0]]);
    }
}
