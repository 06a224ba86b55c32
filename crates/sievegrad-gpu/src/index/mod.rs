//! Lists of indices, and the few steps that all work on patterns is made of.

mod indices;
mod list;
mod scan;
mod sort;

pub use indices::Indices;
pub(crate) use indices::Order;
pub(crate) use list::{List, count_below};
pub(crate) use sort::Runs;
