from functools import partial

import numpy as np
import pytest
import scipy.linalg
import sievegrad as sg
from numpy.testing import assert_allclose
from sievegrad import linalg

FUNCTIONS = {
    "inv": (linalg.inv, scipy.linalg.inv),
    "det": (linalg.det, scipy.linalg.det),
    "slogdet": (lambda a: linalg.slogdet(a)[1], lambda a: np.linalg.slogdet(a)[1]),
    "sqrtm": (linalg.sqrtm, scipy.linalg.sqrtm),
    "logm": (linalg.logm, scipy.linalg.logm),
    "expm": (linalg.expm, scipy.linalg.expm),
    **{
        f"power {p}": (
            partial(linalg.matrix_power, exponent=p),
            partial(scipy.linalg.fractional_matrix_power, t=p),
        )
        for p in (0, 3, -2, 0.5, -1.3, 2.7)
    },
}


def matrices():
    rng = np.random.default_rng(1)
    noise, turn = (
        rng.normal(size=(40, 40)),
        np.array([[np.cos(3), -np.sin(3)], [np.sin(3), np.cos(3)]]),
    )
    basis = np.eye(4) + 0.3 * rng.normal(size=(4, 4))
    return {
        "identity": np.eye(3),
        "number": np.array([[2.5]]),
        "unsymmetric": noise[:4, :4] / 3 + 2 * np.eye(4),
        "definite": noise[:4] @ noise[:4].T / 40,
        "repeated": basis @ np.diag([2, 2, 2, 0.5]) @ np.linalg.inv(basis),
        "jordan": 1.5 * np.eye(4) + np.eye(4, k=1),
        "near a half turn": turn,
        "large": noise / 7 + 1.5 * np.eye(40),
        "graded": np.triu(noise[:5, :5]) * 0.1 * (1 - np.eye(5)) + np.diag(np.logspace(-5, 1, 5)),
        "mixed units": (noise[:3, :3] / 3 + 2 * np.eye(3))
        * np.outer([1e5, 1, 1e-5], [1e-5, 1, 1e5]),
        "long jordan": np.eye(30) + 2 * np.eye(30, k=1),
        "far from normal": np.array([[1, 1e7], [0, 1.0]]),
    }


MATRICES = matrices()


