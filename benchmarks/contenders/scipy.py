"""SciPy's CSR product."""

from collections.abc import Iterator
from functools import partial
from operator import matmul

from ..inputs import Case
from ..variant import Variant


def spmm(case: Case, device: str) -> Iterator[Variant]:
    yield Variant("SciPy", partial(matmul, case.a, case.x), lambda y: [y])


def spmv(case: Case, device: str) -> Iterator[Variant]:
    yield Variant("SciPy", partial(matmul, case.a, case.x[:, 0]), lambda y: [y])
