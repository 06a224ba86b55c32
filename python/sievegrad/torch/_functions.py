"""Operations on torch's own sparse tensors, in any layout."""

from dataclasses import replace

import torch
from torch import Tensor

from .._core import EdgeProduct
from . import _operations as operations
from ._analysis import Analysis
from ._batch import Batch
from ._dispatch import call, untraced
from ._layouts import Layout, is_sparse, layout_of, take_apart
from ._operations import check_dense, promoted, reduction
from ._pattern import times_dense
from ._primitives import SPARSE_PRODUCT


@untraced
def matmul(a: Tensor, b: Tensor, reduce: str = "sum") -> Tensor:
    """`a @ b`, with batches and vectors as in `torch.matmul`. It is sparse only if both are.

    With `reduce` as "mean", "max" or "min", the terms of the stored entries are combined that way,
    and where there are none the result is 0.
    """
    reduce = reduction(reduce)
    if not is_sparse(b):
        layout, values = take_apart("matmul", a)
        check_dense("matmul", b)
        if a.ndim > 1:
            return times_dense(layout.edges, 0, layout.shape, values, b, reduce)
        row = times_dense(layout.edges, 0, (1, *layout.shape), values, b, reduce)
        return row.squeeze(-min(b.ndim, 2))
    if is_sparse(a):
        if reduce != "sum":
            raise ValueError(f"matmul: two sparse tensors can only be summed, not {reduce!r}")
        return _sparse_product(a, b)
    check_dense("matmul", a)
    if a.ndim == 0 or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(f"matmul: inner dimensions differ: {list(a.shape)} x {list(b.shape)}")
    if b.ndim == 1:
        return matmul(b, a if a.ndim == 1 else a.mT, reduce)
    layout, values = take_apart("matmul", b)
    if b.ndim == 2 and reduce == "sum":
        return operations.matmul_across(layout.edges, 1, values, a)
    shape = (*b.shape[:-2], b.shape[-1], b.shape[-2])
    result = times_dense(layout.edges, 1, shape, values, a if a.ndim == 1 else a.mT, reduce)
    return result if a.ndim == 1 else result.mT.contiguous()


def _sparse_product(a: Tensor, b: Tensor) -> Tensor:
    if a.ndim < 2 or b.ndim < 2 or a.shape[-1] != b.shape[-2]:
        raise ValueError(f"matmul: {list(a.shape)} x {list(b.shape)} are not matrices that fit")
    try:
        batch = tuple(torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
    except RuntimeError:
        raise ValueError(f"matmul: {list(a.shape)} and {list(b.shape)} do not broadcast") from None

    def stretched(x: Tensor) -> tuple[Analysis, Tensor]:
        layout, values = take_apart("matmul", x)
        if x.shape[:-2] == batch:
            return layout.edges, values
        edges = layout.edges.derived("broadcast_to", (*batch, *x.shape[-2:]))
        return edges, operations.carry(edges, values)

    (left, x), (right, y) = stretched(a), stretched(b)
    product = EdgeProduct(left.core, right.core)
    values = call(SPARSE_PRODUCT, Analysis.around(product), (2,), *promoted("matmul", x, y))
    result = Layout(
        Analysis.of(product.edges()), torch.sparse_coo, (*batch, a.shape[-2], b.shape[-1])
    )
    if not batch and not (a.is_sparse and b.is_sparse):
        dtypes = [layout_of("matmul", factor)[0].index_dtype for factor in (a, b)]
        is_narrow = dtypes == [torch.int32] * 2 and max(result.edges.sizes) < 2**31
        dtype = torch.int32 if is_narrow else torch.int64
        result = replace(result, kind=torch.sparse_csr, index_dtype=dtype)
    return result.holding(values)


def _check_operands(op: str, a: Tensor, u: Tensor, v: Tensor) -> None:
    check_dense(op, u, v)
    if a.device != u.device:
        raise ValueError(f"{op}: the operands are on {a.device} and {u.device}")
    is_stack = min(a.ndim, u.ndim, v.ndim) >= 2
    if not is_stack or (u.shape[-2], v.shape[-2], u.shape[-1]) != (*a.shape[-2:], v.shape[-1]):
        raise ValueError(
            f"{op}: shape {list(a.shape)} needs operands [.., rows, width] and [.., cols, width], "
            f"not {list(u.shape)} and {list(v.shape)}"
        )


@untraced
def sddmm(a: Tensor, u: Tensor, v: Tensor) -> Tensor:
    """`u @ v.mT` at the entries of `a`, in its layout. Its values are not used."""
    layout, _ = layout_of("sddmm", a)
    _check_operands("sddmm", a, u, v)
    if max(a.ndim, u.ndim, v.ndim) > 2:
        batch = Batch("sddmm", a.shape[:-2], u, v)
        if batch.heads != 1:
            raise ValueError(f"sddmm: the operands have more matrices than shape {list(a.shape)}")
        u, v = batch.fold(u).squeeze(1), batch.fold(v).squeeze(1)
    return layout.holding(operations.sddmm(layout.edges, u, v))


@untraced
def softmax(a: Tensor, dim: int = -1) -> Tensor:
    """The softmax of the stored entries along `dim`, in the layout of `a`."""
    layout, values = take_apart("softmax", a, dense_axes=True)
    if not -a.ndim <= dim < a.ndim:
        raise IndexError(f"softmax: shape {list(a.shape)} has no dimension {dim}")
    dim, rank = dim % a.ndim, len(layout.shape)
    if dim >= rank:
        return layout.holding(operations.floating("softmax", values).softmax(dim - rank + 1))
    if dim >= rank - 2:
        return layout.holding(operations.softmax(layout.edges, dim - rank + 2, values))
    return layout.holding(operations.softmax(layout.edges.derived("lines_along", dim), 1, values))


@untraced
def attention(
    mask: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    dropout_p: float = 0.0,
) -> Tensor:
    """`scaled_dot_product_attention` in which each query sees the keys stored in its row of `mask`.

    The operands are `[.., length, width]`. Their leading axes, such as batch and heads, broadcast
    with those of `mask`. Its values are not used. A row with no entries gives zeros.
    """
    layout, _ = layout_of("attention", mask)
    _check_operands("attention", mask, q, k)
    check_dense("attention", v)
    if v.ndim < 2 or v.shape[-2] != k.shape[-2]:
        raise ValueError(f"attention: keys {list(k.shape)} do not fit values {list(v.shape)}")
    batch = Batch("attention", mask.shape[:-2], q, k, v)
    operands = batch.fold(q), batch.fold(k), batch.fold(v)
    result = operations.attention(layout.edges, 0, operands, None, scale, dropout_p)
    return batch.unfold(result, q.shape[-2], v.shape[-1])
