"""Each contender runs in a process of its own, since idle threads of one would rob the next."""

import os
import re
import subprocess
import sys
from pathlib import Path


def output_of(module: str, *arguments: str) -> list[str]:
    # OPENBLAS_* variables can pin NumPy to slower kernels than the CPU has.
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{module} failed on {' '.join(arguments)}")
    return done.stdout.splitlines()


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")


def megabytes(field: str) -> float:
    """Of this process, as Linux counts them."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3
