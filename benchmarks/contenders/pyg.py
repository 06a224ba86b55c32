"""PyTorch Geometric with cached normalization, in each way of storing the graph and features."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy, dropout

from ..inputs import Case, Dataset
from ..variant import Variant
from .torch import variant

# PyG calls this on import, and recent versions of torch have dropped it.
if not hasattr(torch.jit, "script"):
    torch.jit.script = lambda function, *args, **kwargs: function

from torch_geometric.nn import GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm


def _csr(matrix: Any) -> torch.Tensor:
    parts = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    return torch.sparse_csr_tensor(*parts, matrix.shape)


def _dropped(x: torch.Tensor) -> torch.Tensor:
    if x.layout == torch.strided:
        return dropout(x, 0.5)
    return torch.sparse_csr_tensor(x.crow_indices(), x.col_indices(), dropout(x.values()), x.shape)


def _epoch(data: Dataset, hidden: int, graph: Any, x: Any, normalize: bool) -> Callable[[], Any]:
    torch.manual_seed(0)
    first = GCNConv(x.shape[1], hidden, cached=True, normalize=normalize)
    second = GCNConv(hidden, data.classes, cached=True, normalize=normalize)
    parameters = [*first.parameters(), *second.parameters()]
    optimizer = torch.optim.Adam(parameters, 0.01, weight_decay=5e-4, fused=True)
    train, labels = torch.from_numpy(data.train), torch.from_numpy(data.labels[data.train])

    def epoch() -> torch.Tensor:
        optimizer.zero_grad()
        loss = cross_entropy(
            second(dropout(first(_dropped(x), graph).relu()), graph)[train], labels
        )
        loss.backward()
        optimizer.step()
        return loss

    return epoch


def gcn(case: Case, device: str) -> Iterator[Variant]:
    data = Dataset.load(case.path)
    edges = torch.from_numpy(np.stack(data.adjacency.tocoo().coords)).long()
    normalized, _ = gcn_norm(_csr(data.adjacency))
    narrow = normalized.crow_indices().int(), normalized.col_indices().int(), normalized.values()
    graphs = {
        "edge list": (edges, True),
        "CSR": (_csr(data.adjacency), True),
        "int32 CSR": (torch.sparse_csr_tensor(*narrow, normalized.shape), False),
    }
    features = {"CSR": _csr(data.features), "dense": torch.from_numpy(data.features.toarray())}
    for (graph_name, (graph, normalize)), (x_name, x) in product(graphs.items(), features.items()):
        epoch = _epoch(data, case.width, graph, x, normalize)
        yield variant(f"PyG, {graph_name} graph, {x_name} features", epoch, device)
