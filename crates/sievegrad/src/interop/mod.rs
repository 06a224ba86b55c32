//! Conversions to and from other crates' types, each behind the feature of that name. All copy.

#[cfg(feature = "faer")]
mod faer;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(feature = "sprs")]
mod sprs;

/// A CSR or CSC matrix's `indptr` and `indices`.
#[cfg(any(feature = "faer", feature = "sprs"))]
fn index_vectors(matrix: &crate::SparseTensor) -> crate::Result<[Vec<usize>; 2]> {
    Ok(matrix
        .pattern()
        .compressed()?
        .map(|list| list.iter().map(|&index| index as usize).collect()))
}
