"""Times one contender on one suite, in a process of its own, and prints a JSON line per case."""

import importlib
import json
import statistics
import sys
import time
import warnings
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from .suites import SUITES, expected
from .variant import Variant

SECONDS_PER_VARIANT = 0.25
# Calls are timed in batches this long, so that neither the clock nor a device wait counts.
BATCH_SECONDS = 0.005
WARM_UP_CALLS = 5
# A call this long is timed only twice.
LONG_SECONDS = 1.0
TRAINING_CHECK_EPOCHS = 30


def seconds_of(variant: Variant, arguments: tuple[Any, ...]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = variant.call(*arguments)
    variant.wait()
    return time.perf_counter() - start, result


def seconds_per_call(variant: Variant, calls: int) -> float:
    call = variant.call
    if variant.prepare:
        return statistics.mean(seconds_of(variant, variant.prepare())[0] for _ in range(calls))
    start = time.perf_counter()
    for _ in range(calls):
        call()
    variant.wait()
    return (time.perf_counter() - start) / calls


def median_seconds(variant: Variant) -> float:
    calls = 1
    # A call that takes long has no plan left to build.
    seconds = seconds_per_call(variant, 1)
    if seconds > LONG_SECONDS:
        return min(seconds, seconds_per_call(variant, 1))
    if seconds < SECONDS_PER_VARIANT:
        seconds_per_call(variant, WARM_UP_CALLS)
    while min(seconds_per_call(variant, calls) for _ in range(2)) * calls < BATCH_SECONDS:
        calls *= 2
    samples: list[float] = []
    while len(samples) < 5 or sum(samples) * calls < SECONDS_PER_VARIANT:
        samples.append(seconds_per_call(variant, calls))
    return statistics.median(samples)


class WrongResult(Exception):
    pass


def verify(variant: Variant, result: Any, wanted: list[Any] | None) -> None:
    got = variant.results(result)
    if wanted is None:
        losses = [variant.call() for _ in range(TRAINING_CHECK_EPOCHS)]
        if not variant.results(losses[-1])[0] < got[0]:
            raise WrongResult("the loss did not fall")
        return
    # Rounding can flip a ReLU, which changes a gradient by a whole term.
    tolerance = 1e-2 if len(wanted) > 3 else 1e-4
    for ours, right in zip(got, wanted, strict=True):
        if sp.issparse(right):
            error = np.linalg.norm((ours - right).data) / np.linalg.norm(right.data)
        else:
            error = np.linalg.norm(ours.ravel() - right.ravel()) / np.linalg.norm(right)
        if not error < tolerance:
            raise WrongResult(f"wrong result, relative error {error:.1e}")


def measure(variant: Variant, wanted: list[Any] | None) -> dict[str, Any]:
    first_seconds, first = seconds_of(variant, variant.prepare() if variant.prepare else ())
    verify(variant, first, wanted)
    del first
    seconds = median_seconds(variant)
    # Plans are built after a few calls, and must give the right result too.
    if wanted is not None:
        verify(variant, variant.run(), wanted)
    return {
        "variant": variant.name,
        "seconds": seconds,
        "first_seconds": first_seconds,
        "plan_bytes": variant.plan_bytes() if variant.plan_bytes else None,
    }


def main(contender: str, suite_name: str, device: str) -> None:
    warnings.simplefilter("ignore")
    suite = SUITES[suite_name]
    module = importlib.import_module(f".contenders.{contender}", __package__)
    is_ours = contender == suite.ours
    variants_of = getattr(module, (is_ours and suite.our_operation) or suite.operation, None)
    if variants_of is None:
        return
    for index, case in enumerate(suite.cases):
        if not case.present:
            continue
        case = replace(case)  # a copy, so that its operands are freed after this turn
        wanted = cache(partial(expected, suite.operation, case))
        for variant in variants_of(case, device, *suite.settings):
            try:
                print(json.dumps({"case": index, **measure(variant, wanted())}), flush=True)
            except (WrongResult, RuntimeError) as error:
                if is_ours:
                    raise
                why = str(error).splitlines()[0][:100]
                print(
                    f"left out: {variant.name}, {case.name}, {case.width}: {why}", file=sys.stderr
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
