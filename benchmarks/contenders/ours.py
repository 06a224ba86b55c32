"""sievegrad, through its public Python calls. Every call allocates its result."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import matmul
from typing import Any

import sievegrad as sg

from ..inputs import Array, Case, Dataset
from ..variant import Variant


def _arrays(result: Any) -> list[Array]:
    tensors = result if isinstance(result, list) else [result]
    return [(t.values if isinstance(t, sg.SparseTensor) else t).numpy() for t in tensors]


def _variant(a: sg.SparseTensor, call: Callable[[], Any]) -> Variant:
    wait = partial(sg.synchronize, a.device)
    return Variant("sievegrad", call, _arrays, wait, lambda: a.plan_nbytes)


def _operands(case: Case, device: str) -> tuple[sg.SparseTensor, sg.Tensor, sg.Tensor]:
    x, g = sg.tensor(case.x, device=device), sg.tensor(case.g, device=device)
    return sg.from_scipy(case.a).to(device), x, g


def spmm(case: Case, device: str) -> Iterator[Variant]:
    a, x, _ = _operands(case, device)
    yield _variant(a, partial(matmul, a, x))


def spmv(case: Case, device: str) -> Iterator[Variant]:
    a, x, _ = _operands(case, device)
    yield _variant(a, partial(matmul, a, x.reshape(-1)))


def sddmm(case: Case, device: str) -> Iterator[Variant]:
    a, x, g = _operands(case, device)
    yield _variant(a, partial(sg.sddmm, a, g, x))


def backward(case: Case, device: str) -> Iterator[Variant]:
    a, x, g = _operands(case, device)
    x.requires_grad_()
    # A tensor's transposed values are cached with it, so each call pays to copy them to a new one.
    every_entry = sg.tensor([0])
    values = a.values.reshape(1, -1)

    def call() -> list[Any]:
        fresh = a.with_values(values[every_entry].reshape(-1)).requires_grad_()
        y = fresh @ x
        return [y, *sg.grad([y], [fresh, x], [g])]

    yield _variant(a, call)


def gcn(case: Case, device: str) -> Iterator[Variant]:
    if device != "cpu":
        return
    data, rng = Dataset.load(case.path), sg.Rng(0)
    adjacency = sg.nn.gcn_normalize(sg.from_scipy(data.adjacency))
    sparse = sg.from_scipy(data.features)
    features = (
        sparse if sparse.nnz < 0.25 * sparse.shape[0] * sparse.shape[1] else sparse.to_dense()
    )
    train, labels = sg.tensor(data.train), sg.tensor(data.labels[data.train])
    first = sg.nn.GCNConv(features.shape[1], case.width, rng=rng)
    second = sg.nn.GCNConv(case.width, data.classes, rng=rng)
    optimizer = sg.optim.Adam(first.parameters() + second.parameters(), 0.01, weight_decay=5e-4)

    def epoch() -> sg.Tensor:
        optimizer.zero_grad()
        hidden = first(adjacency, features.dropout(0.5, rng.seed())).relu()
        loss = sg.cross_entropy(second(adjacency, hidden.dropout(0.5, rng.seed()))[train], labels)
        loss.backward()
        optimizer.step()
        return loss

    yield _variant(adjacency, epoch)
