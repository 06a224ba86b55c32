"""Differentiable solves, assembly and functions of dense matrices. Each matrix may be a stack."""

from typing import Literal

from numpy.typing import ArrayLike

from . import _core
from ._core import (
    Assembly,
    SparseTensor,
    Tensor,
    cholesky,
    det,
    expm,
    inv,
    logm,
    matrix_power,
    slogdet,
    sqrtm,
)
from ._errors import LinAlgError

__all__ = [
    "Assembly",
    "LinAlgError",
    "Solver",
    "cholesky",
    "det",
    "expm",
    "inv",
    "logm",
    "matrix_power",
    "slogdet",
    "solve",
    "solve_triangular",
    "sqrtm",
]

Dense = Tensor | ArrayLike
Method = Literal["direct", "cg", "bicgstab"]
Preconditioner = Literal["jacobi", "ilu"] | None


class Solver:
    """A matrix that is factored or preconditioned once, to be solved with any number of times.

    The `method` "direct" takes any nonsingular matrix, sparse or dense, on the CPU. "cg" takes a
    symmetric positive definite sparse one, and "bicgstab" any sparse one, on any device. Those two
    stop when each residual is `rtol` of its right-hand side, and raise after `maxiter` steps.
    """

    def __init__(
        self,
        a: SparseTensor | Dense,
        method: Method = "direct",
        *,
        preconditioner: Preconditioner = "jacobi",
        rtol: float | None = None,
        maxiter: int | None = None,
    ) -> None:
        self._core = _core.Solver(a, _core.Method(method, preconditioner, rtol, maxiter))

    @property
    def method(self) -> str:
        """What it came to: "cholesky", "lu", "triangular", "cg" or "bicgstab"."""
        return self._core.method

    @property
    def T(self) -> "Solver":
        """The solver of the transposed matrix, which shares all with this one."""
        flipped = Solver.__new__(Solver)
        flipped._core = self._core.transposed()
        return flipped

    def solve(self, b: Dense, x0: Dense | None = None) -> Tensor:
        """The solution for `b`, a vector or (.., n, width). An iteration starts from `x0`."""
        return self._core.solve(b, x0)


def solve(
    a: SparseTensor | Dense,
    b: Dense,
    method: Method = "direct",
    *,
    preconditioner: Preconditioner = "jacobi",
    rtol: float | None = None,
    maxiter: int | None = None,
    x0: Dense | None = None,
) -> Tensor:
    """`x` for which `a @ x` is `b`, differentiable to any order in both. See `Solver`."""
    return Solver(a, method, preconditioner=preconditioner, rtol=rtol, maxiter=maxiter).solve(b, x0)


def solve_triangular(
    a: SparseTensor | Dense, b: Dense, lower: bool | None = None, unit_diagonal: bool = False
) -> Tensor:
    """`solve` with the `lower` or the upper triangle of `a`. By default, `a` must be triangular."""
    return _core.Solver(a, _core.Method.triangular(lower, unit_diagonal)).solve(b, None)
