//! Diagonals and triangles of sparse matrices.

use sievegrad_cpu::List;

use crate::ops::{IndexMap, diagonal_of};
use crate::sparse::{assemble, numbers_where, picked};
use crate::{Format, Result, SparseTensor, Tensor};

impl SparseTensor {
    /// The entries with these rising `numbers`, as a tensor of the same shape.
    pub(super) fn only(&self, numbers: List<u32>) -> Result<Self> {
        let lists = self
            .pattern()
            .coordinates()?
            .into_iter()
            .map(|list| picked(list, &numbers))
            .collect::<Result<_>>()?;
        let values = self.values().gather_by(&IndexMap::ascending(numbers, self.nnz()))?;
        assemble(self.shape(), lists, &values, Format::of_result([self.format()]))
    }

    /// The entries whose column less their row is `wanted`, in each matrix of a stack.
    fn band(&self, op: &str, wanted: impl Fn(isize) -> bool) -> Result<Self> {
        let a = self.row_major()?;
        let [.., rows, cols] = a.pattern().coordinates()?[..] else {
            return self.pattern().matrix(op).and(Ok(a.clone()));
        };
        a.only(numbers_where(a.nnz(), |entry| wanted(cols[entry] as isize - rows[entry] as isize))?)
    }

    /// The entries on and below the diagonal that is `offset` places above the main one.
    pub fn tril(&self, offset: isize) -> Result<Self> {
        self.band("tril", |above| above <= offset)
    }

    /// The entries on and above the diagonal that is `offset` places above the main one.
    pub fn triu(&self, offset: isize) -> Result<Self> {
        self.band("triu", |above| above >= offset)
    }

    /// A matrix's diagonal, `offset` places above the main one, as a dense vector.
    pub fn diagonal(&self, offset: isize) -> Result<Tensor> {
        let (_, len) = diagonal_of(self.pattern().matrix("diagonal")?, offset);
        let on_it = self.band("diagonal", |above| above == offset)?;
        let steps = on_it.pattern().coordinates()?[usize::from(offset < 0)];
        on_it.values().scatter_by(&IndexMap::ascending(List::joined(&[steps])?, len))
    }

    /// The sum of a matrix's [`diagonal`](Self::diagonal).
    pub fn trace(&self, offset: isize) -> Result<Tensor> {
        self.pattern().matrix("trace")?;
        self.band("trace", |above| above == offset)?.sum(None)
    }
}
