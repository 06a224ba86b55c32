"""Layers."""

from ._core import GCNConv, Linear, gcn_normalize, normalize_rows

__all__ = ["GCNConv", "Linear", "gcn_normalize", "normalize_rows"]
