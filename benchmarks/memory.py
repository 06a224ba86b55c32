"""Peak memory of the `torch-model` suite, with a process for each variant and case. Linux only."""

import importlib
import itertools
import subprocess
import sys
import warnings
from pathlib import Path

from .processes import megabytes
from .suites import SUITES

CASES = [case for case in SUITES["torch-model"].cases if case.present and case.width == 64]
STEPS = 8


def measure(contender: str, operation: str, case_number: int, number: int) -> None:
    warnings.simplefilter("ignore")
    case, module = (
        CASES[case_number],
        importlib.import_module(f".contenders.{contender}", __package__),
    )
    case.a, case.x, case.g  # noqa: B018
    # This resets the peak, so that reading the inputs does not count.
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    variant = next(itertools.islice(getattr(module, operation)(case, "cpu"), number, None), None)
    if variant is None:
        raise SystemExit(2)
    try:
        for _ in range(STEPS):
            variant.call()
        print(f"  {variant.name}: {megabytes('VmHWM') - before:.0f} MB", flush=True)
    except RuntimeError as error:
        print(f"  {variant.name}: failed: {str(error).splitlines()[0][:80]}", flush=True)


def report() -> None:
    print("\ntorch-memory: peak resident memory beyond the inputs'", flush=True)
    contenders = [("ours_torch", "model_on_csr")]
    contenders += [(name, "model") for name in ("ours_torch", "torch", "sparsegradutils")]
    for case_number, case in enumerate(CASES):
        print(f"{case.name}, width {case.width}", flush=True)
        for contender in contenders:
            command = [sys.executable, "-m", __name__, *contender, str(case_number)]
            for number in itertools.count():
                if subprocess.run([*command, str(number)], check=False).returncode:
                    break


if __name__ == "__main__":
    measure(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
