"""Intel MKL with a reused handle and a preallocated output, before and after its optimizer."""

import ctypes as c
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ..inputs import Array, Case, aligned
from ..variant import Variant

_NOT_TRANSPOSED, _GENERAL, _ROW_MAJOR, _ZERO_BASED = 10, 20, 101, 0
_EXPECTED_CALLS = 100_000


class _Descriptor(c.Structure):
    _fields_ = (("type", c.c_int), ("mode", c.c_int), ("diag", c.c_int))


def _pointer(array: Array) -> c.c_void_p:
    return c.c_void_p(array.ctypes.data)


def _variants(
    case: Case, routine: str, arguments: Callable[..., tuple[Any, Any]]
) -> Iterator[Variant]:
    found = sorted(Path(sys.prefix, "lib").glob("libmkl_rt.so*"))
    if not found:
        print("MKL is not installed: skipped", file=sys.stderr)
        return
    mkl, a = c.CDLL(str(found[0])), case.a
    letter, scalar = ("s", c.c_float) if case.dtype == "float32" else ("d", c.c_double)
    out, handle, general = aligned(case.g.shape, case.dtype), c.c_void_p(), _Descriptor(_GENERAL)
    arrays = map(_pointer, (a.indptr, a.indptr[1:], a.indices, a.data))
    getattr(mkl, f"mkl_sparse_{letter}_create_csr")(c.byref(handle), _ZERO_BASED, *a.shape, *arrays)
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
