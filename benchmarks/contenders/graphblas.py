"""SuiteSparse:GraphBLAS. Its SDDMM is a product masked by the matrix's structure."""

from collections.abc import Iterator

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
