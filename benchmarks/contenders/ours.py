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


def _on_new_operands(call: Callable[..., Any], *matrices: Any) -> Variant:
    return Variant(
        "sievegrad",
        call,
        lambda y: [y.to_scipy()],
        prepare=lambda: tuple(map(sg.from_scipy, matrices)),
    )


def spgemm(case: Case, device: str) -> Iterator[Variant]:
    if device == "cpu":
        yield _on_new_operands(lambda a: a @ a, case.a)


def add(case: Case, device: str) -> Iterator[Variant]:
    if device == "cpu":
        yield _on_new_operands(lambda a, b: a + b, case.a, case.b)


def spgemm_backward(case: Case, device: str) -> Iterator[Variant]:
    pattern = sg.from_scipy(case.a)

    def new_values() -> tuple[sg.SparseTensor, ...]:
        return tuple(pattern.with_values(case.a.data).requires_grad_() for _ in "ab")

    def call(a: sg.SparseTensor, b: sg.SparseTensor) -> list[Any]:
        y = a @ b
        return [y, *sg.grad([y], [a, b], [y.detach()])]

    if device == "cpu":
        yield Variant(
            "sievegrad", call, lambda all: [t.to_scipy() for t in all], prepare=new_values
        )


def solve(case: Case, device: str, is_definite: bool) -> Iterator[Variant]:
    pattern, g = sg.from_scipy(case.system), sg.tensor(case.g)
    b = sg.tensor(case.x, requires_grad=True)

    def call() -> list[Any]:
        a = pattern.with_values(case.system.data).requires_grad_()
        x = sg.solve(a, b)
        return [x, *sg.grad([x], [a, b], [g])]

    if device == "cpu":
        yield _variant(pattern, call)


def build(case: Case, device: str) -> Iterator[Variant]:
    triplets, shape = case.triplets, case.a.shape
    if device == "cpu":
        yield Variant(
            "sievegrad", lambda: sg.coo(*triplets, shape).to_csr(), lambda a: [a.to_scipy()]
        )


def read(case: Case, device: str) -> Iterator[Variant]:
    if device == "cpu":
        yield Variant("sievegrad", partial(sg.load, case.plain_file), lambda a: [a.to_scipy()])


def read_gzip(case: Case, device: str) -> Iterator[Variant]:
    if device == "cpu":
        yield Variant("sievegrad", partial(sg.load, case.path), lambda a: [a.to_scipy()])


Forward = Callable[[Any], sg.Tensor]


def _epoch(data: Dataset, layers: list[Any], forward: Forward, lr: float) -> Callable[[], Any]:
    sparse = sg.from_scipy(data.features)
    features = sparse if sparse.density < 0.25 else sparse.to_dense()
    train, labels = sg.tensor(data.train), sg.tensor(data.labels[data.train])
    parameters = [weight for layer in layers for weight in layer.parameters()]
    optimizer = sg.optim.Adam(parameters, lr, weight_decay=5e-4)

    def epoch() -> sg.Tensor:
        optimizer.zero_grad()
        loss = sg.cross_entropy(forward(features)[train], labels)
        loss.backward()
        optimizer.step()
        return loss

    return epoch


def gcn(case: Case, device: str) -> Iterator[Variant]:
    data, rng = Dataset.load(case.path), sg.Rng(0)
    adjacency = sg.nn.gcn_normalize(sg.from_scipy(data.adjacency))
    first = sg.nn.GCNConv(data.features.shape[1], case.width, rng=rng)
    second = sg.nn.GCNConv(case.width, data.classes, rng=rng)

    def forward(x: Any) -> Any:
        hidden = first(adjacency, x.dropout(0.5, rng.seed())).relu()
        return second(adjacency, hidden.dropout(0.5, rng.seed()))

    if device == "cpu":
        yield _variant(adjacency, _epoch(data, [first, second], forward, 0.01))


def gat(case: Case, device: str) -> Iterator[Variant]:
    data, rng = Dataset.load(case.path), sg.Rng(0)
    adjacency = sg.from_scipy(data.adjacency)
    first = sg.nn.GATConv(data.features.shape[1], case.width, heads=8, dropout=0.6, rng=rng)
    second = sg.nn.GATConv(8 * case.width, data.classes, dropout=0.6, rng=rng)

    def forward(x: Any) -> Any:
        hidden = first(adjacency, x.dropout(0.6, rng.seed()), rng.seed()).elu()
        return second(adjacency, hidden.dropout(0.6, rng.seed()), rng.seed())

    if device == "cpu":
        yield _variant(adjacency, _epoch(data, [first, second], forward, 0.005))
