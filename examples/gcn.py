"""Trains a two-layer GCN on a folder that `sievegrad train` takes: python gcn.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import sievegrad as sg


def load(path: Path) -> sg.SparseTensor:
    matrix = sg.load(path).astype("float32")
    return matrix.to_csr() if isinstance(matrix, sg.SparseTensor) else sg.from_dense(matrix)


folder = Path(sys.argv[1])
adjacency = sg.nn.gcn_normalize(load(folder / "adjacency.mtx.gz"))
features = sg.nn.normalize_rows(load(folder / "features.mtx.gz"))
labels = np.loadtxt(folder / "labels.txt", dtype=np.int64)
split = np.loadtxt(folder / "split.txt", dtype=str)
train, test = np.flatnonzero(split == "train"), np.flatnonzero(split == "test")

rng = sg.Rng(0)
first = sg.nn.GCNConv(features.shape[1], 16, rng=rng)
second = sg.nn.GCNConv(16, labels.max() + 1, rng=rng)
optimizer = sg.optim.Adam(first.parameters() + second.parameters(), lr=0.01, weight_decay=5e-4)


def scores(dropout: float) -> sg.Tensor:
    hidden = first.forward(adjacency, features.dropout(dropout, rng.seed())).relu()
    return second.forward(adjacency, hidden.dropout(dropout, rng.seed()))


for _ in range(200):
    optimizer.zero_grad()
    sg.cross_entropy(scores(0.5)[train], labels[train]).backward()
    optimizer.step()

with sg.no_grad():
    accuracy = (scores(0.0)[test].argmax(1) == labels[test]).mean().item()
print(f"test accuracy {accuracy:.1%}")
