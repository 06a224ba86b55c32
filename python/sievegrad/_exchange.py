"""Tensors from and to NumPy and SciPy. All is copied, so no tensor changes under its owner."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._core import SparseTensor, Tensor, from_bytes, from_parts

_NAMES = {
    np.dtype(name): name for name in ("bool", "int32", "int64", "float16", "float32", "float64")
}


class _BFloat16(str):
    """The one dtype that NumPy lacks. It equals its name."""

    name = "bfloat16"
    kind = "f"
    itemsize = 2


bfloat16 = _BFloat16(_BFloat16.name)


def _is_bfloat16(dtype: DTypeLike) -> bool:
    return (dtype if isinstance(dtype, str) else np.dtype(dtype).name) == bfloat16


def _is_scipy_sparse(data: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(data))


def _as_array(data: object) -> NDArray[Any]:
    if isinstance(data, SparseTensor):
        raise TypeError("a dense tensor is needed here; use to_dense or values")
    if _is_scipy_sparse(data):
        raise TypeError("a SciPy sparse matrix must go through from_scipy")
    if isinstance(data, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; use its filled method")
    array = np.asarray(data.detach() if isinstance(data, Tensor) else data, order="C")
    if array.dtype.kind not in "biuf" and not _is_bfloat16(array.dtype):
        raise TypeError(f"cannot make a tensor of {type(data).__name__} with dtype {array.dtype}")
    return array


def _supported(array: NDArray[Any], dtype: DTypeLike | None = None) -> NDArray[Any]:
    """`array` in a dtype that tensors have. Other integers widen without loss."""
    if dtype is None and array.dtype in _NAMES:
        return array
    target = np.dtype(array.dtype if dtype is None else dtype).newbyteorder("=")
    if dtype is None and target.kind in "iu":
        target = np.dtype(np.int32 if target.itemsize < 4 or target == np.int32 else np.int64)
    if target not in _NAMES:
        names = ", ".join([*_NAMES.values(), bfloat16])
        raise TypeError(f"dtype {target} is not supported; pass one of {names}")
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
    data = _as_array(array)
    if dtype is None and data.dtype.kind == "V":
        dtype = bfloat16
    elif dtype is None and isinstance(array, Tensor):
        dtype = array.dtype
    is_bfloat16 = dtype is not None and _is_bfloat16(dtype)
    data = _supported(data, np.float32 if is_bfloat16 else dtype)
    result = from_bytes(data.reshape(-1).view(np.uint8), data.shape, _NAMES[data.dtype])
    if is_bfloat16:
        result = result.astype(bfloat16)
    return result.to(device).requires_grad_(requires_grad)


def integers(data: object, kinds: str = "i") -> NDArray[Any]:
    array = _supported(_as_array(data))
    # An empty list comes as floats.
    if array.size == 0 and array.dtype.kind not in kinds:
        return array.astype(np.int64)
    if array.dtype.kind not in kinds:
        raise TypeError(f"indices must be integers, not {array.dtype}")
    return array


def build(
    layout: str, lists: Iterable[object], values: ArrayLike | Tensor, shape: Sequence[int]
) -> SparseTensor:
    indices = [integers(places) for places in lists]
    if any(array.ndim != 1 for array in indices):
        raise ValueError(f"{layout}: indices must be one-dimensional")
    common = np.result_type(np.int32, *indices)
    indices = [np.require(array, common, ["C", "A"]) for array in indices]
    return from_parts(layout, indices, values, shape)


def _layout(a: SparseTensor) -> str:
    """The format's whole name."""
    return {"bsr": "bsr{}x{}", "nm": "{}:{}"}.get(a.format, a.format).format(*a.blocksize or ())


def _parts(a: SparseTensor) -> tuple[list[NDArray[np.uint32]], Tensor]:
    return a.pattern._indices(), (a.blocks() if a.format == "bsr" else a.values).detach()


def from_scipy(matrix: Any) -> SparseTensor:
    """A copy of a SciPy array, stored zeros included. A format that sievegrad lacks gives CSR."""
    if not _is_scipy_sparse(matrix):
        raise TypeError(f"from_scipy: {type(matrix).__name__} is not a SciPy sparse matrix")
    if matrix.format == "coo" or matrix.ndim != 2:
        matrix = matrix.tocoo()
        return build("coo", matrix.coords, matrix.data, matrix.shape)
    if matrix.format not in ("csc", "bsr"):
        matrix = matrix.tocsr()
    # SciPy allows unused room after the last entry.
    used = slice(matrix.indptr[-1])
    layout = "bsr{}x{}".format(*matrix.blocksize) if matrix.format == "bsr" else matrix.format
    return build(layout, [matrix.indptr, matrix.indices[used]], matrix.data[used], matrix.shape)


def to_scipy(a: SparseTensor) -> Any:
    import scipy.sparse

    lists, values = _parts(a)
    fits = max(*a.shape, a.nnz) < 2**31
    narrow = tuple(own.view(np.int32) if fits else own.astype(np.int64) for own in lists)
    parts = (values.numpy(), narrow) if a.format == "coo" else (values.numpy(), *narrow[::-1])
    return getattr(scipy.sparse, f"{a.format}_array")(parts, shape=a.shape)


def reduce(x: Tensor | SparseTensor) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """For pickle and copy: a new leaf, without the history or the gradient."""
    if isinstance(x, SparseTensor):
        lists, stored = _parts(x)
        return _restore_sparse, (_layout(x), lists, stored.shape, x.values, x.shape)
    return _restore_dense, (x.numpy(), x.requires_grad, str(x.dtype), x.device, x.keeps_row_grad)


def _restore_dense(
    array: NDArray[Any], requires_grad: bool, dtype: str, device: str, keeps_row_grad: bool
) -> Tensor:
    x = tensor(array, requires_grad, dtype, device)
    return x.requires_row_grad_() if keeps_row_grad else x


def _restore_sparse(
    layout: str,
    lists: Sequence[object],
    stored: Sequence[int],
    values: Tensor,
    shape: Sequence[int],
) -> SparseTensor:
    return build(layout, lists, np.ones(stored, bool), shape).with_values(values)
