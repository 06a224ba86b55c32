import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Literal, Self, TypeAlias, TypeVar, final, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from typing_extensions import disjoint_base

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "GCNConv",
    "Linear",
    "Optimizer",
    "Pattern",
    "Rng",
    "SparseTensor",
    "Tensor",
    "__version__",
    "build_sparse",
    "cross_entropy",
    "devices",
    "from_bytes",
    "from_dense",
    "gcn_normalize",
    "get_num_threads",
    "grad",
    "gradcheck",
    "is_grad_enabled",
    "load",
    "normalize_rows",
    "release_recycled_memory",
    "sddmm",
    "set_grad_enabled",
    "set_num_threads",
    "synchronize",
]

__version__: str

_Dense: TypeAlias = Tensor | ArrayLike
_AnyTensor: TypeAlias = Tensor | SparseTensor
_Axes: TypeAlias = int | Sequence[int] | None
_Format: TypeAlias = Literal["coo", "csr", "csc"]
_IndexArrays: TypeAlias = tuple[NDArray[np.int64], NDArray[np.int64]]
_T = TypeVar("_T", bound=_AnyTensor)

@final
class Tensor:
    __array_priority__: ClassVar[float]
    requires_grad: bool
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def device(self) -> str: ...
    @property
    def is_leaf(self) -> bool: ...
    @property
    @overload
def grad(
    outputs: _AnyTensor | Sequence[_AnyTensor],
    inputs: _T | Sequence[_T],
    grad_outputs: _AnyTensor | Sequence[_Dense | SparseTensor] | None = None,
    create_graph: bool = False,
) -> list[_T | None]: ...
@overload
def grad(
    outputs: _AnyTensor | Sequence[_AnyTensor],
    inputs: Sequence[_AnyTensor],
    grad_outputs: _AnyTensor | Sequence[_Dense | SparseTensor] | None = None,
    create_graph: bool = False,
) -> list[Any]: ...
def gradcheck(
    function: Callable[..., _AnyTensor],
    inputs: _AnyTensor | Sequence[_Dense | SparseTensor],
    order: int = 1,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-4,
) -> bool: ...
def is_grad_enabled() -> bool: ...
def set_grad_enabled(enabled: bool) -> bool: ...
def load(path: str | os.PathLike[str]) -> _AnyTensor: ...
def set_num_threads(threads: int) -> None: ...
def get_num_threads() -> int: ...
def devices() -> dict[str, str]: ...
def synchronize(device: str) -> None: ...
def release_recycled_memory() -> None: ...
