import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.linalg
import scipy.sparse as sp
import sievegrad as sg
from numpy.testing import assert_allclose
from PIL import Image
from scipy.sparse.linalg import splu
from sievegrad import linalg

ITERATIVE = [
    {"method": method, "preconditioner": preconditioner}
    for method in ("cg", "bicgstab")
    for preconditioner in (None, "jacobi", "ilu")
]


def grid(side, wind=0.0):
    line = sp.diags_array([-1 - wind, 2 + wind, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.csr_array(sp.kronsum(line, line))


def backward_error(a, x, b):
    return abs(a @ x - b).max() / (abs(a).sum(1).max() * abs(x).max() + abs(b).max())


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("bcsstk16", "cholesky"),
        ("bcsstk18", "cholesky"),
        ("Dubcova1", "cholesky"),
        ("memplus", "lu"),
    ],
)
def test_residuals_are_like_scipys(data, rng, name, method):
    a = sp.csc_array(scipy.io.mmread(data / "suitesparse" / f"{name}.mtx.gz"))
    b, solver, theirs = rng.normal(size=a.shape[0]), linalg.Solver(sg.from_scipy(a)), splu(a)
    assert solver.method == method
    for matrix, ours, trans in [(a, solver, "N"), (a.T, solver.T, "T")]:
        residual = np.linalg.norm(matrix @ ours.solve(b).numpy() - b)
        assert residual < 4 * np.linalg.norm(matrix @ theirs.solve(b, trans) - b)


@pytest.mark.parametrize("name", ["usroads", "rajat01"])
def test_singular_matrices_of_the_collection_are_refused(data, name):
    a = sg.load(data / "suitesparse" / f"{name}.mtx.gz")
    with pytest.raises(sg.LinAlgError, match="singular"):
        sg.solve(a, np.ones(a.shape[0]))


def test_random_matrices_are_solved_or_refused_by_their_rank(rng):
    solved = refused = 0
    for trial in range(1500):
        n = rng.integers(1, 40)
        a = rng.integers(-3, 4, (n, n)) * (rng.random((n, n)) < rng.uniform(1, 7) / n)
        a = [a, a + a.T, a @ a.T, a + np.eye(n)[rng.permutation(n)]][trial % 4].astype(float)
        b, is_regular = rng.normal(size=(n, 2)), np.linalg.matrix_rank(a) == n
        for matrix in (sg.from_dense(a), a):
            if is_regular:
                assert backward_error(a, sg.solve(matrix, b).numpy(), b) < 1e-14
            else:
                with pytest.raises(sg.LinAlgError, match="singular"):
                    sg.solve(matrix, b)
        solved, refused = solved + is_regular, refused + (not is_regular)
    assert min(solved, refused) > 300


def test_units_do_not_matter(rng):
    a, x = grid(9, 0.5), rng.normal(size=81)
    rows, cols = 10.0 ** rng.uniform(-100, 100, 81), 10.0 ** rng.uniform(-40, 40, 81)
    scaled = sp.csr_array(rows[:, None] * a.toarray() * cols)
    for matrix in (sg.from_scipy(scaled), scaled.toarray()):
        assert_allclose(sg.solve(matrix, rows * (a @ x)).numpy() * cols, x, rtol=1e-8)


def test_the_units_of_a_constraint_do_not_fill_the_factors():
    ones = np.ones((1, 300**2))
    a = sp.block_array([[1e-9 * grid(300), ones.T], [ones, None]], format="csr")
    b = np.sin(np.arange(a.shape[0]))
    assert backward_error(a, sg.solve(sg.from_scipy(a), b).numpy(), b) < 1e-14


def test_a_body_with_no_support_is_refused_in_float32_and_beside_any_other(rng):
    steps, growing = np.diff(np.eye(30), axis=0), np.eye(30) + 5 * np.eye(30, k=1)
    for _ in range(20):
        free = steps.T @ np.diag(rng.uniform(1, 2, 29)) @ steps
        for a in (free.astype("float32"), scipy.linalg.block_diag(free, growing)):
            for matrix in (sg.from_dense(a), a):
                with pytest.raises(sg.LinAlgError, match="singular"):
                    sg.solve(matrix, np.ones(len(a), a.dtype))
    exact = sg.diags([-1, 2, -1], [-1, 0, 1], (10**5, 10**5)).astype("float32")
    assert sg.solve(exact, sg.ones(10**5, "float32"))[0].item() == pytest.approx(50000)


