//! Pictures in Braille characters, each a grid of 4 x 2 dots.

/// The bit of each dot, by its row and column within a character.
const DOTS: [[u32; 2]; 4] = [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]];

/// The lines of a picture with a dot wherever `is_set(y, x)`.
pub fn lines(
    [height, width]: [usize; 2],
    is_set: impl Fn(usize, usize) -> bool,
) -> impl Iterator<Item = String> {
    let character = move |top: usize, left: usize| {
        let dots = (top..height.min(top + 4))
            .flat_map(|y| (left..width.min(left + 2)).map(move |x| (y, x)));
        let bits: u32 =
            dots.filter(|&(y, x)| is_set(y, x)).map(|(y, x)| DOTS[y - top][x - left]).sum();
        char::from_u32(0x2800 + bits).filter(|_| bits != 0).unwrap_or(' ')
    };
    (0..height)
        .step_by(4)
        .map(move |top| (0..width).step_by(2).map(|left| character(top, left)).collect())
}
