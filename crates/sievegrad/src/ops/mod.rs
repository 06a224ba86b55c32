//! Operations, a file per family, each beside its shape check and its gradient.

mod arithmetic;
mod convert;
mod dropout;
mod elementwise;
mod index;
mod matmul;
mod reduce;
mod reshape;
mod softmax;
mod sparse_entries;
mod sparse_product;

pub use arithmetic::Operand;
pub(crate) use elementwise::{Elementwise, Formula};
pub(crate) use index::{IndexMap, Positions};
pub use matmul::Factor;
pub use reduce::Axes;
pub(crate) use reduce::{Extreme, Reduction};
pub use softmax::cross_entropy;
pub use sparse_product::sddmm;

/// A gradient rule that saves clones of the named values, for [`Recorder::input`].
///
/// [`Recorder::input`]: crate::autograd::Recorder::input
macro_rules! rule {
    ($([$($saved:ident),*])? |$gradient:ident| $body:expr) => {
        |_| {
            $($(let $saved = $saved.to_owned();)*)?
            move |$gradient: &$crate::autograd::Gradient| $body
        }
    };
}
use rule;
