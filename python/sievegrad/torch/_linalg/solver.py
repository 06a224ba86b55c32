"""Solves with torch's own sparse tensors."""

import copy

import torch
from torch import Tensor

from ... import _core
from ...linalg import Method, Preconditioner
from .. import _operations as operations
from .._dispatch import untraced
from .._layouts import take_apart
from .system import System


class Solver:
    """A sparse matrix that is factored or preconditioned once, for any number of solves.

    The settings are those of `sievegrad.linalg.Solver`.
    """

    @untraced
    def __init__(
        self,
        a: Tensor,
        method: Method = "direct",
        *,
        preconditioner: Preconditioner = "jacobi",
        rtol: float | None = None,
        maxiter: int | None = None,
    ) -> None:
        layout, values = take_apart("solve", a)
        how = _core.Method(method, preconditioner, rtol, maxiter)
        self._system = System(layout.edges, 0, layout.shape, values.clone(), how)
        with torch.no_grad():
            self.solve(values.new_empty(layout.shape[-1], 0))

    @property
    def T(self) -> "Solver":
        """The solver of the transposed matrix, which shares all with this one."""
        flipped = copy.copy(self)
        flipped._system = copy.copy(self._system)
        flipped._system.axis = 1 - self._system.axis
        return flipped

    def solve(self, b: Tensor, x0: Tensor | None = None) -> Tensor:
        """The solution for `b`, a vector or `[.., n, width]`. An iteration starts from `x0`."""
        return self._system.solve(b, x0)


@untraced
def solve(
    a: Tensor,
    b: Tensor,
    method: Method = "direct",
    *,
    preconditioner: Preconditioner = "jacobi",
    rtol: float | None = None,
    maxiter: int | None = None,
    x0: Tensor | None = None,
) -> Tensor:
    """`x` for which the sparse `a` times `x` is `b`, differentiable to any order in both."""
    layout, values = take_apart("solve", a)
    how = _core.Method(method, preconditioner, rtol, maxiter)
    return System(layout.edges, 0, layout.shape, values, how).solve(b, x0)


@untraced
def solve_triangular(
    a: Tensor, b: Tensor, lower: bool | None = None, unit_diagonal: bool = False
) -> Tensor:
    """`solve` with the `lower` or the upper triangle of `a`. By default, `a` must be triangular."""
    layout, values = take_apart("solve_triangular", a)
    if lower is not None or unit_diagonal:
        # What is ignored must get no gradient.
        rows, cols = (operations.places(layout.edges, axis, a.device) for axis in (0, 1))
        depth = (rows - cols).abs() if lower is None else rows - cols if lower else cols - rows
        values = torch.where(depth >= int(unit_diagonal), values, 0)
    method = _core.Method.triangular(lower, unit_diagonal)
    return System(layout.edges, 0, layout.shape, values, method).solve(b, None)
