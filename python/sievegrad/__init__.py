"""Differentiable sparse tensors."""

from . import nn, optim
from ._core import (
    Pattern,
    Rng,
    SparseTensor,
    Tensor,
    __version__,
    cross_entropy,
    devices,
    from_dense,
    get_num_threads,
    grad,
    gradcheck,
    is_grad_enabled,
    load,
    release_recycled_memory,
    sddmm,
    set_num_threads,
    synchronize,
)
from ._errors import OutOfRangeError
from ._exchange import coo, csc, csr, from_scipy, tensor
from ._mode import no_grad

__all__ = [
    "OutOfRangeError",
    "Pattern",
    "Rng",
    "SparseTensor",
    "Tensor",
    "__version__",
    "coo",
    "cross_entropy",
    "csc",
    "csr",
    "devices",
    "from_dense",
    "from_scipy",
    "get_num_threads",
    "grad",
    "gradcheck",
    "is_grad_enabled",
    "load",
    "nn",
    "no_grad",
    "optim",
    "release_recycled_memory",
    "sddmm",
    "set_num_threads",
    "synchronize",
    "tensor",
]
