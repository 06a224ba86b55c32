"""Sparse operations and layers on torch tensors, with sparse gradients on torch's autograd."""

from . import linalg
from ._functions import attention, matmul, sddmm, softmax
from ._graph import GATConv, GCNConv, SAGEConv
from ._linear import SparseLinear
from ._pattern import Pattern
from ._pruning import (
    GradualPruning,
    LayerReport,
    Report,
    RigL,
    load_model,
    prune,
    release_masks,
    save_model,
    sparsify,
)
from ._sharded import ShardedPattern
from .linalg import solve

__all__ = [
    "GATConv",
    "GCNConv",
    "GradualPruning",
    "LayerReport",
    "Pattern",
    "Report",
    "RigL",
    "SAGEConv",
    "ShardedPattern",
    "SparseLinear",
    "attention",
    "linalg",
    "load_model",
    "matmul",
    "prune",
    "release_masks",
    "save_model",
    "sddmm",
    "softmax",
    "solve",
    "sparsify",
]
