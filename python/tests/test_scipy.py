"""The sparse algebra against SciPy, and against NumPy where SciPy has no twin."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg
import sievegrad as sg
from numpy.testing import assert_allclose, assert_array_equal

LAYOUTS = ["coo", "csr", "csc", "bsr4x3", "4:8"]
SHAPE = 29, 29


def draw(rng, shape=SHAPE):
    """Small integers, so that ties and cancellation are common. Half of the columns fit 4:8."""
    dense = rng.integers(-4, 5, shape) * (rng.random(shape) < 0.3) * (np.arange(shape[-1]) % 8 < 4)
    return sp.coo_array(dense.astype(float))


def written_out(result):
    if isinstance(result, sg.Tensor | sg.SparseTensor):
        return result.to_dense().numpy()
    return result.toarray() if sp.issparse(result) else np.asarray(result)


# Each is applied to our tensors and to SciPy's.
SHARED = {
    "product": lambda a, b: a @ b @ a.T,
    "sum": lambda a, b: a + b.T - 2 * a,
    "elementwise": lambda a, b: a * b + a**2 / 4 - abs(b),
    "broadcast": lambda a, b: a * np.arange(29.0) + b * np.arange(29.0)[:, None],
    "plus dense": lambda a, b: a + np.ones(SHAPE),
    "compare": lambda a, b: (a > b) + (a < -1),
    "maximum": lambda a, b: a.maximum(b) + a.minimum(0),
    "functions": lambda a, b: a.sin() + a.tanh() + a.expm1() + abs(b).sqrt().log1p() + b.sign(),
    "sums": lambda a, b: a.sum(0) + b.sum(1) * a.sum() + a.mean(1),
    "max": lambda a, b: a.max(0) + b.min(1),
    "argmax": lambda a, b: a.argmax(1) * 100 + b.argmin(0) + a.argmax(),
    "diagonal": lambda a, b: a.diagonal(-2) + b.diagonal(2) + a.trace(),
    "reshape": lambda a, b: a.reshape((1, -1)),
    "slices": lambda a, b: a[3:20:2, ::-1],
    "rows": lambda a, b: a[[5, 0, 5, -1]] + b[:, [1, 1, 2, 9]].T,
    "elements": lambda a, b: a[[5, 0, 7], [1, 2, 3]] + b[4, 2],
    "grid": lambda a, b: a[np.ix_([5, 0, 5], [3, 1])],
    "mask": lambda a, b: a[np.arange(29) % 3 == 0],
}


@pytest.mark.parametrize("name", SHARED)
@pytest.mark.parametrize("left", LAYOUTS)
def test_operations_that_scipy_has(name, left, rng):
    for right in LAYOUTS:
        a, b = draw(rng).tocsr(), draw(rng).tocsr()
        got = SHARED[name](sg.from_scipy(a).to_format(left), sg.from_scipy(b).to_format(right))
        assert_allclose(written_out(got), written_out(SHARED[name](a, b)), atol=1e-12, strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_functions_that_scipy_has(layout, rng):
    m, n = draw(rng), draw(rng, (29, 5))
    a, b = (sg.from_scipy(matrix).to_format(layout) for matrix in (m, n))
    norms = [(None, None), ("fro", None), (1, None), (np.inf, None), (-1, None), (0, 1), (3, 0)]
    for got, want in [
        (sg.kron(b, a), sp.kron(n, m)),
        (sg.block_diag([a, b, a]), sp.block_diag([m, n, m])),
        (sg.concat([a, b], 1), sp.hstack([m, n])),
        (sg.concat([a, b.T]), sp.vstack([m, n.T])),
        (a.tril(-1) + 2 * a.triu(3), sp.tril(m, -1) + 2 * sp.triu(m, 3)),
        (sg.masked_matmul(b, b.T, sg.eye(29)), sp.diags_array((n @ n.T).diagonal())),
        *((a.norm(*pair), scipy.sparse.linalg.norm(m, *pair)) for pair in norms),
    ]:
        assert_allclose(written_out(got), written_out(want), atol=1e-12)


def random_index(rng, shape):
    length = rng.integers(0, 4)

    def part(size):
        ends = [rng.choice([None, int(rng.integers(-size - 2, size + 3))]) for _ in "se"]
        return [
            int(rng.integers(-size, size)),
            slice(*ends, rng.choice([None, 1, 2, -1, -3])),
            rng.integers(-size, size, length).tolist(),
            rng.integers(0, size, (2, 1)),
            rng.permutation(size) < length,
        ][rng.integers(5)]

    parts = [part(size) for size in shape]
    cut = rng.integers(len(shape) + 1)
    parts[cut : cut + rng.integers(3)] = [...]
    if rng.random() < 0.3:
        parts.insert(rng.integers(len(parts) + 1), None)
    return tuple(parts)


@pytest.mark.parametrize("shape", [(9,), (7, 8), (4, 5, 6), (3, 4, 3, 5)])
def test_indexing_follows_numpy(shape, rng):
    dense = draw(rng, shape).toarray()
    layouts = LAYOUTS if len(shape) == 2 else ["coo"]
    tensors = [sg.tensor(dense), *(sg.from_dense(dense).to_format(name) for name in layouts)]
    for _ in range(600):
        index = random_index(rng, shape)
        for tensor in tensors:
            got = written_out(tensor[index])
            assert_array_equal(got, dense[index], strict=True, err_msg=f"{tensor!r}[{index}]")


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), (3, 1, 0), ()])
def test_a_tensor_of_four_axes_reduces_over_any(axis, rng):
    dense = draw(rng, (3, 4, 2, 5)).toarray()
    a, dense = sg.from_dense(dense).permute(3, 0, 2, 1), dense.transpose(3, 0, 2, 1)
    a, dense = a.reshape(2, 3, -1, 4), dense.reshape(2, 3, -1, 4)
    for name in "sum", "mean", "max", "min":
        got = getattr(a, name)(axis, keepdims=True)
        assert_allclose(got, getattr(dense, name)(axis, keepdims=True), strict=True)


@pytest.mark.parametrize("name", ["bcsstk18", "rajat01", "usroads"])
def test_real_products_and_sums_have_scipys_patterns(name, data):
    a = abs(sg.load(data / "suitesparse" / f"{name}.mtx.gz")).to_csr().map_values(lambda v: v + 1)
    m = a.to_scipy()
    ours, theirs = (a @ a + a.T).to_scipy(), (m @ m + m.T).tocsr().sorted_indices()
    assert np.array_equal(ours.indptr, theirs.indptr)
    assert np.array_equal(ours.indices, theirs.indices)
    assert_allclose(ours.data, theirs.data)
