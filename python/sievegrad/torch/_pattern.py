"""`Pattern`: a fixed structure for values that are learned."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .. import _core
from .._core import Edges
from ..linalg import Method, Preconditioner
from . import _operations as operations
from ._analysis import Analysis, analyse, redeem
from ._batch import Batch
from ._dispatch import untraced
from ._linalg.system import System
from ._operations import check_dense, reduction


class Pattern:
    """A matrix's entries: edge `e` is in row `edge_index[0, e]` and column `edge_index[1, e]`.

    The indices are copied and analysed once. They may be in any order, and may repeat. Values are
    passed to each call in that order, on any device.
    """

    def __init__(self, edge_index: Tensor, shape: Sequence[int]) -> None:
        if len(shape) != 2:
            raise ValueError(f"Pattern: shape {list(shape)} is not rows and columns")
        self._edges = analyse(edge_index, shape)
        # The analysis's axis that is this pattern's rows.
        self._axis = 0

    @classmethod
    def _of(cls, edges: Edges) -> "Pattern":
        pattern = cls.__new__(cls)
        pattern._edges, pattern._axis = Analysis.of(edges), 0
        return pattern

    @property
    def shape(self) -> tuple[int, int]:
        return self._edges.sizes[self._axis], self._edges.sizes[1 - self._axis]

    @property
    def nnz(self) -> int:
        """The number of edges, repeats included."""
        return self._edges.sizes[2]

    @property
    def edge_index(self) -> Tensor:
        """A copy of the indices, as int64."""
        index: Tensor = redeem(self._edges.ticket).indices("int64")[0].view(2, self.nnz)
        return index.flip(0) if self._axis else index

    @property
    def T(self) -> "Pattern":
        """The transpose, which shares this analysis and takes the same values."""
        flipped = Pattern.__new__(Pattern)
        flipped._edges, flipped._axis = self._edges, 1 - self._axis
        return flipped

    def matmul(self, values: Tensor, x: Tensor, reduce: str = "sum") -> Tensor:
        """The matrix that holds `values`, times `x`.

        `values` `[nnz]` take a vector, a matrix or a stack of matrices. `[nnz, heads]` take
        `[cols, heads, width]`. With `reduce` as "mean", "max" or "min", each row's terms are
        combined that way, and a row with none gives 0.
        """
        check_dense("matmul", values, x)
        edges, axis, reduce = self._edges, self._axis, reduction(reduce)
        cols, given, shape = edges.sizes[1 - axis], values.shape, x.shape
        if len(given) not in (1, 2) or given[0] != edges.sizes[2]:
            raise ValueError(f"matmul: {self.nnz} edges do not fit values of shape {list(given)}")
        if len(given) == 2 and (len(shape) != 3 or shape[0] != cols or shape[1] != given[1]):
            raise ValueError(
                f"matmul: {given[1]} heads need an operand [{cols}, {given[1]}, width], "
                f"not {list(shape)}"
            )
        if len(given) == 2 or (len(shape) == 2 and shape[0] == cols):
            return operations.matmul(edges, axis, values, x, reduce)
        return times_dense(edges, axis, self.shape, values, x, reduce)

    def sddmm(self, u: Tensor, v: Tensor) -> Tensor:
        """`u @ v.T` at each edge. Operands `[_, heads, width]` give `[nnz, heads]`."""
        self._check_operands("sddmm", u, v)
        return operations.sddmm(self._edges, *((v, u) if self._axis else (u, v)))

    def softmax(self, values: Tensor, dim: int = -1) -> Tensor:
        """The softmax of each row's `values`, or each column's if `dim` is 0, head by head."""
        axis = self._resolve("softmax", dim)
        return operations.softmax(self._edges, axis, self._rows("softmax", values, self.nnz))

    def attention(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        *,
        bias: Tensor | None = None,
        scale: float | None = None,
        dropout_p: float = 0.0,
    ) -> Tensor:
        """`softmax(q @ k.T * scale + bias) @ v`, where each query sees the keys in its row.

        The operands are `[_, heads, width]`, or `[_, width]` for one head, and `bias` is `[nnz]` or
        `[nnz, heads]`. `scale` is `width ** -0.5` by default. A row with no edges gives zeros.
        """
        self._check_operands("attention", q, k)
        check_dense("attention", v)
        if v.shape[:-1] != k.shape[:-1]:
            raise ValueError(f"attention: keys {list(k.shape)} do not fit values {list(v.shape)}")
        if bias is not None:
            if self._rows("attention", bias, self.nnz).ndim > 1 and bias.shape[1:] != q.shape[1:-1]:
                raise ValueError(f"attention: bias {list(bias.shape)} does not fit {list(q.shape)}")
            bias = bias.unsqueeze(1) if bias.ndim < q.ndim - 1 else bias
        return operations.attention(self._edges, self._axis, (q, k, v), bias, scale, dropout_p)

    @untraced
    def solve(
        self,
        values: Tensor,
        b: Tensor,
        method: Method = "direct",
        *,
        preconditioner: Preconditioner = "jacobi",
        rtol: float | None = None,
        maxiter: int | None = None,
        x0: Tensor | None = None,
    ) -> Tensor:
        """`sievegrad.torch.solve` with the matrix that holds `values`, in which repeats add up."""
        if self._rows("solve", values, self.nnz).ndim != 1:
            raise ValueError(
                f"solve: the values must be a vector, not of shape {list(values.shape)}"
            )
        how = _core.Method(method, preconditioner, rtol, maxiter)
        return System(self._edges, self._axis, self.shape, values, how).solve(b, x0)

    def gather(self, x: Tensor, dim: int) -> Tensor:
        """`x[edge_index[dim]]`"""
        axis = self._resolve("gather", dim)
        return operations.gather(self._edges, axis, self._rows("gather", x, self.shape[dim]))

    def scatter(self, values: Tensor, dim: int) -> Tensor:
        """The sum of `values` for each row, or for each column if `dim` is 1."""
        axis = self._resolve("scatter", dim)
        return operations.scatter(self._edges, axis, self._rows("scatter", values, self.nnz))

    def _resolve(self, op: str, dim: int) -> int:
        if dim not in (-2, -1, 0, 1):
            raise IndexError(f"{op}: a matrix has no dimension {dim}")
        return (dim + self._axis) % 2

    @staticmethod
    def _rows(op: str, x: Tensor, rows: int) -> Tensor:
        check_dense(op, x)
        if x.ndim == 0 or x.shape[0] != rows:
            raise ValueError(f"{op}: shape {list(x.shape)} does not have {rows} rows")
        return x

    def _check_operands(self, op: str, u: Tensor, v: Tensor) -> None:
        check_dense(op, u, v)
        fits = u.ndim in (2, 3) and u.ndim == v.ndim and u.shape[1:] == v.shape[1:]
        if not fits or u.shape[0] != self.shape[0] or v.shape[0] != self.shape[1]:
            raise ValueError(
                f"{op}: shape {list(self.shape)} needs operands [{self.shape[0]}, width] and "
                f"[{self.shape[1]}, width], not {list(u.shape)} and {list(v.shape)}"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Pattern, (self.edge_index.cpu(), self.shape)

    def __deepcopy__(self, memo: object) -> "Pattern":
        """It never changes, so a copy shares its analysis."""
        return self.T.T

    def __repr__(self) -> str:
        return f"Pattern(shape={self.shape}, nnz={self.nnz})"


def times_dense(
    edges: Analysis, axis: int, shape: Sequence[int], values: Tensor, x: Tensor, reduce: str
) -> Tensor:
    """A matrix or a stack of `shape` times `x`, as in `torch.matmul`."""
    if x.ndim == 0 or x.shape[max(x.ndim - 2, 0)] != shape[-1]:
        raise ValueError(f"matmul: inner dimensions differ: {list(shape)} x {list(x.shape)}")
    if x.ndim == 1:
        return times_dense(edges, axis, shape, values, x.unsqueeze(1), reduce).squeeze(-1)
    if x.ndim == 2 and len(shape) == 2:
        return operations.matmul(edges, axis, values, x, reduce)
    batch = Batch("matmul", shape[:-2], x)
    result = operations.matmul(edges, axis, values, batch.fold(x).flatten(1), reduce)
    return batch.unfold(result, shape[-2], x.shape[-1])
