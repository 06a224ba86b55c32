"""SciPy's CSR arrays. Sparse results have sorted indices, as ours do."""

from collections.abc import Iterator
from functools import partial
from operator import matmul
from typing import Any

import scipy.io
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from ..inputs import Case
from ..suites import solved_with_gradients, splu_settings
from ..variant import Variant


def spmm(case: Case, device: str) -> Iterator[Variant]:
    yield Variant("SciPy", partial(matmul, case.a, case.x), lambda y: [y])


def spmv(case: Case, device: str) -> Iterator[Variant]:
    yield Variant("SciPy", partial(matmul, case.a, case.x[:, 0]), lambda y: [y])


def _sorted(matrix: Any) -> Any:
    matrix.sort_indices()
    return matrix


def spgemm(case: Case, device: str) -> Iterator[Variant]:
    yield Variant("SciPy", lambda: _sorted(case.a @ case.a), lambda y: [y])


def add(case: Case, device: str) -> Iterator[Variant]:
    a, b = case.a, case.b
    yield Variant("SciPy", lambda: a + b, lambda y: [y])


def build(case: Case, device: str) -> Iterator[Variant]:
    (rows, cols, values), shape = case.triplets, case.a.shape
    yield Variant(
        "SciPy", lambda: _sorted(sp.csr_array((values, (rows, cols)), shape)), lambda y: [y]
    )


def read(case: Case, device: str) -> Iterator[Variant]:
    yield Variant("SciPy", partial(scipy.io.mmread, case.plain_file, spmatrix=False), lambda y: [y])


def read_gzip(case: Case, device: str) -> Iterator[Variant]:
    yield Variant("SciPy", partial(scipy.io.mmread, case.path, spmatrix=False), lambda y: [y])


def solve(case: Case, device: str, is_definite: bool) -> Iterator[Variant]:
    by_columns = case.system.tocsc()

    def call(**settings: Any) -> list[Any]:
        factors = splu(by_columns, **settings)
        return solved_with_gradients(case, lambda b, flip: factors.solve(b, "NT"[flip]))

    for name, settings in splu_settings(by_columns).items():
        yield Variant(f"splu, {name}", partial(call, **settings), list)
