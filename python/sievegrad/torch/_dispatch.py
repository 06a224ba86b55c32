"""Puts a primitive on torch's autograd, `torch.func` and `torch.compile`, by its cheapest route."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad

from ._analysis import Analysis, define, redeem, unwrapped

Settings = tuple[int, ...]
Maybe = Sequence[Tensor | None]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_transforms_are_active = torch._C._are_functorch_transforms_active


def is_transformed() -> bool:
    """Whether `torch.func` or forward mode is watching."""
    return _transforms_are_active() or forward_ad._current_level >= 0


def untraced(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Keeps `torch.compile` out of what it cannot trace, such as sparse tensors."""
    return functools.wraps(function)(torch.compiler.disable(function))


def batch_first(size: int, axes: Sequence[int | None], tensors: Sequence[Tensor]) -> list[Tensor]:
    """The operands of a `vmap` rule, each with the batch as its first axis."""
    pairs = zip(tensors, axes, strict=True)
    return [x.expand(size, *x.shape) if axis is None else x.movedim(axis, 0) for x, axis in pairs]


class Primitive(ABC):
    """A Rust kernel, with its rules. Its settings are integers, and it gives one tensor."""

    BY_NAME: ClassVar[dict[str, "Primitive"]] = {}

    def __init__(self, name: str, tensors: int) -> None:
        self.name = name
        self.BY_NAME[name] = self
        operands = "".join(f", Tensor x{number}" for number in range(tensors))
        signature = f"(Tensor ticket, SymInt[] sizes, SymInt[] settings{operands}) -> Tensor"
        self._operator = define(name, signature, self._unwrapped, self._fake)

    @abstractmethod
    def shape(self, sizes: Sequence[int], settings: Settings, *tensors: Tensor) -> Sequence[int]:
        """The result's. Its dtype and device are the last tensor's."""

    @abstractmethod
    def needed(self, tensors: Sequence[Tensor], result: Tensor, wanted: Sequence[bool]) -> Maybe:
        """What to save for the derivatives in the tensors that are `wanted`."""

    @abstractmethod
    def backward(
        self, edges: Analysis, settings: Settings, saved: Any, wanted: Sequence[bool], g: Tensor
    ) -> Maybe: ...

    @abstractmethod
    def jvp(self, edges: Analysis, settings: Settings, saved: Any, tangents: Maybe) -> Tensor: ...

    def vmap(
        self, edges: Analysis, settings: Settings, tensors: Sequence[Tensor], mapped: Sequence[bool]
    ) -> tuple[Tensor, int]:
        """The result and its batch axis. Each tensor has the batch first, if only by expansion."""
        if tensors[0].shape[0] == 0:
            one = self.shape(edges.sizes, settings, *(x.sum(0) for x in tensors))
            return tensors[-1].new_empty(0, *one), 0
        slices = zip(*(x.unbind() for x in tensors), strict=True)
        return torch.stack([call(self, edges, settings, *each) for each in slices]), 0

    def run(self, edges: Analysis, settings: Settings, *tensors: Tensor) -> Tensor:
        """The kernel alone. Torch's dispatcher costs more than a small one, so it comes last."""
        result: Tensor | None = None
        if edges.core is not None and not torch._C._len_torch_dispatch_stack():
            result = getattr(edges.core, self.name)(*settings, *tensors)
        if result is None:
            result = self._operator(edges.ticket, edges.sizes, settings, *tensors)
        return result

    def _unwrapped(
        self, ticket: Tensor, _: list[int], settings: list[int], *tensors: Tensor
    ) -> Any:
        result = getattr(redeem(ticket), self.name)(*settings, *tensors)
        if result is None:
            kinds = ", ".join(f"{x.dtype} on {x.device}" for x in tensors)
            raise TypeError(f"{self.name}: these tensors cannot be read: {kinds}")
        return result

    def _fake(self, _: Tensor, sizes: list[int], settings: list[int], *tensors: Tensor) -> Tensor:
        return tensors[-1].new_empty(self.shape(sizes, tuple(settings), *tensors))


# Not a tuple, which `torch.func` would take apart.
class _Call:
    __slots__ = ("edges", "primitive", "settings")

    def __init__(self, primitive: Primitive, edges: Analysis, settings: Settings) -> None:
        self.primitive, self.edges, self.settings = primitive, edges, settings


def _record(ctx: Any, step: _Call, tensors: Sequence[Tensor], result: Tensor) -> None:
    ctx.step = step
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*step.primitive.needed(tensors, result, ctx.needs_input_grad[1:]))


def _backward(ctx: Any, g: Tensor | None) -> Any:
    step, wanted = ctx.step, ctx.needs_input_grad[1:]
    if g is None:
        return None, *(None for _ in wanted)
    return None, *step.primitive.backward(step.edges, step.settings, ctx.saved_tensors, wanted, g)


class Sparse(Function):
    """Reverse mode alone. With no `setup_context`, torch need not inspect each call."""

    @staticmethod
    def forward(ctx: Any, step: _Call, *tensors: Tensor) -> Tensor:
        result = step.primitive.run(step.edges, step.settings, *tensors)
        _record(ctx, step, tensors, result)
        return result

    backward = staticmethod(_backward)


class TransformedSparse(Function):
    @staticmethod
    def forward(step: _Call, *tensors: Tensor) -> Tensor:
        return step.primitive.run(step.edges, step.settings, *tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        step, *tensors = inputs
        _record(ctx, step, tensors, output)
        ctx.save_for_forward(*step.primitive.needed(tensors, output, [True] * len(tensors)))

    backward = staticmethod(_backward)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Any:
        step = ctx.step
        # Torch turns forward mode off here, which would drop the tangents of an outer `jvp`.
        with forward_ad._set_fwd_grad_enabled(True):
            saved = [
                x if x is None else forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors
            ]
            return step.primitive.jvp(step.edges, step.settings, saved, tangents)

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], step: _Call, *tensors: Tensor) -> Any:
        leading = batch_first(info.batch_size, axes[1:], tensors)
        mapped = [axis is not None for axis in axes[1:]]
        return step.primitive.vmap(step.edges, step.settings, leading, mapped)


def _apply(primitive: Primitive, edges: Analysis, settings: Settings, *tensors: Tensor) -> Tensor:
    if is_transformed():
        return TransformedSparse.apply(_Call(primitive, edges, settings), *tensors)  # type: ignore[no-any-return]
    if torch.is_grad_enabled():
        for x in tensors:
            if x.requires_grad:
                return Sparse.apply(_Call(primitive, edges, settings), *tensors)  # type: ignore[no-any-return]
    return primitive.run(edges, settings, *tensors)


def _traced(
    name: str, ticket: Tensor, sizes: Settings, settings: Settings, *tensors: Tensor
) -> Tensor:
    edges = Analysis(None, sizes, unwrapped(ticket))
    return _apply(Primitive.BY_NAME[name], edges, settings, *tensors)


# Dynamo refuses a Function with a `jvp`. The tracers after it take the rules as they are.
torch.compiler.allow_in_graph(_traced)


def call(primitive: Primitive, edges: Analysis, settings: Settings, *tensors: Tensor) -> Tensor:
    if torch.compiler.is_dynamo_compiling():
        return _traced(primitive.name, edges.ticket, edges.sizes, settings, *tensors)
    return _apply(primitive, edges, settings, *tensors)
