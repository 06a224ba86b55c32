"""Every operation beside its twins, at three sizes and in three dtypes."""

import json
import math
import statistics

from ..processes import output_of, print_table
from .table import LIBRARIES, OPERATIONS

SIZES = (100, 10**5, 10**7)
DTYPES = ("float32", "float64", "bfloat16")


def _ratios(entries: int, dtype: str, only: str) -> dict[str, float]:
    """The faster twin's time over ours."""

    def timed(name: str) -> dict[str, list[float]]:
        lines = output_of("breadth.worker", name, str(entries), dtype, only)
        return {operation: rest for operation, *rest in map(json.loads, lines)}

    # NumPy has no bfloat16.
    ours, *twins = (timed(name) for name in LIBRARIES if (name, dtype) != ("scipy", "bfloat16"))
    ratios = {}
    for name, (seconds, total) in ours.items():
        theirs = [twin[name] for twin in twins if name in twin]
        tolerance = 0.05 if dtype == "bfloat16" else 1e-3
        agreed = [
            own
            for own, other in theirs
            if math.isclose(total, other, rel_tol=tolerance, abs_tol=tolerance)
        ]
        if len(agreed) < len(theirs):
            print(f"a twin is left out: {name}, {entries}, {dtype}: its result differs")
        if agreed:
            ratios[name] = min(agreed) / seconds
    return ratios


def report(only: str, dtypes: list[str] | None) -> None:
    print("\nbreadth: the faster twin's time over ours, by dtype and entries", flush=True)
    columns = {
        f"{dtype.replace('loat', '')} {entries:.0e}": _ratios(entries, dtype, only)
        for dtype in dtypes or DTYPES
        for entries in SIZES
    }
    rows = [["operation", *columns]]
    for operation in OPERATIONS:
        cells = [own.get(operation.name) for own in columns.values()]
        if any(cells):
            rows.append([operation.name, *(f"{cell:.2f}" if cell else "-" for cell in cells)])
    every = [[*own.values()] for own in columns.values()]
    rows.append(
        [
            "geometric mean",
            *(f"{statistics.geometric_mean(own):.2f}" if own else "-" for own in every),
        ]
    )
    rows.append(["slower", *(f"{sum(ratio < 1 for ratio in own)} of {len(own)}" for own in every)])
    print_table(rows)
