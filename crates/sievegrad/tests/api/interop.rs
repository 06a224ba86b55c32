//! Conversions to and from other crates' types.
#![cfg(all(feature = "faer", feature = "ndarray", feature = "sprs"))]

use super::*;

#[test]
fn dense_arrays_convert_both_ways_in_any_layout() -> Result<()> {
    let array = ndarray::array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]];
    let tensor = Tensor::try_from(&array.t())?;
    assert_eq!(elements(&tensor), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
    assert_eq!(ndarray::ArrayD::<f64>::try_from(&tensor)?, array.t().into_dyn());
    let matrix = faer::Mat::<f64>::try_from(&tensor)?;
    assert_eq!(elements(&matrix.transpose().try_into()?), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    Ok(())
}

#[test]
fn sparse_matrices_convert_both_ways_from_any_format() -> Result<()> {
    let a = triplets(&[(0, 2, 1.0), (1, 0, 2.0), (1, 1, 3.0)], [2, 3]);
    for format in FORMATS {
        let by_sprs = sprs::CsMat::<f64>::try_from(&a.to_format(format)?)?;
        let by_faer = faer::sparse::SparseColMat::<usize, f64>::try_from(&a.to_format(format)?)?;
        assert_eq!((by_sprs.get(1, 0), by_faer.get(0, 2)), (Some(&2.0), Some(&1.0)));
        for back in
            [SparseTensor::try_from(by_sprs.view())?, SparseTensor::try_from(by_faer.as_ref())?]
        {
            assert_eq!(elements(&back.to_dense()?), elements(&a.to_dense()?));
        }
    }
    let rows = sprs::CsMat::<f64>::try_from(&a)?;
    assert_eq!(
        elements(&SparseTensor::try_from(rows.slice_outer(1..2))?.to_dense()?),
        [2.0, 3.0, 0.0]
    );
    Ok(())
}
