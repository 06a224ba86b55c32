//! A line chart in Braille characters, each a grid of 2 x 4 dots.

const COLUMNS: usize = 60;
const ROWS: usize = 10;

/// The bit of each dot, by its row and column within a character.
const DOTS: [[u32; 2]; 4] = [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]];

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

    let mut cells = [[0; COLUMNS]; ROWS];
    for x in 0..width {
        let (from, to) = (depth_at(x.saturating_sub(1)), depth_at(x));
        for y in from.min(to)..=from.max(to) {
            cells[y / 4][x / 2] |= DOTS[y % 4][x % 2];
        }
    }

    let mut chart = String::new();
    for (row, cells) in cells.iter().enumerate() {
        let label = match row {
            0 => format!("{high:7.3} ┤"),
            _ if row == ROWS - 1 => format!("{low:7.3} ┤"),
            _ => format!("{:7} │", ""),
        };
        let dots = cells
            .iter()
            .map(|&bits| char::from_u32(0x2800 + bits).filter(|_| bits != 0).unwrap_or(' '));
        chart += (label + &dots.collect::<String>()).trim_end();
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
