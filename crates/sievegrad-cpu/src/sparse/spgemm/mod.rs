//! Sparse x sparse products, a row at a time (Gustavson, ACM TOMS 1978). The structure of a product
//! is found once, and its values and gradients are then computed on that.

mod numeric;
mod symbolic;

pub use numeric::Triple;
pub use symbolic::{product_row_lengths, product_structure};
