"""A sparse solve as a primitive, whose derivatives are solves with the same factors."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core import EdgeSolver, Method
from .. import _operations as operations
from .._analysis import Analysis, redeem
from .._batch import Batch
from .._dispatch import Maybe, Primitive, Settings, call, untraced
from .._primitives import PER_EDGE, PRODUCT


class _Factored(Analysis):
    """Its core is an `EdgeSolver`."""

    edges: Analysis


class _Solve(Primitive):
    """The setting is the axis. The tensors are a keeper, a guess, the values and the right side."""

    def shape(self, sizes: Sequence[int], settings: Settings, *tensors: Tensor) -> Sequence[int]:
        return tensors[-1].shape

    def needed(self, tensors: Sequence[Tensor], result: Tensor, wanted: Sequence[bool]) -> Maybe:
        return tensors[0], tensors[2], result if wanted[2] else None

    def backward(
        self, edges: Any, settings: Settings, saved: Any, wanted: Sequence[bool], g: Tensor
    ) -> Maybe:
        (axis,), (keeper, values, x) = settings, saved
        y = call(self, edges, (1 - axis,), keeper, keeper, values, g)
        if not wanted[2]:
            return None, None, None, y
        sides = (x, -y) if axis else (-y, x)
        return None, None, call(PRODUCT, edges.edges, (PER_EDGE, 0), *sides), y

    def jvp(self, edges: Any, settings: Settings, saved: Any, tangents: Maybe) -> Tensor:
        (keeper, values, x), (_, _, of_values, of_b) = saved, tangents
        change = torch.zeros_like(x) if of_b is None else of_b
        if of_values is not None:
            change = change - call(PRODUCT, edges.edges, (settings[0], 0), x, of_values)
        return call(self, edges, settings, keeper, keeper, values, change)

    def vmap(
        self, edges: Analysis, settings: Settings, tensors: Sequence[Tensor], mapped: Sequence[bool]
    ) -> tuple[Tensor, int]:
        keeper, _, values, b = tensors
        if mapped[2] or b.shape[0] == 0:
            return super().vmap(edges, settings, tensors, mapped)
        b = b.movedim(0, 1)
        x = call(self, edges, settings, keeper[0], keeper[0], values[0], b.flatten(1))
        return x.unflatten(1, b.shape[1:]), 1


_SOLVE = _Solve("solve", 4)


class _Memory(bytearray):
    """Unlike its base, it can be referred to weakly."""


class System:
    """The matrix or stack of `shape` that has `values` on `edges`, or its transpose if `axis` is 1.

    Its factors last as long as its *keeper*, a tensor that each solve saves. So torch frees them
    with the other saved tensors, though the graph itself may live on.
    """

    def __init__(
        self, edges: Analysis, axis: int, shape: Sequence[int], values: Tensor, method: Method
    ) -> None:
        if len(shape) < 2 or shape[-1] != shape[-2]:
            raise ValueError(
                f"solve: shape {list(shape)} is not a square matrix or a stack of them"
            )
        core = EdgeSolver(redeem(edges.ticket), method)
        self._factored = _Factored.around(core, edges.sizes)
        self._factored.edges = edges
        memory = _Memory(8)
        weakref.finalize(memory, core.forget)
        self._keeper = torch.frombuffer(memory, dtype=torch.int64)
        self.axis, self._shape, self._values = axis, tuple(shape), values

    @untraced
    def solve(self, b: Tensor, x0: Tensor | None) -> Tensor:
        operations.check_dense("solve", b, b if x0 is None else x0)
        shape, values = self._shape, self._values
        if b.ndim == 0 or b.shape[max(b.ndim - 2, 0)] != shape[-1]:
            raise ValueError(
                f"solve: a matrix of shape {list(shape)} does not fit a right-hand side of shape "
                f"{list(b.shape)}"
            )
        if values.device != b.device:
            raise ValueError(f"solve: the operands are on {values.device} and {b.device}")
        if x0 is not None and x0.shape not in (b.shape, (*shape[:-2], *b.shape)):
            raise ValueError(f"solve: the guess has shape {list(x0.shape)}, not {list(b.shape)}")
        if b.ndim == 1:
            return self.solve(b.unsqueeze(-1), x0 if x0 is None else x0.unsqueeze(-1)).squeeze(-1)
        dtype = torch.promote_types(values.dtype, b.dtype)
        if not (dtype.is_floating_point or dtype.is_complex):
            dtype = torch.get_default_dtype()
        values, b = operations.floating("solve", values.to(dtype)), b.to(dtype)
        guess = self._keeper if x0 is None else x0.detach().to(b)
        if b.ndim == 2 and len(shape) == 2:
            return call(_SOLVE, self._factored, (self.axis,), self._keeper, guess, values, b)
        batch = Batch("solve", shape[:-2], b)
        guess = guess if x0 is None else batch.fold(guess).flatten(1)
        operands = self._keeper, guess, values, batch.fold(b).flatten(1)
        return batch.unfold(call(_SOLVE, self._factored, (self.axis,), *operands), *b.shape[-2:])
