"""What is measured, and the right answer for each operation."""

from dataclasses import dataclass

import numpy as np

from .inputs import GENERATED, Array, Case


@dataclass(frozen=True)
class Suite:
    operation: str
    cases: list[Case]


def _graph(name: str) -> tuple[str, str]:
    return name, f"graphs/{name}/adjacency.mtx.gz"


def _suitesparse(name: str) -> tuple[str, str]:
    return name, f"suitesparse/{name}.mtx.gz"


def _cases(sources: list[tuple[str, str]], *widths: int, dtype: str = "float32") -> list[Case]:
    return [Case(name, source, width, dtype) for name, source in sources for width in widths]


_LAYERS = {
    "transformer": "body_encoder_layer_0_ffn_conv1_fully_connected",
    "rn50": "bottleneck_2_block_group3_1_1",
}
_GRAPHS = _cases(
    [*map(_graph, ["cora", "pubmed", "tolokers", "soc-Slashdot0902"]), _suitesparse("cnr-2000")],
    *(16, 64, 128),
)
_PRUNED = _cases(
    [
        (f"{model} {sparsity:.0%}", f"dlmc/{model}__magnitude_pruning__{sparsity}__{layer}.smtx")
        for model, layer in _LAYERS.items()
        for sparsity in (0.7, 0.8, 0.9, 0.95, 0.98)
    ],
    *(32, 256),
)
# Other matrices and awkward widths. The generated ones need no data folder.
_OTHER = _cases(
    [
        _graph("email-Enron"),
        _suitesparse("lp_ken_18"),
        *((kind, GENERATED + kind) for kind in ("power-law", "banded", "uniform")),
    ],
    *(7, 24, 100),
)
_SOLVERS = _cases(
    [*map(_suitesparse, ["bcsstk16", "cage11", "memplus", "usroads", "Dubcova1"])],
    1,
    dtype="float64",
)
_DATASETS = _cases([(name, f"graphs/{name}") for name in ("cora", "pubmed", "tolokers")], 16)

SUITES = {
    "spmm-graphs": Suite("spmm", _GRAPHS),
    "spmm-pruned": Suite("spmm", _PRUNED),
    "spmm-other": Suite("spmm", _OTHER),
    "sddmm-graphs": Suite("sddmm", _GRAPHS),
    "sddmm-pruned": Suite("sddmm", _PRUNED),
    "sddmm-other": Suite("sddmm", _OTHER),
    "backward-graphs": Suite("backward", _GRAPHS),
    "backward-pruned": Suite("backward", _PRUNED),
    "spmv": Suite("spmv", _SOLVERS),
    "gcn": Suite("gcn", _DATASETS),
}


def _sampled(case: Case) -> Array:
    rows, cols = case.a.tocoo().coords
    steps = (slice(start, start + 65536) for start in range(0, len(rows), 65536))
    return np.concatenate([np.einsum("ek,ek->e", case.g[rows[s]], case.x[cols[s]]) for s in steps])


def expected(operation: str, case: Case) -> list[Array] | None:
    """An epoch has no one right answer; its loss must fall."""
    if operation == "gcn":
        return None
    if operation == "sddmm":
        return [_sampled(case)]
    if operation == "backward":
        return [case.a @ case.x, _sampled(case), case.a.T @ case.g]
    return [case.a @ case.x]
