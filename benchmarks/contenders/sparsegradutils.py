"""torchsparsegradutils, whose product and solves have sparse gradients."""

from collections.abc import Iterator
from functools import partial

from torchsparsegradutils import sparse_generic_solve, sparse_mm
from torchsparsegradutils.cupy import sparse_solve_c4t
from torchsparsegradutils.utils import linear_cg

from ..inputs import Case
from ..models import two_layers
from ..variant import Variant
from .torch import operands, solving, variant, with_gradients


def backward(case: Case, device: str) -> Iterator[Variant]:
    a, x, g = operands(case, device)
    call = partial(with_gradients, sparse_mm, a.requires_grad_(), x.requires_grad_(), g)
    yield variant("torchsparsegradutils", call, device)


def model(case: Case, device: str) -> Iterator[Variant]:
    a = operands(case, device)[0].requires_grad_()
    if device == "cpu":
        yield two_layers("torchsparsegradutils", case, a, partial(sparse_mm, a))


def solve(case: Case, device: str, is_definite: bool) -> Iterator[Variant]:
    yield solving("torchsparsegradutils, direct", case, sparse_solve_c4t)
    if is_definite:
        cg = partial(linear_cg, tolerance=1e-8, max_iter=5000)
        solver = partial(sparse_generic_solve, solve=cg, transpose_solve=cg)
        yield solving("torchsparsegradutils, CG", case, solver)
