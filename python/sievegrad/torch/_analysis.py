"""What Rust has worked out from index tensors, and how it is found again.

A traced graph can hold only tensors, so there an analysis is a *ticket*: a tensor whose one number
names it, and whose memory keeps it alive.
"""

import itertools
import secrets
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch
from torch import Tensor
from torch._C import _functorch

from .._core import Edges, attach_torch

attach_torch()

_LIBRARY: Any = torch.library.Library("sievegrad", "DEF")

# Slices of one tensor may be any number of graphs, so only the latest few are kept.
_MOST_PER_STORAGE = 8
_MOST_DERIVED = 8
# And a dataset may be any number of tensors.
_MOST_STORAGES = 1024


class _Stub(bytearray):
    """The memory of a ticket."""

    core: object
    original: "_Stub"


_STUBS: WeakValueDictionary[int, _Stub] = WeakValueDictionary()
# A ticket that was saved by another process must name nothing here.
_SERIALS = itertools.count(secrets.randbits(62))


def _ticket_of(stub: _Stub) -> Tensor:
    if not torch.is_inference_mode_enabled():
        return torch.frombuffer(stub, dtype=torch.int64)
    with torch.inference_mode(False):
        return torch.frombuffer(stub, dtype=torch.int64)


def _new_ticket(core: object) -> Tensor:
    serial = next(_SERIALS)
    stub = _STUBS[serial] = _Stub(8)
    stub.core, memoryview(stub).cast("q")[0] = core, serial
    return _ticket_of(stub)


def _stub_of(ticket: Tensor) -> _Stub:
    stub = _STUBS.get(int(ticket))
    if stub is None:
        raise RuntimeError("this graph was traced with a sievegrad Pattern that no longer exists")
    return stub


def redeem(ticket: Tensor) -> Any:
    return _stub_of(ticket).core


class Analysis:
    """A matrix's edges. `core` is None while a graph is being traced."""

    def __init__(self, core: Any, sizes: Sequence[int], ticket: Tensor) -> None:
        self.core, self.ticket = core, ticket
        # Rows, columns and edges.
        self.sizes = tuple(sizes)
        self._derived: dict[Hashable, Analysis] = {}

    @staticmethod
    def of(core: Edges) -> "Analysis":
        return Analysis(core, core.sizes, _new_ticket(core))

    @classmethod
    def around(cls, core: object, sizes: Sequence[int] = ()) -> Self:
        """For another kind of core, with kernels of its own."""
        return cls(core, sizes, _new_ticket(core))

    def derived(self, method: str, *settings: Hashable) -> "Analysis":
        """What that method of `Edges` gives, worked out once."""
        found = self._derived.get((method, settings))
        if found is None:
            found = Analysis.of(getattr(self.core, method)(*settings))
            kept = list(self._derived.items())[1 - _MOST_DERIVED :]
            self._derived = dict([*kept, ((method, settings), found)])
        return found


# By the memory of the first index tensor, and for as long as that lives.
_SEEN: WeakKeyDictionary[object, list[tuple[Hashable, Analysis]]] = WeakKeyDictionary()


def unwrapped(indices: Tensor) -> Tensor:
    """Integers without the wrappers of `torch.func`, which have no memory."""
    while _functorch.is_functorch_wrapped_tensor(indices):
        if _functorch.is_batchedtensor(indices):
            raise ValueError("vmap cannot map over indices; join the graphs into one instead")
        indices = _functorch.get_unwrapped(indices)
    return indices


