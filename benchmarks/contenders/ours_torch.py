"""sievegrad, through `sievegrad.torch`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import sievegrad.torch as st
import torch

from ..inputs import Case
from ..models import script, two_layers
from ..variant import Variant
from .torch import csr, operands, solving, variant, with_gradients


def _pattern(case: Case) -> tuple[st.Pattern, torch.Tensor]:
    edge_index = torch.from_numpy(np.stack(case.a.tocoo().coords))
    return st.Pattern(edge_index, case.a.shape), torch.from_numpy(case.a.data)


def spmm(case: Case, device: str) -> Iterator[Variant]:
    (pattern, values), x = _pattern(case), torch.from_numpy(case.x).to(device)
    yield variant("Pattern", partial(pattern.matmul, values.to(device), x), device)


def backward(case: Case, device: str) -> Iterator[Variant]:
    a, x, g = operands(case, device)
    call = partial(with_gradients, st.matmul, a.requires_grad_(), x.requires_grad_(), g)
    yield variant("matmul", call, device)


def solve(case: Case, device: str, is_definite: bool) -> Iterator[Variant]:
    if device == "cpu":
        yield solving("solve", case, st.solve)


def model(case: Case, device: str) -> Iterator[Variant]:
    pattern, values = _pattern(case)
    if device == "cpu":
        yield two_layers("Pattern", case, values.requires_grad_(), partial(pattern.matmul, values))


def model_on_csr(case: Case, device: str) -> Iterator[Variant]:
    a = csr(case.a).requires_grad_()
    if device == "cpu":
        yield two_layers("matmul", case, a, partial(st.matmul, a))


def pyg_script(case: Case, device: str, layer: str, drops_inputs: bool) -> Iterator[Variant]:
    if device == "cpu":
        yield script(layer, case, getattr(st, layer), drops_inputs)
