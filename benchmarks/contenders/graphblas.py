"""SuiteSparse:GraphBLAS. Its SDDMM is a product masked by the matrix's structure."""

from collections.abc import Callable, Iterator
from typing import Any

import graphblas as gb

from ..inputs import Case
from ..variant import Variant

gb.init("suitesparse", blocking=True)


def spmm(case: Case, device: str) -> Iterator[Variant]:
    a, x = gb.io.from_scipy_sparse(case.a), gb.Matrix.from_dense(case.x)
    yield Variant("GraphBLAS", lambda: a.mxm(x).new(), lambda y: [y.to_dense(0)])


def spmv(case: Case, device: str) -> Iterator[Variant]:
    a, x = gb.io.from_scipy_sparse(case.a), gb.Vector.from_dense(case.x[:, 0])
    yield Variant("GraphBLAS", lambda: a.mxv(x).new(), lambda y: [y.to_dense(0)])


def sddmm(case: Case, device: str) -> Iterator[Variant]:
    a = gb.io.from_scipy_sparse(case.a)
    g, x = gb.Matrix.from_dense(case.g), gb.Matrix.from_dense(case.x)
    yield Variant("GraphBLAS", lambda: g.mxm(x.T).new(mask=a.S), lambda s: [s.to_csr()[2]])


def _finished(matrix: Any) -> Any:
    """Sorts what was left jumbled."""
    matrix.wait()
    return matrix


def _sparse(call: Callable[[], Any]) -> Variant:
    return Variant("GraphBLAS", lambda: _finished(call()), lambda y: [gb.io.to_scipy_sparse(y)])


def spgemm(case: Case, device: str) -> Iterator[Variant]:
    a = gb.io.from_scipy_sparse(case.a)
    yield _sparse(lambda: a.mxm(a).new())


def add(case: Case, device: str) -> Iterator[Variant]:
    a, b = map(gb.io.from_scipy_sparse, (case.a, case.b))
    yield _sparse(lambda: a.ewise_add(b).new())


def build(case: Case, device: str) -> Iterator[Variant]:
    (rows, cols, values), (nrows, ncols) = case.triplets, case.a.shape
    rows, cols = rows.astype("uint64"), cols.astype("uint64")
    yield _sparse(lambda: gb.Matrix.from_coo(rows, cols, values, nrows=nrows, ncols=ncols))
