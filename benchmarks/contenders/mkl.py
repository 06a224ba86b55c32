"""Intel MKL with a reused handle and a preallocated output, before and after its optimizer."""

import ctypes as c
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..inputs import Array, Case, aligned
from ..suites import solved_with_gradients
from ..variant import Variant

_NOT_TRANSPOSED, _GENERAL, _ROW_MAJOR, _ZERO_BASED = 10, 20, 101, 0
_EXPECTED_CALLS = 100_000


class _Descriptor(c.Structure):
    _fields_ = (("type", c.c_int), ("mode", c.c_int), ("diag", c.c_int))


def _pointer(array: Array) -> c.c_void_p:
    return c.c_void_p(array.ctypes.data)


@cache
def _library() -> Any:
    found = sorted(Path(sys.prefix, "lib").glob("libmkl_rt.so*"))
    if not found:
        print("MKL is not installed: skipped", file=sys.stderr)
    return c.CDLL(str(found[0])) if found else None


def _precision(dtype: Any) -> tuple[str, Any]:
    return ("s", c.c_float) if dtype == "float32" else ("d", c.c_double)


def _handle(a: Any) -> c.c_void_p:
    handle, arrays = c.c_void_p(), map(_pointer, (a.indptr, a.indptr[1:], a.indices, a.data))
    create = getattr(_library(), f"mkl_sparse_{_precision(a.dtype)[0]}_create_csr")
    create(c.byref(handle), _ZERO_BASED, *a.shape, *arrays)
    return handle


def _variants(
    case: Case, routine: str, arguments: Callable[..., tuple[Any, Any]]
) -> Iterator[Variant]:
    if not (mkl := _library()):
        return
    (letter, scalar), general = _precision(case.dtype), _Descriptor(_GENERAL)
    out, handle = aligned(case.g.shape, case.dtype), _handle(case.a)
    operands, hint = arguments(_pointer(case.x), scalar(0), _pointer(out))
    product = getattr(mkl, f"mkl_sparse_{letter}_{routine}")
    call = partial(product, _NOT_TRANSPOSED, scalar(1), handle, general, *operands)

    yield Variant("MKL", call, lambda _: [out])
    set_hint = getattr(mkl, f"mkl_sparse_set_{routine}_hint")
    set_hint(handle, _NOT_TRANSPOSED, general, *hint, _EXPECTED_CALLS)
    mkl.mkl_sparse_optimize(handle)
    out.fill(0)
    yield Variant("MKL, optimized", call, lambda _: [out])
    mkl.mkl_sparse_destroy(handle)


def spmm(case: Case, device: str) -> Iterator[Variant]:
    n = case.width
    return _variants(
        case, "mm", lambda x, beta, y: ((_ROW_MAJOR, x, n, n, beta, y, n), (_ROW_MAJOR, n))
    )


def spmv(case: Case, device: str) -> Iterator[Variant]:
    return _variants(case, "mv", lambda x, beta, y: ((x, beta, y), ()))


class _Result:
    """A matrix that MKL makes and owns."""

    def __init__(self, dtype: str, make: Callable[[Any], object]) -> None:
        self.dtype, self.handle = dtype, c.c_void_p()
        make(c.byref(self.handle))

    def __del__(self) -> None:
        _library().mkl_sparse_destroy(self.handle)

    def ordered(self) -> "_Result":
        _library().mkl_sparse_order(self.handle)
        return self

    def to_scipy(self) -> list[Any]:
        (letter, scalar), (base, rows, cols) = _precision(self.dtype), (c.c_int() for _ in "brc")
        starts, ends, columns = (c.POINTER(c.c_int)() for _ in "sec")
        values = c.POINTER(scalar)()
        outputs = map(c.byref, (base, rows, cols, starts, ends, columns, values))
        getattr(_library(), f"mkl_sparse_{letter}_export_csr")(self.handle, *outputs)
        indptr = np.append(0, np.ctypeslib.as_array(ends, (rows.value,)))
        data, indices = (np.ctypeslib.as_array(p, (indptr[-1],)).copy() for p in (values, columns))
        return [sp.csr_array((data, indices, indptr), (rows.value, cols.value))]


def spgemm(case: Case, device: str) -> Iterator[Variant]:
    if mkl := _library():
        a = _handle(case.a)
        product = partial(mkl.mkl_sparse_spmm, _NOT_TRANSPOSED, a, a)
        yield Variant("MKL", lambda: _Result(case.dtype, product).ordered(), _Result.to_scipy)


def add(case: Case, device: str) -> Iterator[Variant]:
    if mkl := _library():
        (letter, scalar), a, b = _precision(case.dtype), _handle(case.a), _handle(case.b)
        total = partial(getattr(mkl, f"mkl_sparse_{letter}_add"), _NOT_TRANSPOSED, a, scalar(1), b)
        yield Variant("MKL", lambda: _Result(case.dtype, total).ordered(), _Result.to_scipy)


class _Pardiso:
    """The analysis is done once. For a definite matrix, it is given the upper triangle alone."""

    _ANALYSE, _FACTOR, _SOLVE, _RELEASE = 11, 22, 33, -1

    def __init__(self, a: Any, is_definite: bool, changes: dict[int, int]) -> None:
        self.a = sp.triu(a, format="csr") if is_definite else a
        self.kind, self.state = c.c_int(2 if is_definite else 11), np.zeros(64, np.int64)
        self.settings = np.zeros(64, np.int32)
        _library().pardisoinit(_pointer(self.state), c.byref(self.kind), _pointer(self.settings))
        # Indices start at 0.
        for number, value in {34: 1, **changes}.items():
            self.settings[number] = value
        self._run(self._ANALYSE, self.a.data)

    def _run(self, phase: int, b: Array) -> Array:
        a, x, error = self.a, np.empty(self.a.shape[0]), c.c_int()
        one, step, size, quiet = (c.byref(c.c_int(n)) for n in (1, phase, a.shape[0], 0))
        _library().pardiso(
            *(_pointer(self.state), one, one, c.byref(self.kind), step, size),
            *map(_pointer, (a.data, a.indptr, a.indices)),
            *(None, one, _pointer(self.settings), quiet, _pointer(b), _pointer(x), c.byref(error)),
        )
        if error.value:
            raise RuntimeError(f"PARDISO failed with error {error.value}")
        return x

    def _solve(self, b: Array, transposed: bool) -> Array:
        self.settings[11] = 2 * (transposed and self.kind.value == 11)
        return self._run(self._SOLVE, b)

    def solve_with_gradients(self, case: Case) -> list[Array]:
        self.settings[11] = 0
        self._run(self._FACTOR, self.a.data)
        return solved_with_gradients(case, self._solve)

    def __del__(self) -> None:
        self._run(self._RELEASE, self.a.data)


def solve(case: Case, device: str, is_definite: bool) -> Iterator[Variant]:
    choices = {"PARDISO": {}, "PARDISO, unrefined": {7: 0}}
    choices |= {"PARDISO, minimum degree": {1: 0, 7: 0}} if is_definite else {}
    for name, changes in choices.items() if _library() else ():
        solver = _Pardiso(case.system, is_definite, changes)
        yield Variant(name, partial(solver.solve_with_gradients, case), list)
