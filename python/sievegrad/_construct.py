"""Constructors, with NumPy's and SciPy's signatures."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _core
from ._core import Rng, SparseTensor, Tensor
from ._exchange import build, tensor

Values = ArrayLike | Tensor
Shape = int | Sequence[int]


def full(
    shape: Shape,
    value: float,
    dtype: DTypeLike | None = None,
    *,
    requires_grad: bool = False,
    device: str = "cpu",
) -> Tensor:
    """`value` in every element. The dtype follows it unless another is given."""
    return tensor(value, dtype=dtype).to(device).broadcast_to(shape).requires_grad_(requires_grad)


def zeros(
    shape: Shape, dtype: DTypeLike = "float64", *, requires_grad: bool = False, device: str = "cpu"
) -> Tensor:
    return full(shape, 0.0, dtype, requires_grad=requires_grad, device=device)


def ones(
    shape: Shape, dtype: DTypeLike = "float64", *, requires_grad: bool = False, device: str = "cpu"
) -> Tensor:
    return full(shape, 1.0, dtype, requires_grad=requires_grad, device=device)


def coo(rows: Values, cols: Values, values: Values, shape: Sequence[int]) -> SparseTensor:
    """A COO matrix. Entries are sorted and duplicates summed; gradients return in this order."""
    if isinstance(rows, Tensor) and isinstance(cols, Tensor) and rows.device != "cpu":
        placed = values if isinstance(values, Tensor) else tensor(values, device=rows.device)
        return _core.coo_of(rows, cols, placed, shape)
    return coo_nd([rows, cols], values, shape)


def coo_nd(coords: Iterable[ArrayLike], values: Values, shape: Sequence[int]) -> SparseTensor:
    """`coo` of any rank, from a list of places for each axis."""
    return build("coo", coords, values, shape)


def csr(
    indptr: ArrayLike, indices: ArrayLike, values: Values, shape: Sequence[int]
) -> SparseTensor:
    """A CSR matrix. Each row is sorted and its duplicates summed."""
    return build("csr", [indptr, indices], values, shape)


def csc(
    indptr: ArrayLike, indices: ArrayLike, values: Values, shape: Sequence[int]
) -> SparseTensor:
    """A CSC matrix. Each column is sorted and its duplicates summed."""
    return build("csc", [indptr, indices], values, shape)


def bsr(
    indptr: ArrayLike, indices: ArrayLike, blocks: Values, shape: Sequence[int]
) -> SparseTensor:
    """As `csr`, of (count, height, width) blocks. What they hold past `shape` is left out."""
    # The blocks' own size takes the place of this one.
    return build("bsr1x1", [indptr, indices], blocks, shape)


def _finished(a: SparseTensor, format: str | None, dtype: DTypeLike | None) -> SparseTensor:
    a = a if format is None else a.to_format(format)
    return a if dtype is None else a.astype(dtype)


def diags(
    diagonals: Any,
    offsets: int | Sequence[int] = 0,
    shape: Sequence[int] | None = None,
    format: str | None = None,
    dtype: DTypeLike | None = None,
) -> SparseTensor:
    """A CSR matrix with each diagonal its offset above the main one, as in SciPy.

    A diagonal is a vector as long as its place, or one element to repeat. One offset takes one.
    """
    if np.ndim(offsets) == 0:
        is_listed = isinstance(diagonals, list | tuple) and len(diagonals) == 1
        diagonals = diagonals if is_listed else [diagonals]
    listed = np.atleast_1d(offsets).tolist()
    return _finished(_core.diags(list(diagonals), listed, shape), format, dtype)


def eye(
    m: int,
    n: int | None = None,
    k: int = 0,
    dtype: DTypeLike = "float64",
    format: str | None = None,
    *,
    device: str = "cpu",
) -> SparseTensor:
    """An m x n CSR matrix with ones on the diagonal `k` places above the main one."""
    return _finished(_core.eye((m, m if n is None else n), k, dtype, device), format, None)


def random(
    shape: Shape,
    *more: float,
    density: float = 0.01,
    format: str | None = None,
    dtype: DTypeLike = "float64",
    seed: int | None = None,
    device: str = "cpu",
) -> SparseTensor:
    """Entries chosen evenly: `random((m, n), density)`, or as in SciPy `random(m, n, density)`.

    Floats are spread from 0 to 1, and integers from 1 to 100. A matrix is CSR.
    """
    sizes: list[Any] = np.atleast_1d(shape).tolist()
    rest = list(more)
    if np.ndim(shape) == 0 and rest and isinstance(rest[0], Integral):
        sizes.append(rest.pop(0))
    if len(rest) > 1:
        raise TypeError("random: after the shape and the density, arguments go by name")
    made = _core.random(sizes, rest[0] if rest else density, dtype, Rng(seed).seed(), device)
    return _finished(made, format, None)
