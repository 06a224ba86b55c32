"""cuSPARSE with reused descriptors, preprocessing and preallocated outputs, in every algorithm."""

import ctypes as c
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from ..inputs import Case
from ..variant import Variant

_LIBRARY = c.CDLL("libcusparse.so.12")  # the copy that torch has loaded
_NOT_TRANSPOSED, _TRANSPOSED = 0, 1
_COLUMN_MAJOR, _ROW_MAJOR = 1, 2
_INDEX_32, _ZERO_BASED = 2, 0
_TYPES = {"float32": (0, c.c_float), "float64": (1, c.c_double)}


def _call(name: str, *args: Any) -> None:
    if status := getattr(_LIBRARY, f"cusparse{name}")(*args):
        raise RuntimeError(f"cusparse{name} returned {status}")


def _create(name: str, *args: Any) -> c.c_void_p:
    handle = c.c_void_p()
    _call(f"Create{name}", c.byref(handle), *args)
    return handle


def _pointer(tensor: torch.Tensor) -> c.c_void_p:
    return c.c_void_p(tensor.data_ptr())


class _Operands:
    """A case on the card, and descriptors for it."""

    def __init__(self, case: Case) -> None:
        a = case.a
        arrays = a.indptr, a.indices, a.tocoo().coords[0], a.data, case.x, case.g
        on_card = [torch.from_numpy(array).cuda() for array in arrays]
        self.offsets, self.columns, self.rows, self.values, self.x, self.g = on_card
        self.sizes = [c.c_int64(n) for n in (*a.shape, a.nnz)]
        self.type, scalar = _TYPES[case.dtype]
        self.one, self.zero = c.pointer(scalar(1)), c.pointer(scalar(0))
        self.handle = _create("")

    def sparse(self, layout: str) -> c.c_void_p:
        first, index_types = (self.offsets, 2) if layout == "Csr" else (self.rows, 1)
        arrays = map(_pointer, (first, self.columns, self.values))
        kinds = *[_INDEX_32] * index_types, _ZERO_BASED, self.type
        return _create(layout, *self.sizes, *arrays, *kinds)

    def matrix(self, tensor: torch.Tensor, order: int = _ROW_MAJOR) -> c.c_void_p:
        """In column-major order, the same memory is the transpose."""
        shape = tensor.shape if order == _ROW_MAJOR else tensor.shape[::-1]
        sizes = map(c.c_int64, (*shape, tensor.shape[1]))
        return _create("DnMat", *sizes, _pointer(tensor), self.type, order)

    def vector(self, tensor: torch.Tensor) -> c.c_void_p:
        return _create("DnVec", c.c_int64(len(tensor)), _pointer(tensor), self.type)

    def variant(
        self, routine: str, name: str, inputs: list[Any], output: Any, alg: int, out: torch.Tensor
    ) -> Variant:
        *operations, a, b = inputs
        args = [self.handle, *operations, self.one, a, b, self.zero, output, self.type, alg]
        size = c.c_size_t()
        _call(f"{routine}_bufferSize", *args, c.byref(size))
        self.workspace = torch.empty(max(size.value, 1), dtype=torch.uint8, device="cuda")
        args.append(_pointer(self.workspace))
        _call(f"{routine}_preprocess", *args)
        call = partial(getattr(_LIBRARY, f"cusparse{routine}"), *args)
        out.zero_()
        return Variant(name, call, lambda _: [out.cpu().numpy()], torch.cuda.synchronize)


def spmm(case: Case, device: str) -> Iterator[Variant]:
    o = _Operands(case)
    for layout, number, alg in [("Csr", 1, 4), ("Csr", 2, 6), ("Csr", 3, 12), ("Coo", 4, 5)]:
        inputs = [_NOT_TRANSPOSED, _NOT_TRANSPOSED, o.sparse(layout), o.matrix(o.x)]
        name = f"cuSPARSE {layout.upper()}_ALG{number}"
        yield o.variant("SpMM", name, inputs, o.matrix(o.g), alg, o.g)


def spmv(case: Case, device: str) -> Iterator[Variant]:
    o = _Operands(case)
    for number, alg in [(1, 2), (2, 3)]:
        inputs = [_NOT_TRANSPOSED, o.sparse("Csr"), o.vector(o.x)]
        yield o.variant("SpMV", f"cuSPARSE CSR_ALG{number}", inputs, o.vector(o.g), alg, o.g)


def sddmm(case: Case, device: str) -> Iterator[Variant]:
    o = _Operands(case)
    for operation, order in [(_TRANSPOSED, _ROW_MAJOR), (_NOT_TRANSPOSED, _COLUMN_MAJOR)]:
        inputs = [_NOT_TRANSPOSED, operation, o.matrix(o.g), o.matrix(o.x, order)]
        yield o.variant("SDDMM", "cuSPARSE", inputs, o.sparse("Csr"), 0, o.values)
