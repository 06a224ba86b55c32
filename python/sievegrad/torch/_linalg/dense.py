"""Functions of dense matrices. Rust differentiates them, to any order, in one call each time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad

from ..._core import matrix_function
from .._dispatch import batch_first, untraced
from .._operations import check_dense


@dataclass(frozen=True)
class _Form:
    name: str
    exponent: float = 0.0
    is_weighted: bool = False


class _Derivative(Function):
    """The tensors are the matrix, then the weights of a gradient if it is one, then directions.

    It is linear in all but the matrix, and symmetric in the directions.
    """

    @staticmethod
    def forward(form: _Form, *tensors: Tensor) -> Tensor:
        settings = form.name, form.exponent, form.is_weighted
        result = matrix_function(*settings, [*tensors])
        if result is None:
            # Lazy zeros and negations have no elements to read.
            result = matrix_function(*settings, [x.new_empty(x.shape).copy_(x) for x in tensors])
        if result is None:
            raise TypeError(f"{form.name}: this needs a plain, dense tensor")
        return result  # type: ignore[no-any-return]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.form, *tensors = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, g: Tensor | None) -> Any:
        form, (a, *others) = ctx.form, ctx.saved_tensors
        # With `g`, these are the weights and the directions of a number, whose gradients are due.
        every = [a, *others, g] if form.is_weighted else [a, g, *others]

        def gradient(number: int) -> Any:
            at = number + (not form.is_weighted) if number else len(every)
            return _Derivative.apply(
                replace(form, is_weighted=at != 1), *every[:at], *every[at + 1 :]
            )

        wanted = enumerate(ctx.needs_input_grad[1:])
        return None, *(gradient(n) if needed and g is not None else None for n, needed in wanted)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Any:
        # Torch turns forward mode off here, which would drop the tangents of an outer `jvp`.
        with forward_ad._set_fwd_grad_enabled(True):
            saved = [forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]
            # The matrix's tangent is one more direction. Any other takes its tensor's place.
            first, *others = (
                _Derivative.apply(ctx.form, *saved[:at], tangent, *saved[at + 1 :])
                for at, tangent in zip([len(saved), *range(1, len(saved))], tangents, strict=True)
                if tangent is not None
            )
            return sum(others, first)

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], form: _Form, *tensors: Tensor) -> Any:
        return _Derivative.apply(form, *batch_first(info.batch_size, axes[1:], tensors)), 0


@untraced
def _apply(name: str, a: Tensor, exponent: float = 0.0) -> Tensor:
    check_dense(name, a)
    result: Tensor = _Derivative.apply(_Form(name, exponent), a)
    return result


def inv(a: Tensor) -> Tensor:
    """The inverse. A matrix that is singular to float64's precision is an error."""
    return _apply("inv", a)


def det(a: Tensor) -> Tensor:
    """The determinant, with true derivatives to second order even at a singular matrix."""
    return _apply("det", a)


def slogdet(a: Tensor) -> tuple[Tensor, Tensor]:
    """The determinant's sign and the logarithm of its magnitude."""
    sign, logarithm = torch.unbind(_apply("slogdet", a), -1)
    return sign.detach(), logarithm


def cholesky(a: Tensor) -> Tensor:
    """The lower triangular `L` for which `L @ L.mT` is the symmetric positive definite `a`."""
    return _apply("cholesky", a)


def expm(a: Tensor) -> Tensor:
    """The matrix exponential."""
    return _apply("expm", a)


def logm(a: Tensor) -> Tensor:
    """The principal logarithm. No eigenvalue may be negative or 0."""
    return _apply("logm", a)


def sqrtm(a: Tensor) -> Tensor:
    """The principal square root. No eigenvalue may be negative, nor 0 if there is a gradient."""
    return _apply("sqrtm", a)


def matrix_power(a: Tensor, exponent: float) -> Tensor:
    """`a` to any real power. For one that is not whole, no eigenvalue may be negative."""
    return _apply("matrix_power", a, exponent)
