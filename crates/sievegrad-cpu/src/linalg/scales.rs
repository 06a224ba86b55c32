//! Scaling rows and columns to one size, so that units do not decide the pivots.

use super::Solved;
use crate::List;

/// A square matrix's entries, by rows.
pub(super) trait Entries {
    fn size(&self) -> usize;

    fn row(&self, row: usize) -> impl ExactSizeIterator<Item = (usize, f64)>;

    #[inline(always)]
    fn each(&self, mut visit: impl FnMut(usize, usize, f64)) {
        for row in 0..self.size() {
            self.row(row).for_each(|(col, value)| visit(row, col, value));
        }
    }
}

/// A power of two for each row and for each column, so scaling rounds nothing.
pub(super) struct Scales(pub [List<f64>; 2]);

/// The power of two that brings a magnitude to between 1 and 2, as far as there is one.
#[inline(always)]
pub(super) fn scale_for(magnitude: f64) -> f64 {
    let scale = f64::from_bits((2046 - (magnitude.to_bits() >> 52).clamp(1, 2045)) << 52);
    if magnitude == 0.0 { 1.0 } else { scale }
}

#[inline(always)]
pub(super) fn exponent_of(number: f64) -> i64 {
    (number.abs().to_bits() >> 52) as i64 - 1023
}

/// Where the typical entry is left under 2 to this power, a few large ones may have set the scales.
const TYPICAL_EXPONENT: i64 = -8;

impl Scales {
    /// Those that leave the largest entry of each row and column at about 1. Of the many that do,
    /// larger ones leave larger pivots (Olschowka and Neumaier, 1996). Geometric means, which do not
    /// depend on the units, lead to those.
    pub fn of(a: &impl Entries) -> Solved<Self> {
        let (n, mut cols) = (a.size(), List::filled(a.size(), 1.0)?);
        let (mut best, mut exponents, mut count) = (Self::after(a, &cols)?, 0, 0);
        let [down, across] = best.0.each_ref().map(|list| &list[..]);
        a.each(|row, col, value| {
            exponents +=
                if value == 0.0 { 0 } else { exponent_of(value * down[row] * across[col]) };
            count += i64::from(value != 0.0);
        });
        if exponents >= TYPICAL_EXPONENT * count {
            return Ok(best);
        }
        let (mut shifts, mut last) = (vec![0.0; n], i64::MIN);
        for round in 0..100 {
            let mut sums = vec![[0.0; 2]; n];
            for row in 0..n {
                let stored = || {
                    a.row(row)
                        .filter(|entry| entry.1 != 0.0)
                        .map(|(col, value)| (col, exponent_of(value) as f64))
                };
                let (sum, count) = stored().fold((0.0, 0.0), |(sum, count), (col, own)| {
                    (sum + own + shifts[col], count + 1.0)
                });
                let mean = sum / count;
                stored().for_each(|(col, own)| {
                    sums[col] = [sums[col][0] + mean - own, sums[col][1] + 1.0]
                });
            }
            for ((shift, scale), [sum, count]) in shifts.iter_mut().zip(&mut *cols).zip(sums) {
                *shift = (sum / count.max(1.0)).clamp(-500.0, 500.0);
                *scale = f64::from_bits(((*shift + 1023.5) as u64) << 52);
            }
            let next = Self::after(a, &cols)?;
            let (total, is_better) = (next.exponent(), next.exponent() > best.exponent());
            best = if is_better { next } else { best };
            if round > 0 && total <= last + n as i64 / 4 {
                break;
            }
            last = total;
        }
        Ok(best)
    }

    /// By the largest entries of the rows, and then of the columns, once those are scaled by `first`.
    fn after(a: &impl Entries, first: &[f64]) -> Solved<Self> {
        let (mut rows, mut cols) = (List::new(a.size())?, List::filled(a.size(), 0.0)?);
        let (sizes, larger) = (&mut cols[..], |a: f64, b: f64| if a > b { a } else { b });
        for (row, scale) in rows.iter_mut().enumerate() {
            *scale = scale_for(
                a.row(row).fold(0.0, |size, (col, value)| larger(value.abs() * first[col], size)),
            );
            a.row(row)
                .for_each(|(col, value)| sizes[col] = larger(value.abs() * *scale, sizes[col]));
        }
        sizes.iter_mut().for_each(|size| *size = scale_for(*size));
        Ok(Self([rows, cols]))
    }

    /// That of their product.
    pub fn exponent(&self) -> i64 {
        self.0.iter().map(|list| list.iter().map(|&scale| exponent_of(scale)).sum::<i64>()).sum()
    }
}
