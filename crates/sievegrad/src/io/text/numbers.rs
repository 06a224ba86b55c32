//! Numbers as files spell them.

use sievegrad_cpu::Number;

/// A real number, Fortran's `1.5D+02` included. Beyond f64's range is not a number here.
pub(crate) fn real(field: &[u8]) -> Option<f64> {
    let with_e = |&byte: &u8| if byte.eq_ignore_ascii_case(&b'd') { b'e' } else { byte };
    let value: f64 = fast_float2::parse(field)
        .or_else(|_| fast_float2::parse(field.iter().map(with_e).collect::<Vec<_>>()))
        .ok()?;
    let overflowed = value.is_infinite() && field.iter().any(u8::is_ascii_digit);
    (!overflowed).then_some(value)
}

/// An integer, exactly. `3.0` and `3e2` count, while f64 is sure to hold them.
pub(crate) fn integer(field: &[u8]) -> Option<i64> {
    if (1..=18).contains(&field.len()) && field.iter().all(u8::is_ascii_digit) {
        return Some(field.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0')));
    }
    let whole = |value: &f64| value.fract() == 0.0 && value.abs() < (1u64 << 53) as f64;
    str::from_utf8(field).ok()?.parse().ok().or_else(|| Some(real(field).filter(whole)? as i64))
}

/// The number that `text` starts with, if it is 1 to 15 digits, and the rest. It gives up near the
/// end of `text`.
#[inline(always)]
pub(super) fn leading_digits(text: &[u8]) -> Option<(u64, &[u8])> {
    const SCALES: [u64; 8] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000];
    let (first, count) = up_to_eight_digits(*text.first_chunk()?);
    if count < 8 {
        return (count > 0).then_some((first, &text[count..]));
    }
    let (second, count) = up_to_eight_digits(*text[8..].first_chunk()?);
    Some((first * SCALES.get(count)? + second, &text[8 + count..]))
}

/// The value and the count of the leading digits, with no branch: pairs, then fours, then all are
/// combined within one word.
#[inline(always)]
fn up_to_eight_digits(bytes: [u8; 8]) -> (u64, usize) {
    let each = |byte: u8| u64::from_le_bytes([byte; 8]);
    let digits = u64::from_le_bytes(bytes) ^ each(b'0');
    let count = ((digits.wrapping_add(each(0x80 - 10)) | digits) & each(0x80)).trailing_zeros() / 8;
    let digits = digits.unbounded_shl(64 - 8 * count);
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    (fours.wrapping_mul(10_000).wrapping_add(fours >> 32) & 0xffff_ffff, count as usize)
}

/// What an entry holds: f64 or i64.
pub(crate) trait Value: Number + crate::Element {
    const DESCRIPTION: &str;

    fn parse(field: &[u8]) -> Option<Self>;

    /// The value that `text` starts with, if it is spelled in the usual way, and the rest.
    fn parse_leading(text: &[u8]) -> Option<(Self, &[u8])>;

    /// The shortest text that reads back as this value.
    fn write(self, out: &mut Vec<u8>);
}

impl Value for f64 {
    const DESCRIPTION: &str = "a number within float64's range";

    fn parse(field: &[u8]) -> Option<f64> {
        real(field)
    }

    #[inline(always)]
    fn parse_leading(text: &[u8]) -> Option<(f64, &[u8])> {
        let (value, len) = fast_float2::parse_partial::<f64, _>(text).ok()?;
        value.is_finite().then_some((value, &text[len..]))
    }

    fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(zmij::Buffer::new().format(self).trim_end_matches(".0").as_bytes());
    }
}

impl Value for i64 {
    const DESCRIPTION: &str = "an integer within int64's range";

    fn parse(field: &[u8]) -> Option<i64> {
        integer(field)
    }

    #[inline(always)]
    fn parse_leading(text: &[u8]) -> Option<(i64, &[u8])> {
        let is_negative = text.first() == Some(&b'-');
        let (magnitude, rest) = leading_digits(&text[usize::from(is_negative)..])?;
        Some((if is_negative { -(magnitude as i64) } else { magnitude as i64 }, rest))
    }

    fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(itoa::Buffer::new().format(self).as_bytes());
    }
}
