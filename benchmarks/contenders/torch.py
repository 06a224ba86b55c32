"""torch.sparse on CSR with 32-bit indices."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import scipy.sparse as sp
import torch

from ..inputs import Array, Case
from ..models import two_layers
from ..variant import Variant

Product = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def operands(case: Case, device: str) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    arrays = case.a.indptr, case.a.indices, case.a.data, case.x, case.g
    offsets, columns, values, x, g = (torch.from_numpy(array).to(device) for array in arrays)
    return torch.sparse_csr_tensor(offsets, columns, values, case.a.shape), x, g


def to_arrays(result: Any) -> list[Array]:
    tensors = result if isinstance(result, tuple) else (result,)
    return [
        (t if t.layout == torch.strided else t.values()).detach().cpu().numpy() for t in tensors
    ]


def variant(
    name: str, call: Callable[[], Any], device: str, results: Callable[..., Any] = to_arrays
) -> Variant:
    return Variant(name, call, results, torch.get_device_module(device).synchronize)


def _products(device: str) -> dict[str, Product]:
    products: dict[str, Product] = {"torch sparse.mm": torch.sparse.mm}
    if device == "cpu":
        products["torch sparse.mm, sum"] = lambda a, x: torch.sparse.mm(a, x, "sum")
    return products


def spmm(case: Case, device: str) -> Iterator[Variant]:
    a, x, _ = operands(case, device)
    for name, product in _products(device).items():
        yield variant(name, partial(product, a, x), device)


def spmv(case: Case, device: str) -> Iterator[Variant]:
    a, x, _ = operands(case, device)
    yield variant("torch mv", partial(torch.mv, a, x[:, 0]), device)


def sddmm(case: Case, device: str) -> Iterator[Variant]:
    a, x, g = operands(case, device)
    call = partial(torch.sparse.sampled_addmm, a, g, x.T, beta=0.0)
    yield variant("torch sampled_addmm", call, device)


def with_gradients(product: Product, a: torch.Tensor, x: torch.Tensor, g: torch.Tensor) -> Any:
    y = product(a, x)
    return y, *torch.autograd.grad(y, (a, x), g)


def _learned(case: Case, device: str) -> Iterator[tuple[str, Product, torch.Tensor]]:
    a = operands(case, device)[0]
    # With 32-bit indices, the "sum" product's gradient for x is wrong on unsymmetric patterns.
    indices = a.crow_indices().long(), a.col_indices().long()
    wide = torch.sparse_csr_tensor(*indices, a.values(), a.shape)
    for name, product in _products(device).items():
        yield name, product, (wide if name.endswith("sum") else a).requires_grad_()


def backward(case: Case, device: str) -> Iterator[Variant]:
    _, x, g = operands(case, device)
    for name, product, a in _learned(case, device):
        yield variant(name, partial(with_gradients, product, a, x.requires_grad_(), g), device)


def model(case: Case, device: str) -> Iterator[Variant]:
    if device == "cpu":
        for name, product, a in _learned(case, device):
            yield two_layers(name, case, a, partial(product, a))


def csr(matrix: Any) -> torch.Tensor:
    offsets, columns, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    return torch.sparse_csr_tensor(offsets, columns, values, matrix.shape)


def _to_scipy(result: Any) -> list[Any]:
    tensors = [
        t.detach().to_sparse_coo().coalesce()
        for t in (result if isinstance(result, tuple) else (result,))
    ]
    return [sp.csr_array((t.values().numpy(), t.indices().numpy()), t.shape) for t in tensors]


def spgemm(case: Case, device: str) -> Iterator[Variant]:
    a = csr(case.a)
    if device == "cpu":
        yield Variant("torch CSR", lambda: a @ a, _to_scipy)


def add(case: Case, device: str) -> Iterator[Variant]:
    a, b = csr(case.a), csr(case.b)
    if device == "cpu":
        yield Variant("torch CSR", lambda: a + b, _to_scipy)


def spgemm_backward(case: Case, device: str) -> Iterator[Variant]:
    """Only COO has this gradient."""
    a, b = (csr(case.a).to_sparse_coo().coalesce().requires_grad_() for _ in "ab")

    def call() -> Any:
        y = torch.sparse.mm(a, b)
        return y, *torch.autograd.grad(y, (a, b), y.detach())

    if device == "cpu":
        yield Variant("torch COO", call, _to_scipy)


def build(case: Case, device: str) -> Iterator[Variant]:
    rows, cols, values = map(torch.from_numpy, case.triplets)
    indices, shape = torch.stack([rows, cols]).long(), case.a.shape

    def call() -> torch.Tensor:
        return torch.sparse_coo_tensor(indices, values, shape).to_sparse_csr()

    if device == "cpu":
        yield Variant("torch", call, _to_scipy)


def solving(name: str, case: Case, solve: Callable[[Any, Any], Any]) -> Variant:
    """Torch has no sparse solve on the CPU, so this is for other contenders."""
    a, (_, b, g) = csr(case.system), operands(case, "cpu")
    call = partial(with_gradients, solve, a.requires_grad_(), b.requires_grad_(), g)
    return variant(name, call, "cpu")
