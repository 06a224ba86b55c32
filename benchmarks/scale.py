"""Building a large graph and training a GCN on it, in a process for each size. Linux only."""

import importlib
import json
import os
import resource
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from .inputs import Array
from .processes import megabytes, output_of, print_table

NODES, DEGREE = (200_000, 600_000, 2_000_000), 50
FEATURES, HIDDEN, CLASSES, EPOCHS = 32, 16, 8, 7

Epoch = Callable[[], Any]


def graph(nodes: int) -> tuple[Array, Array]:
    """Unsorted edges. Half stay within 2,000 nodes, and half go anywhere, by a power law."""
    rng = np.random.default_rng(0)
    rows, cols = np.empty((2, DEGREE, nodes), np.int32)
    popular = rng.permutation(nodes)
    for turn in range(DEGREE):
        rows[turn] = rng.integers(nodes, size=nodes)
        near = (rows[turn] + rng.integers(-2000, 2000, nodes)) % nodes
        cols[turn] = near if turn % 2 else popular[(nodes * rng.random(nodes) ** 3).astype(int)]
    return rows.ravel(), cols.ravel()


def ours(rows: Array, cols: Array, x: Array, labels: Array) -> Epoch:
    import sievegrad as sg

    given = sg.coo(rows, cols, sg.ones(len(rows), "float32"), (len(x), len(x)))
    a, features, classes = sg.nn.gcn_normalize(given.to_csr()), sg.tensor(x), sg.tensor(labels)
    rng = sg.Rng(0)
    first, second = (
        sg.nn.GCNConv(FEATURES, HIDDEN, rng=rng),
        sg.nn.GCNConv(HIDDEN, CLASSES, rng=rng),
    )
    optimizer = sg.optim.Adam([*first.parameters(), *second.parameters()], 0.01)

    def epoch() -> Any:
        optimizer.zero_grad()
        hidden = first(a, features).relu().dropout(0.5, rng.seed())
        loss = sg.cross_entropy(second(a, hidden), classes)
        loss.backward()
        optimizer.step()
        return loss

    return epoch


def pyg(rows: Array, cols: Array, x: Array, labels: Array) -> Epoch:
    """At its leanest: SciPy builds and normalizes a CSR matrix with 32-bit indices."""
    import scipy.sparse as sp
    import torch

    from .contenders.torch import csr

    layer = importlib.import_module(".contenders.pyg", __package__).GCNConv
    given = sp.csr_array((np.ones(len(rows), "float32"), (rows, cols)), (len(x), len(x)))
    given = given + sp.diags_array((given.diagonal() == 0).astype("float32"), format="csr")
    scale = given.sum(1) ** -0.5
    given.data *= np.repeat(scale, np.diff(given.indptr)) * scale[given.indices]
    a, features, classes = csr(given), torch.from_numpy(x), torch.from_numpy(labels)
    first, second = (
        layer(FEATURES, HIDDEN, normalize=False),
        layer(HIDDEN, CLASSES, normalize=False),
    )
    optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()], 0.01)

    def epoch() -> Any:
        optimizer.zero_grad()
        hidden = torch.nn.functional.dropout(first(features, a).relu(), 0.5)
        loss = torch.nn.functional.cross_entropy(second(hidden, a), classes)
        torch.autograd.backward(loss)
        optimizer.step()
        return loss

    return epoch


def measure(contender: str, nodes: int) -> list[float]:
    """Seconds to build, for the first epoch and for a later one, and peak megabytes."""
    edges, x = graph(nodes), np.random.default_rng(1).standard_normal((nodes, FEATURES), "float32")
    importlib.import_module("sievegrad" if contender == "ours" else "benchmarks.contenders.pyg")
    times = [time.perf_counter()]
    epoch = {"ours": ours, "pyg": pyg}[contender](*edges, x, x[:, :CLASSES].argmax(1))
    del edges
    times.append(time.perf_counter())
    # Plans are built within the first few epochs. An epoch that takes long needs no repeats.
    while len(times) < 4 or (len(times) < EPOCHS + 2 and times[-1] - times[1] < 20):
        epoch()
        times.append(time.perf_counter())
    build, first, *later = np.diff(times).tolist()
    return [build, first, min(later), megabytes("VmHWM")]


def report() -> None:
    print("\nscale: a GCN on a generated graph. Memory includes the edge list.", flush=True)
    rows = [
        [
            "contender",
            "entries",
            "build s",
            "first epoch s",
            "epoch s",
            "peak MB",
            "ns/entry",
            "B/entry",
        ]
    ]
    for contender in ("ours", "pyg"):
        for nodes in NODES:
            figures, entries = (
                json.loads(output_of("scale", contender, str(nodes))[-1]),
                nodes * DEGREE,
            )
            cells = ["does not fit", *"-----"]
            if figures:
                each = figures[2] * 1e9 / entries, figures[3] * 1e6 / entries
                cells = [f"{figure:.4g}" for figure in (*figures, *each)]
            rows.append([contender, f"{entries:,}", *cells])
    print_table(rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    # So that what does not fit raises an error, and nothing is killed.
    room = int(0.85 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    resource.setrlimit(resource.RLIMIT_DATA, (room, room))
    try:
        print(json.dumps(measure(sys.argv[1], int(sys.argv[2]))))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "memory" not in str(error):
            raise
        print("[]")
