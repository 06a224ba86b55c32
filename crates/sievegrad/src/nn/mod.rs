//! Layers, and the parameters that they share with optimizers.

mod gcn;
mod linear;
mod parameter;

pub use gcn::{GcnConv, gcn_normalize, normalize_rows};
pub use linear::Linear;
pub use parameter::Parameter;
