//! A line chart for the terminal.

use crate::braille;

const COLUMNS: usize = 60;
const ROWS: usize = 10;

/// One finite value per epoch, of which there is at least one.
pub fn line(values: &[f64]) -> String {
    let (low, high) =
        values.iter().fold((f64::MAX, f64::MIN), |(low, high), &v| (low.min(v), high.max(v)));
    let (width, height) = (2 * COLUMNS, 4 * ROWS);
    let depth_at = |x: usize| {
        let at = (x * (values.len() - 1)) as f64 / (width - 1) as f64;
        let (before, after) = (values[at as usize], values[at.ceil() as usize]);
        let value = before + (after - before) * at.fract();
        (((high - value) / (high - low) * (height - 1) as f64).round() as usize).min(height - 1)
    };

    let is_on_line = |y: usize, x: usize| {
        let (from, to) = (depth_at(x.saturating_sub(1)), depth_at(x));
        (from.min(to)..=from.max(to)).contains(&y)
    };

    let mut chart = String::new();
    for (row, dots) in braille::lines([height, width], is_on_line).enumerate() {
        let label = match row {
            0 => format!("{high:7.3} ┤"),
            _ if row == ROWS - 1 => format!("{low:7.3} ┤"),
            _ => format!("{:7} │", ""),
        };
        chart += (label + &dots).trim_end();
        chart += "\n";
    }
    let last = format!("epoch {}", values.len());
    chart
        + &format!(
            "{:7} └{}\n{:8} 1{last:>rest$}\n",
            "",
            "─".repeat(COLUMNS),
            "",
            rest = COLUMNS - 1
        )
}
