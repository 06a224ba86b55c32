//! The patterns that sparse operations are tried on.

use crate::{DType, Format, Pattern, Result, Rng, SparseTensor, Tensor, coo, random};

/// One of each kind. The blocks do not divide the shapes that they are tried on.
pub const FORMATS: [Format; 5] =
    [Format::Coo, Format::Csr, Format::Csc, Format::Bsr([3, 2]), Format::Nm([2, 4])];

/// The matrix whose row `r` has `length(r)` random columns.
pub(super) fn with_row_lengths(
    shape: [usize; 2],
    length: impl Fn(usize) -> usize,
) -> Result<SparseTensor> {
    let (mut rng, mut rows, mut cols) = (Rng::new(5), Vec::new(), Vec::new());
    for row in 0..shape[0] {
        let mut missing = length(row);
        for col in 0..shape[1] {
            if rng.below(shape[1] - col) < missing {
                missing -= 1;
                rows.push(row);
                cols.push(col);
            }
        }
    }
    coo(&rows, &cols, &Tensor::ones([rows.len()], DType::F32)?, shape)
}

/// The pattern of `a` in `format`, less the entries that an N:M group has no room for.
pub fn in_format(a: &SparseTensor, format: Format) -> Result<Pattern> {
    let mut a = a.to_coo()?;
    if let Format::Nm([kept, size]) = format {
        let lists = a.pattern().coordinates()?;
        let group = |entry: usize| (lists[0][entry], lists[1][entry] as usize / size);
        let fits = Tensor::from_fn([a.nnz()], |entry| {
            entry < kept || group(entry - kept) != group(entry)
        })?;
        a = a.with_values(&fits)?.drop_small(0.0)?;
    }
    Ok(a.to_format(format)?.pattern().clone())
}

/// A second operand for `first`. A matrix gets another format, so that all are tried mixed.
pub(super) fn partner(first: &Pattern, shape: &[usize], number: usize) -> Result<Pattern> {
    let a = random(shape, 0.35, DType::F32, &mut Rng::new((first.nnz() + number) as u64))?;
    let next =
        FORMATS.iter().position(|format| format.name() == first.format().name()).unwrap_or(0)
            + 2 * number;
    in_format(&a, if shape.len() == 2 { FORMATS[next % FORMATS.len()] } else { Format::Coo })
}
