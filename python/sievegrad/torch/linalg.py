"""Differentiable sparse solves, assembly and functions of dense matrices, on torch tensors."""

from .._errors import LinAlgError
from ._linalg.assembly import Assembly
from ._linalg.dense import cholesky, det, expm, inv, logm, matrix_power, slogdet, sqrtm
from ._linalg.solver import Solver, solve, solve_triangular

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
