"""Operations whose gradient the user supplies."""

from collections.abc import Callable
from typing import Any, TypeVar

from ._core import SparseTensor, Tensor, apply_activation, apply_custom_op

_T = TypeVar("_T", Tensor, SparseTensor)


def custom_op(forward: Callable[..., Any], backward: Callable[..., Any]) -> Callable[..., Any]:
    """The operation `forward(*inputs)`, whose gradients are `backward(gradient, output, *inputs)`.

    `backward` returns one for each input, or None for zero. If it is written in sievegrad's
    operations, derivatives of every order exist. Either function may also return NumPy arrays.
    """
    return lambda *inputs: apply_custom_op(forward, backward, inputs)


def activation(
    function: Callable[[Tensor], Any], derivative: Callable[[Tensor], Any]
) -> Callable[[_T], _T]:
    """The elementwise `function`, whose slope at each element is `derivative(x)`."""
    return lambda x: apply_activation(function, derivative, x)