@pytest.mark.parametrize("kind", MATRICES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_are_scipys(name, kind):
    (ours, theirs), a = FUNCTIONS[name], MATRICES[kind]
    expected = np.real(theirs(a))
    assert_allclose(ours(a), expected, rtol=0, atol=1e-10 * max(abs(expected).max(), 1e-3))


@pytest.mark.parametrize("kind", list(MATRICES)[:7])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_match_finite_differences(name, kind):
    sg.gradcheck(FUNCTIONS[name][0], sg.tensor(MATRICES[kind]), order=2)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_stack_is_its_matrices_one_by_one(name):
    function = FUNCTIONS[name][0]
    stack = np.stack([MATRICES["unsymmetric"] * 30, MATRICES["definite"], MATRICES["jordan"] / 50])
    for whole, matrix in zip(function(stack[:, None]).numpy(), stack, strict=True):
        assert_allclose(whole[0], function(matrix), atol=1e-12 * abs(whole).max())
    assert function(stack.astype("float32") / 30).dtype == "float32"
    for shape in [(0, 3, 3), (2, 0, 0)]:
        assert function(np.zeros(shape)).shape[0] == shape[0]


def test_cholesky_is_scipys_and_checks_its_matrix():
    a = MATRICES["large"] @ MATRICES["large"].T
    assert_allclose(linalg.cholesky(a), scipy.linalg.cholesky(a, lower=True), atol=1e-13)
    sg.gradcheck(linalg.cholesky, sg.tensor(a[:4, :4]), order=3)
    for matrix, cause in [(-a, "not positive definite"), (MATRICES["large"], "not symmetric")]:
        with pytest.raises(np.linalg.LinAlgError, match=cause):
            linalg.cholesky(matrix)


def test_determinants_keep_their_sign_and_range(rng):
    for n in range(1, 9):
        a = rng.normal(size=(20, n, n))
        assert_allclose(linalg.det(a), np.linalg.det(a))
        assert_allclose(np.stack(linalg.slogdet(a)), np.linalg.slogdet(a), atol=1e-12)
    assert linalg.det(np.diag([1e200, 1e200, 1e-300, 1e-100])).item() == pytest.approx(1)
    assert [part.item() for part in linalg.slogdet(np.ones((2, 2)))] == [0, -np.inf]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_singular_covariances_have_roots_but_no_gradient(rng, dtype):
    first, second = (np.cov(rng.normal(size=(12, 6))).astype(dtype) for _ in range(2))
    for a in (first, first @ second, 0 * first, np.array([[1, 1], [0, 0]], dtype)):
        root = linalg.sqrtm(a).numpy()
        assert_allclose(root @ root, a, atol=2e3 * np.finfo(dtype).eps * abs(a).sum(1).max())
    assert_allclose(linalg.matrix_power(np.diag([8.0, 0]), 1 / 3), np.diag([2, 0]))
    with pytest.raises(sg.LinAlgError, match="no gradient at a singular"):
        linalg.sqrtm(sg.tensor(np.diag([1.0, 0]), requires_grad=True)).sum().backward()


@pytest.mark.parametrize("name", ["sqrtm", "logm", "power 0.5", "power -1.3", "power 2.7"])
@pytest.mark.parametrize(
    "a",
    [
        -np.eye(2),
        [[1, 2], [2, 1]],
        [[1, 2], [3, 4]],
        [[0, 1], [0, 0]],
        [[0.3, -0.3], [0.3, -0.3]],
        [[-1, 1], [0, -1]],
        [[-3, 1], [-4, 1]],
        [[1, 1], [0, -1e-6]],
        [[-2, -6, 12], [0, -5, 6], [0, -3, 4]],
        [[1, np.nan], [0, 1]],
    ],
)
def test_a_matrix_outside_the_real_domain_is_an_error(name, a):
    with pytest.raises(sg.LinAlgError, match=r"negative|singular|NaN"):
        FUNCTIONS[name][0](np.array(a, float))


def test_whole_powers_of_integers_are_exact():
    assert linalg.matrix_power([[1, 1], [1, 0]], 90)[0, 1].item() == 2880067194370816120
    with pytest.raises(sg.LinAlgError, match="overflows"):
        linalg.expm([[1000.0]])


def test_small_parts_are_not_lost_beside_large_ones():
    units = np.array([1e-4, 1, 1e4])
    covariance = np.array([[1, 0.5, 0.2], [0.5, 1, 0.3], [0.2, 0.3, 1]]) * np.outer(units, units)
    assert linalg.logm(covariance).trace().item() == pytest.approx(np.linalg.slogdet(covariance)[1])
    assert_allclose(linalg.logm(np.diag([1e16, 1])), np.diag([np.log(1e16), 0]))
    assert linalg.expm([[-1e16, 0], [1e16, -1]])[1, 1].item() == pytest.approx(np.exp(-1))
    for function, a in [
        (linalg.cholesky, [[1e6, 0, 0], [0, 1, 5], [0, -5, 1]]),
        (linalg.cholesky, [[2, 2], [2, 2]]),
        (linalg.sqrtm, np.float32([[1e6, 1], [0, -1]])),
    ]:
        with pytest.raises(sg.LinAlgError):
            function(a)


def test_a_stack_takes_what_its_matrices_do_and_no_gradient_is_dropped():
    stack = np.array([[[8.0, 0], [0, 0]], [[8, 12], [0, 8]]])
    assert_allclose(
        linalg.matrix_power(stack, 1 / 3), [[[2, 0], [0, 0]], [[2, 1], [0, 2]]], atol=1e-13
    )
    with pytest.raises(TypeError, match="no gradient in its exponent"):
        linalg.matrix_power(stack, sg.tensor(0.5, requires_grad=True))
