"""Layers. Each holds its weights as attributes, and computes in the library."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

from numpy.typing import ArrayLike, DTypeLike

from . import _core
from ._core import Rng, SparseTensor, Tensor, add_self_loops, gcn_normalize, normalize_rows
from ._exchange import integers, tensor

__all__ = [
    "Embedding",
    "GATConv",
    "GCNConv",
    "Linear",
    "Module",
    "SAGEConv",
    "add_self_loops",
    "gcn_normalize",
    "normalize_rows",
]

_Dense = Tensor | ArrayLike
_AnyTensor = Tensor | SparseTensor


def _weights_in(name: str, value: object) -> Iterator[tuple[str, _AnyTensor]]:
    if isinstance(value, Tensor | SparseTensor):
        if value.is_leaf:
            yield name, value
    elif isinstance(value, Module | dict | list | tuple):
        members = vars(value) if isinstance(value, Module) else value
        for key, member in members.items() if isinstance(members, dict) else enumerate(members):
            if not str(key).startswith("_"):
                yield from _weights_in(f"{name}.{key}" if name else str(key), member)


class Module:
    """A layer, or a model made of them. Subclasses define `forward`.

    Its weights are the leaf tensors among its attributes, and in those that are modules, lists or
    dicts. Names that start with an underscore are left out.
    """

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no forward")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def _weights(self) -> list[tuple[str, _AnyTensor]]:
        return list(_weights_in("", self))

    def named_parameters(self) -> list[tuple[str, _AnyTensor]]:
        """The weights that require gradients."""
        return [(name, weight) for name, weight in self._weights() if weight.requires_grad]

    def parameters(self) -> list[_AnyTensor]:
        """What an optimizer takes."""
        return [weight for _, weight in self.named_parameters()]

    def state_dict(self) -> dict[str, _AnyTensor]:
        """All weights as they are now, ready for `save`. Later steps do not change them."""
        return {name: weight.detach() for name, weight in self._weights()}

    def load_state_dict(self, state: Mapping[str, _Dense | SparseTensor]) -> None:
        """Sets every weight, or none if `state` does not have exactly their names and shapes."""
        _core.load_weights(self._weights(), state)

    def to(self, device: str) -> Self:
        """Moves the weights in place."""
        _core.move_weights(self._weights(), device)
        return self


def _leaf(given: _Dense | SparseTensor) -> Any:
    """`given` if it is a leaf that requires gradients, and otherwise a new one that equals it."""
    if not isinstance(given, Tensor | SparseTensor):
        return tensor(given, requires_grad=True)
    return given if given.is_leaf and given.requires_grad else given.detach().requires_grad_()


def _adopted(weight: _Dense | SparseTensor, bias: _Dense | None, outputs: int) -> tuple[Any, Any]:
    """Leaves for a given weight, and for a bias that must match its axis `outputs`."""
    matrix, vector = _leaf(weight), None if bias is None else _leaf(bias)
    if matrix.ndim != 2 or (vector is not None and vector.shape != (matrix.shape[outputs],)):
        beside = "" if vector is None else f" with a bias of shape {list(vector.shape)}"
        raise ValueError(f"a weight of shape {list(matrix.shape)}{beside} makes no layer")
    return matrix, vector


def _graph(adjacency: object) -> SparseTensor:
    if not isinstance(adjacency, SparseTensor):
        given = type(adjacency).__name__
        raise TypeError(f"a graph layer takes the sparse adjacency first, then x; not a {given}")
    return adjacency


class Linear(Module):
    """`x @ weight.T + bias`. The weight, (out_features, in_features), or `x` may be sparse."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
        rng: Rng | None = None,
    ) -> None:
        weight, offset = _core.initial_weights("linear", (in_features, out_features), dtype, rng)
        self.weight: _AnyTensor = weight
        self.bias = offset if bias else None

    @classmethod
    def from_weights(cls, weight: _Dense | SparseTensor, bias: _Dense | None = None) -> Self:
        """A layer around these. A leaf that requires gradients is shared; all else is copied."""
        layer = cls.__new__(cls)
        layer.weight, layer.bias = _adopted(weight, bias, 0)
        return layer

    def forward(self, x: _Dense | SparseTensor) -> Tensor:
        return _core.linear(x, self.weight, self.bias)


