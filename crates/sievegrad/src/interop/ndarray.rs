//! `ndarray`'s arrays, of any layout.

use ::ndarray::{ArrayBase, ArrayD, Data, Dimension};

use crate::{Element, Error, Result, Tensor};

impl<T: Element, S: Data<Elem = T>, D: Dimension> TryFrom<&ArrayBase<S, D>> for Tensor {
    type Error = Error;

    fn try_from(array: &ArrayBase<S, D>) -> Result<Self> {
        let row_major = array.as_standard_layout();
        Tensor::new(row_major.as_slice().expect("it is in standard layout"), array.shape())
    }
}

impl<T: Element> TryFrom<&Tensor> for ArrayD<T> {
    type Error = Error;

    fn try_from(tensor: &Tensor) -> Result<Self> {
        Self::from_shape_vec(tensor.shape(), tensor.to_vec()?)
            .map_err(|error| Error::Shape(error.to_string()))
    }
}
