"""Tensors from and to NumPy and SciPy. All is copied, so no tensor changes under its owner."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._core import GCNConv, Linear, SparseTensor, Tensor, build_sparse, from_bytes
from ._errors import OutOfRangeError

_NAMES = {np.dtype(name): name for name in ("bool", "int32", "int64", "float32", "float64")}


def _is_scipy_sparse(data: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(data))


def _supported(data: object, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """`data` as a row-major array of a tensor dtype. Other integers widen without loss."""
    if isinstance(data, SparseTensor):
        raise TypeError("a dense tensor is needed here; use to_dense or values")
    if _is_scipy_sparse(data):
        raise TypeError("a SciPy sparse matrix must go through from_scipy")
    if isinstance(data, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; use its filled method")
    array = np.asarray(data.detach() if isinstance(data, Tensor) else data, order="C")
    if dtype is None and array.dtype in _NAMES:
        return array
    if array.dtype.kind not in "biuf":
        raise TypeError(f"cannot make a tensor of {type(data).__name__} with dtype {array.dtype}")
    target = np.dtype(array.dtype if dtype is None else dtype).newbyteorder("=")
    if dtype is None and target.kind in "iu":
        target = np.dtype(np.int32 if target.itemsize < 4 or target == np.int32 else np.int64)
    if target not in _NAMES:
        raise TypeError(
            f"dtype {target} is not supported; pass one of {', '.join(_NAMES.values())}"
        )
    if target.kind == "i" and array.size and not np.can_cast(array.dtype, target):
        limits = np.iinfo(target.name)
        for extreme in array.min().item(), array.max().item():
            if not limits.min <= extreme <= limits.max:
                raise ValueError(f"{extreme} does not fit in {target}")
    return array.astype(target, copy=False)


def tensor(
    array: ArrayLike | Tensor,
    requires_grad: bool = False,
    dtype: DTypeLike | None = None,
    device: str = "cpu",
) -> Tensor:
    """A new leaf with a copy of `array`, and its dtype unless another is given."""
    data = _supported(array, dtype)
    result = from_bytes(data.reshape(-1).view(np.uint8), data.shape, _NAMES[data.dtype])
    return result.to(device).requires_grad_(requires_grad)


def _integers(data: object, kinds: str = "i") -> NDArray[Any]:
    array = _supported(data)
    # An empty list comes as floats.
    if array.size == 0 and array.dtype.kind not in kinds:
        return array.astype(np.int64)
    if array.dtype.kind not in kinds:
        raise TypeError(f"indices must be integers, not {array.dtype}")
    return array


def row_indices(rows: object, count: int) -> NDArray[Any]:
    """What `x[rows]` selects of `count` rows, as an array."""
    if isinstance(rows, slice):
        return np.arange(*rows.indices(count))
    if isinstance(rows, tuple | bool) or rows is None or rows is Ellipsis:
        raise TypeError("a tensor is indexed by rows: an integer, a slice, integers or a mask")
    if isinstance(rows, int) and not -count <= rows < count:
        raise OutOfRangeError(f"index {rows} is out of range for {count} rows")
    return _integers(rows, kinds="ib")


def _build(
    layout: str, first: object, second: object, values: ArrayLike | Tensor, shape: Sequence[int]
) -> SparseTensor:
    indices = _integers(first), _integers(second)
    if any(array.ndim != 1 for array in indices):
        raise ValueError(f"{layout}: indices must be one-dimensional")
    common = np.result_type(*indices)
    first, second = (np.require(array, common, ["C", "A"]) for array in indices)
    return build_sparse(layout, (first, second), values, shape)


def coo(
    rows: ArrayLike, cols: ArrayLike, values: ArrayLike | Tensor, shape: Sequence[int]
) -> SparseTensor:
    """A COO tensor. Entries are sorted and duplicates summed; gradients return in this order."""
    return _build("coo", rows, cols, values, shape)


def csr(
    indptr: ArrayLike, indices: ArrayLike, values: ArrayLike | Tensor, shape: Sequence[int]
) -> SparseTensor:
    """A CSR tensor. Each row is sorted and its duplicates summed."""
    return _build("csr", indptr, indices, values, shape)


def csc(
    indptr: ArrayLike, indices: ArrayLike, values: ArrayLike | Tensor, shape: Sequence[int]
) -> SparseTensor:
    """A CSC tensor. Each column is sorted and its duplicates summed."""
    return _build("csc", indptr, indices, values, shape)


def from_scipy(matrix: Any) -> SparseTensor:
    """A copy of a SciPy matrix, stored zeros included. Other formats than these three give CSR."""
    if not _is_scipy_sparse(matrix):
        raise TypeError(f"from_scipy: {type(matrix).__name__} is not a SciPy sparse matrix")
    if matrix.ndim != 2:
        raise ValueError(f"from_scipy: shape {matrix.shape} is not a matrix")
    if matrix.format == "coo":
        return coo(matrix.row, matrix.col, matrix.data, matrix.shape)
    if matrix.format != "csc":
        matrix = matrix.tocsr()
    # SciPy allows unused room after the last entry.
    used = slice(matrix.nnz)
    return _build(
        matrix.format, matrix.indptr, matrix.indices[used], matrix.data[used], matrix.shape
    )


def _index_arrays(a: SparseTensor) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    return a.pattern.coordinates() if a.format == "coo" else a.pattern.compressed()


def to_scipy(a: SparseTensor) -> Any:
    import scipy.sparse

    index_type = np.int32 if max(*a.shape, a.nnz) < 2**31 else np.int64
    first, second = (array.astype(index_type) for array in _index_arrays(a))
    values = a.values.numpy()
    parts = (values, (first, second)) if a.format == "coo" else (values, second, first)
    return getattr(scipy.sparse, f"{a.format}_array")(parts, shape=a.shape)


Reduced = tuple[Callable[..., Any], tuple[Any, ...]]


def reduce_tensor(x: Tensor) -> Reduced:
    """For pickle and copy: a new leaf, without the history or the gradient."""
    return tensor, (x.numpy(), x.requires_grad, None, x.device)


def reduce_sparse(a: SparseTensor) -> Reduced:
    return _restore_sparse, (a.format, *_index_arrays(a), a.values, a.shape)


def reduce_layer(layer: Linear | GCNConv) -> Reduced:
    return type(layer).from_weights, (layer.weight, layer.bias)


def _restore_sparse(
    layout: str, first: object, second: object, values: Tensor, shape: Sequence[int]
) -> SparseTensor:
    return _build(layout, first, second, values.detach(), shape).with_values(values)
