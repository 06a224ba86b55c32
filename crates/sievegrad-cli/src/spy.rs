//! Pictures of where a matrix's entries are.

use std::path::Path;

use sievegrad::io::write_atomically;
use sievegrad::{Pattern, Result};

use crate::braille;

/// The longer side of each kind of picture.
const TERMINAL_DOTS: usize = 96;
const PNG_PIXELS: usize = 1024;

/// The gray of a pixel with one entry. More make it darker.
const LIGHTEST: f64 = 190.0;

/// How many entries fall in each cell of a grid over the matrix.
struct Grid {
    size: [usize; 2],
    counts: Vec<u32>,
}

impl Grid {
    /// It keeps the matrix's proportions, as far as that leaves a short side visible.
    fn new(pattern: &Pattern, most_cells: usize) -> Result<Self> {
        let (shape, lists) = (pattern.shape(), pattern.coordinates()?);
        let longer = shape[0].max(shape[1]).max(most_cells);
        let size = [0, 1].map(|axis| {
            (shape[axis] * most_cells / longer).max(shape[axis].min(most_cells / 8)).max(1)
        });
        let (cell, mut counts) = (
            |axis: usize, place: u32| place as usize * size[axis] / shape[axis],
            vec![0; size[0] * size[1]],
        );
        lists[0]
            .iter()
            .zip(lists[1])
            .for_each(|(&row, &col)| counts[cell(0, row) * size[1] + cell(1, col)] += 1);
        Ok(Self { size, counts })
    }
}

pub fn for_terminal(pattern: &Pattern) -> Result<String> {
    let Grid { size, counts } = Grid::new(pattern, TERMINAL_DOTS)?;
    let lines: Vec<_> = braille::lines(size, |y, x| counts[y * size[1] + x] > 0).collect();
    let edge = "─".repeat(size[1].div_ceil(2));
    Ok(format!("┌{edge}┐\n│{}│\n└{edge}┘", lines.join("│\n│")))
}

pub fn save_png(pattern: &Pattern, path: &Path) -> Result<()> {
    let Grid { size, counts } = Grid::new(pattern, PNG_PIXELS)?;
    let fullest = f64::from(counts.iter().copied().max().unwrap_or(0));
    let gray = |count: u32| match count {
        0 => 255,
        _ if f64::from(count) == fullest => 0,
        _ => (LIGHTEST * (1.0 - f64::from(count).log(fullest))) as u8,
    };
    let zoom = PNG_PIXELS / size[0].max(size[1]);
    let [height, width] = size.map(|cells| cells * zoom);
    let pixels: Vec<u8> = (0..height * width)
        .map(|at| gray(counts[at / width / zoom * size[1] + at % width / zoom]))
        .collect();
    write_atomically(path, |out| {
        let mut writer = png::Encoder::new(out, width as u32, height as u32).write_header()?;
        writer.write_image_data(&pixels)?;
        Ok(writer.finish()?)
    })
}