class GCNConv(Module):
    """`adjacency @ x @ weight + bias`, where `gcn_normalize` has prepared the adjacency."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
        rng: Rng | None = None,
    ) -> None:
        self.weight, offset = _core.initial_weights("gcn", (in_features, out_features), dtype, rng)
        self.bias = offset if bias else None

    @classmethod
    def from_weights(cls, weight: _Dense, bias: _Dense | None = None) -> Self:
        """A layer around an (in_features, out_features) weight, as `Linear.from_weights`."""
        layer = cls.__new__(cls)
        layer.weight, layer.bias = _adopted(weight, bias, 1)
        return layer

    def forward(self, adjacency: SparseTensor, x: _Dense | SparseTensor) -> Tensor:
        return _core.gcn_conv(_graph(adjacency), x, self.weight, self.bias)


class SAGEConv(Module):
    """`aggr(neighbours of x) @ weight + x @ root_weight + bias`, by "mean", "sum", "max" or "min".

    Each neighbour is scaled by its entry. If the adjacency has fewer rows than columns, as in a
    sampled batch, its rows stand for the first rows of `x`.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        aggr: str = "mean",
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
        rng: Rng | None = None,
    ) -> None:
        self.aggr = aggr
        sizes = in_features, out_features
        self.weight, self.root_weight, offset = _core.initial_weights("sage", sizes, dtype, rng)
        self.bias = offset if bias else None

    def forward(self, adjacency: SparseTensor, x: _Dense | SparseTensor) -> Tensor:
        return _core.sage_conv(
            _graph(adjacency), x, (self.weight, self.root_weight), self.bias, self.aggr
        )


class GATConv(Module):
    """Graph attention, with `out_features` for each head. The adjacency's values are not used.

    `dropout` is the rate for the attention weights, and `message_dropout` for what they weigh.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        self_loops: bool = True,
        bias: bool = True,
        *,
        message_dropout: float = 0.0,
        dtype: DTypeLike | None = None,
        rng: Rng | None = None,
    ) -> None:
        self.heads, self.concat, self.self_loops = heads, concat, self_loops
        self.negative_slope, self.dropout = negative_slope, dropout
        self.message_dropout = message_dropout
        weights = _core.initial_weights("gat", (in_features, out_features), dtype, rng, self)
        self.weight, self.att_src, self.att_dst, offset = weights
        self.bias = offset if bias else None

    def forward(
        self, adjacency: SparseTensor, x: _Dense | SparseTensor, seed: int | None = None
    ) -> Tensor:
        """There is dropout only if a `seed` is given: a fresh one for each training step."""
        weights = self.weight, self.att_src, self.att_dst
        return _core.gat_conv(_graph(adjacency), x, weights, self.bias, self, seed)


class Embedding(Module):
    """A row per item. Its gradient is sparse, and a step touches only the rows that were used."""

    def __init__(
        self, items: int, width: int, *, dtype: DTypeLike | None = None, rng: Rng | None = None
    ) -> None:
        (self.weight,) = _core.initial_weights("embedding", (items, width), dtype, rng)

    @classmethod
    def from_weights(cls, weight: _Dense) -> Self:
        """A layer around an (items, width) table, as `Linear.from_weights`."""
        layer = cls.__new__(cls)
        layer.weight = _adopted(weight, None, 0)[0].requires_row_grad_()
        return layer

    def forward(self, items: _Dense) -> Tensor:
        return _core.embedding(items if isinstance(items, Tensor) else integers(items), self.weight)
