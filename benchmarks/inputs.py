"""The matrices that suites run on, and seeded operands for them."""

import gzip
import os
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp
from numpy.typing import NDArray

Array = NDArray[Any]

DATA = Path(os.environ.get("SIEVEGRAD_DATA", Path(__file__).parents[2] / "shared" / "data"))
GENERATED = "generated:"


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """An uninitialized array on a 64-byte boundary, which every contender likes."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return np.ndarray(shape, dtype, raw, start)


def _grid(dimensions: int, wind: float = 0.0) -> Any:
    """Upwind differences for diffusion in a flow. With no wind, that is Poisson's equation."""
    side = {2: 300, 3: 30}[dimensions]
    line = sp.diags_array([-1 - wind, 2 + wind, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return reduce(sp.kronsum, [line] * dimensions)


def _generate(kind: str) -> Any:
    if kind.startswith(("poisson", "convection")):
        return _grid(int(kind[-2]), 0.7 * kind.startswith("convection"))
    if kind == "saddle-point":
        grid = _grid(2)
        constraints = sp.kron(sp.eye_array(grid.shape[0] // 4), [[1, -1, 0.5, 2]])
        return sp.block_array([[grid, constraints.T], [constraints, None]])
    rng = np.random.default_rng(0)
    n, nnz = 50_000, 600_000
    if kind == "power-law":
        rows, cols = (rng.permutation(n)[(n * rng.random(nnz) ** 3).astype(int)] for _ in "rc")
        return sp.coo_array((np.ones(nnz), (rows, cols)), (n, n))
    if kind == "tiny":
        return sp.random_array((10, 10), density=0.3, rng=rng)
    if kind == "banded":
        return sp.diags_array([1.0] * 11, offsets=range(-5, 6), shape=(n, n))
    return sp.random_array((768, 3072), density=0.15, rng=rng)


@cache
def _structure(source: str) -> Any:
    if source.startswith(GENERATED):
        matrix = _generate(source.removeprefix(GENERATED))
    elif source.endswith(".smtx"):
        header, offsets, columns = (DATA / source).read_text().splitlines()[:3]
        rows, cols, nnz = map(int, header.split(","))
        parts = np.array(columns.split(), int), np.array(offsets.split(), int)
        matrix = sp.csr_array((np.ones(nnz), *parts), (rows, cols))
    else:
        matrix = scipy.io.mmread(DATA / source, spmatrix=False)
    matrix = sp.csr_array(matrix)
    matrix.sum_duplicates()
    return matrix


@dataclass(frozen=True)
class Case:
    """One matrix at one width. Values and dense operands are random but the same for everyone."""

    name: str
    source: str
    width: int
    dtype: str = "float32"

    @property
    def path(self) -> Path:
        return DATA / self.source

    @property
    def present(self) -> bool:
        return self.source.startswith(GENERATED) or self.path.exists()

    def _random(self, seed: int, *shape: int) -> Array:
        out = aligned(shape, self.dtype)
        out[...] = np.random.default_rng(seed).uniform(-1, 1, shape)
        return out

    @cached_property
    def a(self) -> Any:
        """CSR with 32-bit indices."""
        s = _structure(self.source)
        parts = self._random(1, s.nnz), s.indices.astype(np.int32), s.indptr.astype(np.int32)
        return sp.csr_array(parts, s.shape)

    @cached_property
    def system(self) -> Any:
        """`a` with the matrix's own values, if it has any."""
        own = _structure(self.source).data
        parts = own.astype(self.dtype), self.a.indices, self.a.indptr
        return self.a if (own == 1).all() else sp.csr_array(parts, self.a.shape)

    @cached_property
    def b(self) -> Any:
        """Another pattern that overlaps that of `a` in part: its columns, moved over by one."""
        columns = (self.a.indices + 1) % self.a.shape[1]
        parts = self._random(4, self.a.nnz), columns, self.a.indptr
        return sp.csr_array(parts, self.a.shape).sorted_indices()

    @cached_property
    def triplets(self) -> tuple[Array, Array, Array]:
        """The rows, columns and values of `a`, shuffled."""
        entries, order = self.a.tocoo(), np.random.default_rng(5).permutation(self.a.nnz)
        return entries.row[order], entries.col[order], entries.data[order]

    @cached_property
    def _scratch(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory()

    @cached_property
    def plain_file(self) -> Path:
        """The matrix's file, decompressed."""
        path = Path(self._scratch.name, "matrix.mtx")
        path.write_bytes(gzip.decompress(self.path.read_bytes()))
        return path

    @cached_property
    def x(self) -> Array:
        """One row per column of `a`."""
        return self._random(2, self.a.shape[1], self.width)

    @cached_property
    def g(self) -> Array:
        """One row per row of `a`: SDDMM's left operand, and the output's gradient."""
        return self._random(3, self.a.shape[0], self.width)

    @property
    def mixers(self) -> list[Array]:
        """The weights of two square linear layers."""
        return [self._random(seed, self.width, self.width) for seed in (6, 7)]

    @property
    def dense_is_feasible(self) -> bool:
        return bool(self.a.nnz > 0.01 * self.a.shape[0] * self.a.shape[1])


@dataclass(frozen=True)
class Dataset:
    """A node classification task, with float32 CSR matrices."""

    adjacency: Any
    features: Any
    labels: Array
    train: Array

    @staticmethod
    def load(folder: Path) -> "Dataset":
        adjacency, features = (
            sp.csr_array(scipy.io.mmread(folder / f"{name}.mtx.gz"), dtype=np.float32)
            for name in ("adjacency", "features")
        )
        if features.min() >= 0:
            features = sp.csr_array(features / np.maximum(features.sum(1), 1e-12)[:, None])
        train = np.flatnonzero(np.loadtxt(folder / "split.txt", str) == "train")
        return Dataset(adjacency, features, np.loadtxt(folder / "labels.txt", np.int64), train)

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1
