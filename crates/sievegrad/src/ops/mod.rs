//! Operations, a file per family, each beside its shape check and its gradient.

mod any;
mod arithmetic;
mod convert;
mod diagonal;
mod dropout;
mod elementwise;
mod index;
mod index_map;
mod join;
mod matmul;
mod norm;
mod reduce;
mod reshape;
mod select;
mod softmax;
mod sparse;

pub use any::AnyOperand;
pub use arithmetic::{Operand, add_n};
pub(crate) use diagonal::diagonal_of;
pub(crate) use elementwise::{Elementwise, Formula};
pub(crate) use index::scatter_sum;
pub(crate) use index_map::IndexMap;
pub use join::{concat, stack};
pub use matmul::Factor;
pub use norm::Norm;
pub use reduce::Axes;
pub(crate) use reduce::{Extreme, Reduction};
pub use select::Select;
pub use softmax::cross_entropy;
pub use sparse::{
    Aggregate, Attention, Degrees, EdgeProduct, EdgeSolver, Edges, Loops, Nonzeros, ProductChunks,
    ProductQueue, Weighting, attention, batched_matmul, block_diag, concat_sparse, kron,
    masked_matmul, sddmm,
};

/// A rule for [`Recorder::input`]: `|gradient, saved..| body`. It keeps clones of the saved values.
///
/// [`Recorder::input`]: crate::autograd::Recorder::input
macro_rules! rule {
    (|$gradient:ident $(, $saved:ident)*| $body:expr) => {
        |_: &$crate::tensor::Array| {
            $(let $saved = $saved.to_owned();)*
            move |$gradient: &$crate::autograd::Gradient| $body
        }
    };
}
pub(crate) use rule;
