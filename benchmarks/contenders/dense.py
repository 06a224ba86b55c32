"""Dense BLAS, from torch and NumPy, where the matrix is dense enough to give it a chance."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from ..inputs import Array, Case, aligned
from ..variant import Variant
from .torch import operands, to_arrays, variant


def _stored(case: Case, dense: Array) -> Array:
    """The dense contender is not charged for picking out the stored entries."""
    entries: Array = dense[case.a.tocoo().coords]
    return entries


def _product(a: Array, b: Array) -> partial[Array]:
    return partial(np.matmul, a, b, out=aligned((len(a), b.shape[1]), a.dtype))


def spmm(case: Case, device: str) -> Iterator[Variant]:
    if case.dense_is_feasible:
        a, x, _ = operands(case, device)
        yield variant("dense torch", partial(torch.mm, a.to_dense(), x), device)
        if device == "cpu":
            yield Variant("dense NumPy", _product(case.a.toarray(), case.x), lambda y: [y])


def sddmm(case: Case, device: str) -> Iterator[Variant]:
    if case.dense_is_feasible:
        _, x, g = operands(case, device)
        call = partial(torch.mm, g, x.T)
        yield variant("dense torch", call, device, lambda s: [_stored(case, to_arrays(s)[0])])
        if device == "cpu":
            yield Variant("dense NumPy", _product(case.g, case.x.T), lambda s: [_stored(case, s)])


def backward(case: Case, device: str) -> Iterator[Variant]:
    def pick(results: list[Array]) -> list[Array]:
        y, da, dx = results
        return [y, _stored(case, da), dx]

    if case.dense_is_feasible:
        a, x, g = operands(case, device)
        a = a.to_dense()
        yield variant(
            "dense torch", lambda: (a @ x, g @ x.T, a.T @ g), device, lambda r: pick(to_arrays(r))
        )
        if device == "cpu":
            w = case.a.toarray()
            calls = _product(w, case.x), _product(case.g, case.x.T), _product(w.T, case.g)
            yield Variant("dense NumPy", lambda: [call() for call in calls], pick)
