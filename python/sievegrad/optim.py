"""Optimizers, for dense tensors and for the values of sparse ones."""

from ._core import SGD, Adam, AdamW, Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]
