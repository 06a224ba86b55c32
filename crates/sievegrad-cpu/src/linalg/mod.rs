//! Factorizations and solves, all in f64. Right-hand sides are row-major, `[n, width]`.

mod balanced;
mod dense;
mod direct;
mod front;
mod multifrontal;
mod scales;
mod spectrum;
mod triangular;
mod update;

pub use balanced::Precision;
pub use dense::{Cofactors, DenseFactors, Determinant, cholesky, dense_substitute};
pub use direct::Factors;
pub(crate) use multifrontal::Analysis;
pub use spectrum::{balance, eigenvalues, symmetric_eigen, triangular_root};
pub use triangular::{Triangle, incomplete_lu};

use faer::dyn_stack::{MemBuffer, StackReq};

use crate::{OutOfMemory, StructureError};

/// Why a system has no answer.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
#[allow(missing_docs)]
pub enum SolveError {
    #[error("the {0} holds NaN or infinity")]
    NotFinite(&'static str),
    #[error("the matrix is singular")]
    Singular,
    #[error("the matrix is singular: its diagonal is 0 in row {0}")]
    ZeroOnDiagonal(usize),
    #[error("the matrix is singular to working precision (condition number about {0:.0e})")]
    NearlySingular(f64),
    #[error(
        "the matrix is singular to float32's precision (condition number about {0:.0e}); if it is not meant to be, compute it in float64"
    )]
    SingularAsSingle(f64),
    #[error("the matrix is not positive definite")]
    Indefinite,
    #[error("the solution overflows")]
    Overflow,
    #[error("elimination is unstable on this matrix: the relative residual stays at {0:.1e}")]
    Unstable(f64),
    #[error("the eigenvalues did not converge")]
    NoEigenvalues,
    #[error(transparent)]
    OutOfMemory(#[from] OutOfMemory),
}

impl From<StructureError> for SolveError {
    fn from(error: StructureError) -> Self {
        match error {
            StructureError::OutOfMemory(error) => error.into(),
            _ => unreachable!("a part of a valid structure is valid: {error}"),
        }
    }
}

type Solved<T = ()> = Result<T, SolveError>;

/// Whether no element is NaN or infinite.
pub fn are_finite(elements: &[f64]) -> bool {
    largest(elements).is_finite()
}

/// The largest magnitude, or NaN if there is one.
fn largest(elements: &[f64]) -> f64 {
    crate::Isa::preferred().vectorize(
        #[inline(always)]
        || largest_inline(elements),
    )
}

/// As integers, magnitudes sort with NaN last, and their maximum vectorizes.
#[inline(always)]
fn largest_inline(elements: &[f64]) -> f64 {
    f64::from_bits(elements.iter().fold(0, |most, x| most.max(x.abs().to_bits() as i64)) as u64)
}

fn check_finite(what: &'static str, elements: &[f64]) -> Solved {
    if are_finite(elements) { Ok(()) } else { Err(SolveError::NotFinite(what)) }
}

fn scratch(room: StackReq) -> Result<MemBuffer, OutOfMemory> {
    MemBuffer::try_new(room).map_err(|_| OutOfMemory { bytes: room.size_bytes() })
}
