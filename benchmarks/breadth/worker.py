"""Times one library on the table, in a process of its own, and prints a JSON line per operation."""

import json
import re
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg

from .table import OPERATIONS

SECONDS, BATCH_SECONDS = 0.06, 0.002


def operands(entries: int) -> dict[str, Any]:
    """In float64, but with values that bfloat16 holds."""
    rng, n, width = np.random.default_rng(0), max(entries // 20 * 2, 20), min(entries // 10, 64)
    side = min(int(entries**0.5), 1000)

    def numbers(*shape: int) -> Any:
        return rng.integers(1, 256, shape) / 256

    def power_law() -> Any:
        places = (rng.permutation(n)[(n * rng.random(entries) ** 2).astype(int)] for _ in "rc")
        a = sp.csr_array((np.ones(entries), [own.astype(np.int32) for own in places]), (n, n))
        return sp.csr_array((numbers(a.nnz), a.indices, a.indptr), a.shape)

    a, x = power_law(), numbers(entries // width, width)
    holed, square = x * (x > 0.9), (numbers(side, side) - 0.5) / side**0.5 + np.eye(side)
    return {
        **{"a": a, "b": power_law(), "thin": sp.csr_array(holed), "two": sp.csr_array(np.eye(2))},
        "band": sp.diags_array([1.0, 2.0], offsets=[0, 3], shape=(n, n), format="csr"),
        "lower": sp.csr_array(sp.tril(a, -1) + sp.diags_array(1.0 + np.diff(a.indptr))),
        **{
            "x": x,
            "y": numbers(*x.shape),
            "signed": 6 * x - 3,
            "row": numbers(width),
            "holed": holed,
            "mask": x > 0.5,
        },
        **{"v": numbers(n), "w3": numbers(n, 3), "w24": numbers(n, 24)},
        **{"mixer": numbers(width, width), "square": square, "gram": square @ square.T},
        **{"picks": rng.integers(n, size=n // 4), "labels": rng.integers(width, size=len(x))},
    }


def _ordered(a: Any) -> Any:
    a.sum_duplicates()
    return a


def _dropped(a: Any, threshold: float) -> Any:
    a = a.copy()
    a.data[abs(a.data) <= threshold] = 0
    a.eliminate_zeros()
    return a


def library(name: str, dtype: str) -> tuple[Callable[[Any], Any], dict[str, Any]]:
    """What converts an operand, and the other names that the table uses."""
    other = "float32" if dtype != "float32" else "float64"
    if name == "ours":
        import sievegrad as sg

        def convert(x: Any) -> Any:
            own = sg.from_scipy(x) if sp.issparse(x) else sg.tensor(x)
            return own.astype(dtype) if x.dtype.kind == "f" else own

        return convert, {"sg": sg, "other": other}
    if name == "scipy":
        names = {"np": np, "sp": sp, "scipy": scipy, "other": other}
        names |= {"ordered": _ordered, "dropped": _dropped}
        names["summed"] = lambda i, j, values, shape: _ordered(
            sp.csr_array((values, (i, j)), shape)
        )
        return lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, names
    import torch

    def to_torch(x: Any) -> Any:
        if sp.issparse(x):
            offsets, columns, values = map(to_torch, (x.indptr, x.indices, x.data))
            return torch.sparse_csr_tensor(offsets, columns, values, x.shape)
        return torch.tensor(x, dtype=getattr(torch, dtype) if x.dtype.kind == "f" else None)

    return to_torch, {"torch": torch, "F": torch.nn.functional, "other": getattr(torch, other)}


def checksum(result: Any) -> float:
    """The sum of the magnitudes, which every library must agree on."""
    if hasattr(result, "layout"):
        values = result.values() if "sparse" in str(result.layout) else result
        return float(values.double().abs().sum())
    if hasattr(result, "to_dense"):
        return float(abs(result.astype("float64")).sum())
    return float(abs(result.data if sp.issparse(result) else result).sum(dtype=float))


def seconds_per_call(call: Callable[[Any], Any], fresh: Callable[[], Any]) -> float:
    samples: list[float] = []
    calls, start = 1, time.perf_counter()
    while len(samples) < 3 or time.perf_counter() - start < SECONDS:
        arguments, before = [fresh() for _ in range(calls)], time.perf_counter()
        for argument in arguments:
            call(argument)
        samples.append((time.perf_counter() - before) / calls)
        calls = min(max(int(BATCH_SECONDS / samples[-1]), 1), 30)
    return float(np.median(samples[len(samples) // 3 :]))


def main(name: str, entries: str, dtype: str, only: str) -> None:
    warnings.simplefilter("ignore")
    given, (convert, names) = operands(int(entries)), library(name, dtype)
    names |= {key: convert(value) for key, value in given.items()}
    host = given["a"].astype("float32" if dtype == "bfloat16" else dtype)
    listed, order = host.tocoo(), np.random.default_rng(1).permutation(host.nnz)
    names |= {"given": host, "n": host.shape[0]}
    names["triplets"] = [own[order] for own in (*listed.coords, listed.data)]
    if name == "torch":
        names["listed"] = names["a"].to_sparse_coo().coalesce()
    for operation in OPERATIONS:
        code = operation.code.get(name)
        if code is None or not re.search(only, operation.name):
            continue
        call = eval(f"lambda new: {code}", names)
        fresh = partial(convert, host) if "new" in code else int
        try:
            total = checksum(call(fresh()))
        except (RuntimeError, NotImplementedError):
            if name == "ours":
                raise
            continue
        print(json.dumps([operation.name, seconds_per_call(call, fresh), total]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