def test_a_hard_matrix_is_not_taken_for_a_singular_one():
    hilbert, doubling = scipy.linalg.hilbert(10), np.eye(100) - 2 * np.eye(100, k=1)
    for a in (hilbert, doubling[::-1]):
        for matrix in (sg.from_dense(a), a):
            b = np.ones(len(a))
            assert backward_error(a, sg.solve(matrix, b).numpy(), b) < 1e-15


def test_a_null_space_that_no_pivot_shows_is_found():
    weights = 0.1 ** np.arange(30)
    for ordered in (weights, weights[::-1]):
        steps = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(30, 31))
        a = sg.from_scipy(sp.csr_array(steps.T @ sp.diags_array(ordered * np.pi) @ steps))
        with pytest.raises(sg.LinAlgError, match="singular"):
            sg.solve(a, np.ones(31))


@pytest.mark.parametrize("settings", [{}, *ITERATIVE[1::3]])
@pytest.mark.parametrize(
    ("batch", "shape"),
    [
        ((), (4,)),
        ((), (4, 0)),
        ((), (2, 3, 4, 5)),
        ((3,), (4,)),
        ((3, 1), (2, 4, 2)),
        ((0,), (4, 1)),
    ],
)
def test_stacks_broadcast_as_in_numpy(rng, settings, batch, shape):
    a, b = rng.normal(size=(*batch, 4, 4)), rng.normal(size=shape)
    a = a @ a.swapaxes(-1, -2) + np.eye(4)
    for matrix in [sg.from_dense(a), *([] if settings else [a])]:
        x, expected = sg.solve(matrix, b, **settings).numpy(), np.linalg.solve(a, b)
        assert x.shape == expected.shape
        assert_allclose(x, expected, atol=1e-6)


def test_dtypes_promote_and_the_work_is_in_float64():
    a = sg.from_scipy(grid(300)).astype("float32")
    x = sg.solve(a, a @ sg.ones(90000, "float32"))
    assert x.dtype == "float32"
    assert_allclose(x.numpy(), 1, rtol=2e-7)
    assert sg.solve(a.astype("int32"), np.ones(90000)).dtype == "float64"
    with pytest.raises(sg.LinAlgError, match="overflows float16"):
        sg.solve(a.astype("float16"), sg.full(90000, 100, "float16"))


@pytest.mark.parametrize("settings", ITERATIVE)
def test_iterations_meet_their_tolerance_in_every_column(rng, settings):
    a = grid(30, 0.5 * (settings["method"] != "cg"))
    b = sg.tensor(rng.normal(size=(900, 4)) * [1, 1e-200, 0, 1e200], requires_grad=True)
    matrix = sg.from_scipy(a).requires_grad_()
    x = sg.solve(matrix, b, rtol=1e-10, **settings)
    assert (
        abs(a @ x.detach().numpy() - b.detach().numpy()).max(0) <= [1e-8, 1e-208, 0, 1e192]
    ).all()
    exact = sg.solve(matrix, b)
    gradients = (sg.grad([y[:, 0].sum()], [matrix, b]) for y in (x, exact))
    for ours, right in zip(*gradients, strict=True):
        assert abs(ours - right).max().item() < 1e-7 * abs(right).max().item()
    assert_allclose(sg.solve(matrix, b, maxiter=0, x0=exact, **settings).detach(), exact.detach())


def test_the_incomplete_factors_save_iterations():
    a, b = sg.from_scipy(grid(60)), np.ones(3600)
    sg.solve(a, b, "cg", preconditioner="ilu", maxiter=60)
    with pytest.raises(sg.LinAlgError, match=r"after 60 iterations the relative residual is \d"):
        sg.solve(a, b, "cg", maxiter=60)


