"""Runs suites, one process per contender, and prints ours beside the peers."""

import argparse
import json
import statistics
import subprocess
from collections.abc import Callable
from typing import Any

from . import memory, scale
from .breadth import report as breadth
from .inputs import DATA
from .processes import output_of, print_table
from .suites import SUITES

OURS = "ours"
PEERS = {
    "cpu": ["mkl", "torch", "sparsegradutils", "scipy", "graphblas", "dense", "pyg"],
    "cuda": ["cusparse", "torch", "dense"],
}

Timings = dict[int, dict[str, Any]]


def fastest_by_case(contender: str, suite: str, device: str) -> Timings:
    lines = output_of("worker", contender, suite, device)
    timings = sorted(map(json.loads, lines), key=lambda t: -t["seconds"])
    return {timing["case"]: timing for timing in timings}


def milliseconds(timing: dict[str, Any] | None, key: str = "seconds") -> str:
    return f"{timing[key] * 1e3:.4g}" if timing else "-"


def report(suite: str, ours: Timings, peers: dict[str, Timings]) -> None:
    rows = [["case", "width", OURS, "first", "plan KB", *peers, "ratio", "fastest peer"]]
    ratios = []
    for index, timing in sorted(ours.items()):
        case = SUITES[suite].cases[index]
        rivals = [timings.get(index) for timings in peers.values()]
        if not any(rivals):
            print(f"left out: {case.name}, {case.width}: no peer ran it")
            continue
        best = min(filter(None, rivals), key=lambda rival: rival["seconds"])
        ratios.append(best["seconds"] / timing["seconds"])
        plan = "-" if timing["plan_bytes"] is None else f"{timing['plan_bytes'] / 1e3:.0f}"
        own = [milliseconds(timing), milliseconds(timing, "first_seconds"), plan]
        versus = [*map(milliseconds, rivals), f"{ratios[-1]:.2f}x", best["variant"]]
        rows.append([case.name, str(case.width), *own, *versus])
    if not ratios:
        return
    print_table(rows)
    mean = statistics.geometric_mean(ratios)
    print(f"{suite}: geometric mean {mean:.2f}x, worst {min(ratios):.2f}x")
    for name, timings in peers.items():
        gains = [
            timings[at]["seconds"] / ours[at]["seconds"] for at in timings.keys() & ours.keys()
        ]
        mean = statistics.geometric_mean(gains)
        print(f"  against {name} on {len(gains)}: {mean:.2f}x, worst {min(gains):.2f}x", flush=True)


def report_rust() -> None:
    """The Rust API beside the Rust peers, which time themselves."""
    print("\nspmm-rust on cpu, ms per call", flush=True)
    cases = [case for case in SUITES["spmm-graphs"].cases if case.present and case.width == 64]
    if not cases:
        print(f"skipped, not in {DATA}")
        return
    command = ["cargo", "run", "--quiet", "--release", "--package", "sievegrad-bench", "--"]
    subprocess.run([*command, *(f"{case.name}={case.path}" for case in cases)], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    others: dict[str, Callable[[], None]] = {
        "spmm-rust": report_rust,
        "torch-memory": memory.report,
        "scale": scale.report,
        "breadth": lambda: breadth.report(args.only, args.dtypes),
    }
    known = [*SUITES, *others]
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(known))
    parser.add_argument("--device", choices=PEERS, default="cpu")
    parser.add_argument("--peers", nargs="+", help="only these peers")
    parser.add_argument("--only", default="", help="breadth: the operations that match this")
    parser.add_argument("--dtypes", nargs="+", choices=breadth.DTYPES, help="breadth: only these")
    args: argparse.Namespace = parser.parse_args()
    if unknown := set(args.suites) - set(known):
        parser.error(f"no such suite: {', '.join(unknown)}")
    for suite in args.suites or (known if args.device == "cpu" else SUITES):
        if suite not in SUITES:
            others[suite]()
            continue
        print(f"\n{suite} on {args.device}, ms per call", flush=True)
        if missing := {case.name for case in SUITES[suite].cases if not case.present}:
            print(f"skipped, not in {DATA}: {', '.join(sorted(missing))}")
        if ours := fastest_by_case(SUITES[suite].ours, suite, args.device):
            names = args.peers or PEERS[args.device]
            peers = {name: fastest_by_case(name, suite, args.device) for name in names}
            report(suite, ours, {name: timings for name, timings in peers.items() if timings})


main()
