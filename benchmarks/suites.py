"""What is measured, and the right answer for each operation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from .inputs import GENERATED, Array, Case


@dataclass(frozen=True)
class Suite:
    operation: str
    cases: list[Case]
    # Our contender, and its operation if that is not the peers'.
    ours: str = "ours"
    our_operation: str | None = None
    # What the operation takes after the case and the device.
    settings: tuple[Any, ...] = ()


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
_LARGE = _cases(
    [*map(_graph, ["pubmed", "soc-Slashdot0902"]), _suitesparse("cnr-2000")], 1, dtype="float64"
)
_OTHER_SQUARE = _cases(
    [
        *map(_graph, ["cora", "pubmed", "email-Enron"]),
        *map(_suitesparse, ["bcsstk18", "rajat01"]),
        ("banded", GENERATED + "banded"),
    ],
    1,
)
_DEFINITE, _GENERAL = (
    _cases(
        [*((kind, GENERATED + kind) for kind in generated), *map(_suitesparse, collected)],
        1,
        dtype="float64",
    )
    for generated, collected in [
        (["poisson-2d", "poisson-3d"], ["bcsstk16", "bcsstk18", "Dubcova1"]),
        (["convection-2d", "convection-3d", "saddle-point"], ["memplus", "rajat01"]),
    ]
)
_DATASETS = _cases([(name, f"graphs/{name}") for name in ("cora", "pubmed", "tolokers")], 16)
_HEADS = [replace(case, width=8) for case in _DATASETS]
_MODELS = [case for case in _GRAPHS if case.width < 128]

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
    "spgemm": Suite("spgemm", _SOLVERS),
    "spgemm-other": Suite("spgemm", _OTHER_SQUARE),
    "spgemm-backward": Suite("spgemm_backward", _SOLVERS),
    "add": Suite("add", _SOLVERS + _LARGE),
    "build": Suite("build", _SOLVERS + _LARGE),
    "read": Suite("read", _SOLVERS + _LARGE),
    "read-gzip": Suite("read_gzip", _SOLVERS + _LARGE),
    "solve-spd": Suite("solve", _DEFINITE, settings=(True,)),
    "solve-general": Suite("solve", _GENERAL, settings=(False,)),
    "gcn": Suite("gcn", _DATASETS),
    "gat": Suite("gat", _HEADS),
    "torch-tiny": Suite("spmm", _cases([("tiny", GENERATED + "tiny")], 4), "ours_torch"),
    "torch-spmm": Suite("spmm", _GRAPHS, "ours_torch"),
    "torch-backward": Suite("backward", _GRAPHS, "ours_torch"),
    "torch-solve": Suite("solve", _DEFINITE, "ours_torch", settings=(True,)),
    "torch-model": Suite("model", _MODELS, "ours_torch"),
    "torch-model-csr": Suite("model", _MODELS, "ours_torch", "model_on_csr"),
    **{
        f"torch-{name}{'-dropout' * drops}": Suite(
            "pyg_script", cases, "ours_torch", None, (layer, drops)
        )
        for name, layer, cases in [("gcn", "GCNConv", _DATASETS), ("gat", "GATConv", _HEADS)]
        for drops in (False, True)
    },
}


def _sampled(a: Any, u: Array, v: Array) -> Array:
    rows, cols = a.tocoo().coords
    steps = (slice(start, start + 65536) for start in range(0, len(rows), 65536))
    return np.concatenate([np.einsum("ek,ek->e", u[rows[s]], v[cols[s]]) for s in steps])


def _two_layers(case: Case) -> list[Array]:
    """The result of `models.two_layers`, and its gradients."""
    a, (first, second) = case.a, case.mixers
    mixed = case.x @ first
    hidden = np.maximum(a @ mixed, 0)
    behind = a.T @ case.g
    at_hidden = (behind @ second.T) * (hidden > 0)
    of_weights = _sampled(a, case.g, hidden @ second) + _sampled(a, at_hidden, mixed)
    return [a @ (hidden @ second), of_weights, case.x.T @ (a.T @ at_hidden), hidden.T @ behind]


def _square_and_gradients(a: Any) -> list[Any]:
    """`a @ a`, and each factor's gradient when the result is its own."""
    y, stored = a @ a, a.astype(bool)
    return [y, (y @ a.T) * stored, (a.T @ y) * stored]


def splu_settings(a: Any) -> dict[str, dict[str, Any]]:
    """With many zeros on the diagonal, the symmetric ordering takes minutes."""
    on_diagonal = {"diag_pivot_thresh": 1e-3, "options": {"SymmetricMode": True}}
    symmetric = {"MMD": {"permc_spec": "MMD_AT_PLUS_A", **on_diagonal}}
    return {"COLAMD": {}, **(symmetric if (a.diagonal() == 0).mean() < 0.1 else {})}


def solved_with_gradients(case: Case, solve: Callable[[Array, bool], Array]) -> list[Array]:
    """`x`, and the gradients in the values and the right side, given a solve that may transpose."""
    a, x, adjoint = case.system, solve(case.x[:, 0], False), solve(case.g[:, 0], True)
    return [x, np.repeat(-adjoint, np.diff(a.indptr)) * x[a.indices], adjoint]


def expected(operation: str, case: Case) -> list[Any] | None:
    """Dense or SciPy arrays. An epoch has no one right answer; its loss must fall."""
    if operation in ("gcn", "gat", "pyg_script"):
        return None
    if operation == "model":
        return _two_layers(case)
    if operation == "solve":
        by_columns = case.system.tocsc()
        factors = splu(by_columns, **[*splu_settings(by_columns).values()][-1])
        return solved_with_gradients(case, lambda b, flip: factors.solve(b, "NT"[flip]))
    if operation == "spgemm":
        return [case.a @ case.a]
    if operation == "spgemm_backward":
        return _square_and_gradients(case.a)
    if operation == "add":
        return [case.a + case.b]
    if operation == "build":
        return [case.a]
    if operation in ("read", "read_gzip"):
        return [sp.csr_array(scipy.io.mmread(case.path))]
    if operation == "sddmm":
        return [_sampled(case.a, case.g, case.x)]
    if operation == "backward":
        return [case.a @ case.x, _sampled(case.a, case.g, case.x), case.a.T @ case.g]
    return [case.a @ case.x]