@pytest.mark.parametrize(
    ("a", "b", "settings", "cause"),
    [
        ([[1, 2], [2, 4]], [1, 0], {"method": "bicgstab"}, "did not converge"),
        ([[1, 2], [2, 4]], [1, 0], {"method": "cg"}, "singular|did not converge"),
        ([[1, 3], [3, 1]], [1, -1], {"method": "cg"}, "not positive definite"),
        ([[2, 1], [0, 4]], [1, 0], {"method": "cg"}, "needs a symmetric"),
        ([[0, 1], [1, 0]], [1, 0], {"method": "bicgstab", "preconditioner": "ilu"}, "row 0"),
        ([[2, 1], [1, 4]], [1, np.nan], {}, "right-hand side holds NaN"),
        ([[2, 1], [1, 4]], [1, np.inf], {"method": "cg"}, "right-hand side holds NaN"),
        ([[2, np.nan], [1, 4]], [1, 0], {"method": "bicgstab"}, "matrix holds NaN"),
        ([[1e-300, 0], [0, 1]], [1e300, 0], {}, "overflows"),
        ([[2, 1], [1, 4]], [1, 0, 0], {}, "does not fit"),
        ([[2, 1, 0], [1, 4, 0]], [1, 0], {}, "not a square"),
        ([[2, 1], [1, 4]], [1, 0], {"method": "qr"}, "unknown method"),
        ([[2, 1], [1, 4]], [1, 0], {"rtol": 1e-3}, "are for the methods"),
    ],
)
def test_failures_name_their_cause(a, b, settings, cause):
    with pytest.raises(ValueError, match=cause):
        sg.solve(sg.from_dense(np.array(a, float)), b, **settings)


@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("kind", ["csr", "csc", "bsr2x2", "dense"])
def test_triangular_solves_ignore_what_scipy_does(rng, kind, lower, unit):
    a, b = rng.normal(size=(5, 5)) + 3 * np.eye(5), sg.tensor(rng.normal(size=(5, 2)))
    stored = sg.tensor if kind == "dense" else lambda a: sg.from_dense(a).to_format(kind)
    expected = scipy.linalg.solve_triangular(a, b.numpy(), lower=lower, unit_diagonal=unit)
    assert_allclose(linalg.solve_triangular(stored(a), b, lower, unit), expected)
    triangle = stored(np.tril(a) if lower else np.triu(a))
    assert_allclose(linalg.solve_triangular(triangle, b, unit_diagonal=unit), expected)
    sg.gradcheck(lambda a, b: linalg.solve_triangular(a, b, lower, unit), [stored(a), b], order=2)
    with pytest.raises(ValueError, match="both sides"):
        linalg.solve_triangular(stored(a), b)
    with pytest.raises(sg.LinAlgError, match="diagonal is 0 in row 1"):
        linalg.solve_triangular(stored(a * (1 - np.diag([0, 1, 0, 0, 0]))), b, lower)


def test_assembly_sums_elements_onto_one_pattern(rng):
    unknowns, elements = rng.integers(-1, 7, (20, 3)), rng.normal(size=(20, 3, 3))
    assembly, matrix, vector = (
        copy.deepcopy(linalg.Assembly(unknowns, 7)),
        np.zeros((8, 8)),
        np.zeros(8),
    )
    np.add.at(matrix, (unknowns[:, :, None], unknowns[:, None]), elements)
    np.add.at(vector, unknowns, elements[:, 0])
    assert_allclose(assembly.matrix(elements).to_dense(), matrix[:7, :7])
    assert_allclose(assembly.vector(elements[:, 0]), vector[:7])
    sg.solve(assembly.matrix(elements), vector[:7])
    assert assembly.matrix(2 * elements).plan_nbytes > 500
    with pytest.raises(IndexError, match="unknown 6 is out of range"):
        linalg.Assembly(unknowns, 6)
    with pytest.raises(ValueError, match=r"not \[20, 3, 3\]"):
        assembly.matrix(elements[:5])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's count of resident memory")
def test_a_million_unknowns_differentiate_in_under_3_gb():
    script = """
import re, sievegrad as sg
line = sg.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (1000, 1000))
a = (sg.kron(line, sg.eye(1000)) + sg.kron(sg.eye(1000), line)).requires_grad_()
x = sg.solve(a, (a @ sg.ones(10**6)).detach())
x.sum().backward()
assert abs(x - 1).max().item() < 1e-9 and a.grad.nnz == a.nnz
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 3e6


def test_the_beam_example_draws_a_stiffer_beam(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "beam.py"
    lines = subprocess.check_output(
        [sys.executable, example, tmp_path / "beam.png", "60"]
    ).splitlines()
    assert float(lines[-2].split()[-1]) < float(lines[0].split()[-1]) / 4
    assert np.mean(Image.open(tmp_path / "beam.png")) / 255 == pytest.approx(0.6, abs=0.02)