def remember(indices: Sequence[Tensor], form: Hashable, analysis: Analysis) -> None:
    storage = unwrapped(indices[0]).untyped_storage()
    _SEEN[storage] = [(form, analysis), *_SEEN.get(storage, ())][:_MOST_PER_STORAGE]
    if len(_SEEN) > _MOST_STORAGES:
        for oldest in _SEEN.keyrefs()[: _MOST_STORAGES // 4]:
            if (key := oldest()) is not None:
                _SEEN.pop(key, None)


def recall(indices: Sequence[Tensor], form: Hashable, build: Callable[..., Edges]) -> Analysis:
    """The analysis of `indices` read as `form`. Nothing tells of a write, so they are compared."""
    with torch._C._DisableFuncTorch():
        return _recall([unwrapped(x) for x in indices], form, build)


def _recall(indices: Sequence[Tensor], form: Hashable, build: Callable[..., Edges]) -> Analysis:
    for seen, analysis in _SEEN.get(indices[0].untyped_storage(), ()):
        if seen == form and analysis.core.has_indices(indices):
            return analysis
    analysis = Analysis.of(build(*indices))
    remember(indices, form, analysis)
    return analysis


def _analyse_now(index: Tensor, shape: Sequence[int], toward: Sequence[int]) -> Analysis:
    """`index` is an edge list, or a vector that is a packed pattern."""
    build = Edges.from_coordinates if index.ndim == 2 else Edges.from_packed
    form = torch.sparse_coo if index.ndim == 2 else "packed", tuple(shape), None
    listed = recall([index], form, lambda index: build(index, shape))
    return listed.derived("toward", *toward) if toward else listed


def _analyse_op(*arguments: Any) -> tuple[Tensor, Tensor]:
    """A ticket, and a tensor with no elements whose length is the number of edges."""
    analysis = _analyse_now(*arguments)
    # A compiled graph may write to an operator's result, so it gets a copy.
    original = _stub_of(analysis.ticket)
    copy = _Stub(original)
    copy.original = original
    return _ticket_of(copy), torch.empty(analysis.sizes[2], 0, device="cpu")


def _analyse_fake(index: Tensor, _: object, toward: list[int]) -> tuple[Tensor, Tensor]:
    has_loops = bool(toward) and toward[1] >= 0
    count = torch.library.get_ctx().new_dynamic_size() if has_loops else index.shape[-1]
    return torch.empty(1, dtype=torch.int64, device="cpu"), torch.empty(count, 0, device="cpu")


def define(name: str, signature: str, real: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """A new operator of torch's."""
    _LIBRARY.define(name + signature)
    _LIBRARY.impl(name, torch.compiler.disable(real), "CompositeExplicitAutograd")
    torch.library.register_fake(f"sievegrad::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.sievegrad, name).default


_ANALYSE = define(
    "analyse",
    "(Tensor index, SymInt[] shape, SymInt[] toward) -> (Tensor, Tensor)",
    _analyse_op,
    _analyse_fake,
)


def _analyse(index: Tensor, shape: Sequence[int], toward: Sequence[int]) -> Analysis:
    if not is_traced():
        return _analyse_now(index, shape, toward)
    ticket, counted = _ANALYSE(index, shape, toward)
    axis = toward[0] if toward else 0
    return Analysis(None, (shape[axis], shape[1 - axis], counted.shape[0]), ticket)


def analyse(edge_index: Tensor, shape: Sequence[int], toward: Sequence[int] = ()) -> Analysis:
    """The edges of `edge_index`, or what `Edges.toward` makes of them with those settings."""
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        raise TypeError(f"edge_index must be a dense tensor, not {describe(edge_index)}")
    if edge_index.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"edge_index must be int32 or int64, not {edge_index.dtype}")
    if edge_index.ndim != 2 or edge_index.shape[0] != 2:
        raise ValueError(f"edge_index must have shape [2, edges], not {list(edge_index.shape)}")
    if hasattr(edge_index, "as_tensor"):  # PyG's EdgeIndex
        edge_index = edge_index.as_tensor()
    return _analyse(edge_index, shape, toward)


def analyse_packed(words: Tensor, shape: Sequence[int], count: int) -> Analysis:
    """The `count` edges of a packed pattern."""
    analysis = _analyse(words, shape, ())
    return Analysis(None, (*shape, count), analysis.ticket) if is_traced() else analysis


def is_traced() -> bool:
    return torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0


def describe(x: object) -> str:
    return f"a {x.layout} tensor" if isinstance(x, Tensor) else type(x).__name__
