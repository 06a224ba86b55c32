"""Dense tensors against NumPy, which shares no formula with any back end."""

import copy
import operator
import pickle

import numpy as np
import pytest
import scipy.special
import sievegrad as sg
from numpy.testing import assert_allclose, assert_array_equal

UNARY = {
    "exp": np.exp,
    "tanh": np.tanh,
    "abs": np.abs,
    "sigmoid": scipy.special.expit,
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.01 * x),
    "log": np.log,
    "sqrt": np.sqrt,
    "sin": np.sin,
    "cos": np.cos,
    "expm1": np.expm1,
    "log1p": np.log1p,
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
}
OPERATORS = ["add", "sub", "mul", "truediv", "eq", "ne", "lt", "le", "gt", "ge"]
PRECISIONS = [("float32", 1e-5), ("float64", 1e-13)]


@pytest.mark.parametrize("name", UNARY)
@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_functions(name, dtype, tolerance, rng):
    x = np.append(rng.normal(0, 9, 1000), [0, np.inf, -np.inf, np.nan]).astype(dtype)
    with np.errstate(all="ignore"):
        assert_allclose(
            getattr(sg.tensor(x), name)().numpy(), UNARY[name](x), tolerance, strict=True
        )


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_broadcast_with_tensors_arrays_and_numbers_on_either_side(name, rng):
    op = getattr(operator, name)
    a, b = rng.integers(1, 4, (2, 1, 5)).astype(float), rng.integers(1, 4, (3, 1)).astype(float)
    x, y = sg.tensor(a), sg.tensor(b)
    for got, want in [
        (op(x, y), op(a, b)),
        (op(x, b), op(a, b)),
        (op(a, y), op(a, b)),
        (op(x, 2), op(a, 2)),
        (op(2.0, y), op(2.0, b)),
        (op(np.float32(2), y), op(2.0, b)),
    ]:
        assert_array_equal(got.numpy(), want, strict=True)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 7, -1, -2, 0.5, 1.7])
def test_powers(exponent, rng):
    x = rng.uniform(0.1, 3, 50)
    assert_allclose((sg.tensor(x) ** exponent).numpy(), x**exponent, 1e-14)


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "prod"])
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), ()])
@pytest.mark.parametrize("keepdims", [False, True])
def test_reductions(name, axis, keepdims, rng):
    x = rng.normal(size=(5, 70, 3))
    got = getattr(sg.tensor(x), name)(axis, keepdims=keepdims).numpy()
    assert_allclose(got, getattr(x, name)(axis, keepdims=keepdims), 1e-11, strict=True)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_argmax_and_softmax(axis, rng):
    x = rng.integers(0, 4, (6, 9, 5)).astype(float)
    t = sg.tensor(x)
    assert_array_equal(t.argmax(axis).numpy(), x.argmax(axis))
    assert t.argmin().item() == x.argmin()
    assert_allclose(t.softmax(axis).numpy(), scipy.special.softmax(x, axis))
    assert_allclose(t.log_softmax(axis).numpy(), scipy.special.log_softmax(x, axis))


@pytest.mark.parametrize(
    ("left", "right"), [((4,), (4,)), ((4,), (4, 3)), ((2, 5, 4), (4,)), ((90, 70), (70, 50))]
)
def test_matmul(left, right, rng):
    a, b = rng.normal(size=left), rng.normal(size=right)
    for got in sg.tensor(a) @ sg.tensor(b), a @ sg.tensor(b), sg.tensor(a) @ b:
        assert_allclose(got.numpy(), a @ b, atol=1e-12, strict=True)


def test_dense_functions_of_several_tensors(rng):
    a, b = rng.normal(size=(3, 4)), rng.uniform(0.5, 2, (3, 4))
    x, y = sg.tensor(a), sg.tensor(b)
    for got, want in [
        (
            sg.where(((x > 0) & (y > 1)) | ~(x > -1), x, 2),
            np.where(((a > 0) & (b > 1)) | (a <= -1), a, 2),
        ),
        (sg.concat([x, b], 1), np.concatenate([a, b], 1)),
        (sg.stack([x, y, x], -1), np.stack([a, b, a], -1)),
        (sg.add_n([x, y, b[0]]), a + b + b[0]),
        (y**x + 2**x, b**a + 2**a),
        (x.maximum(y) - x.minimum(0), np.maximum(a, b) - np.minimum(a, 0)),
        (x.diag(1).diag(-1), np.diag(np.diag(a, 1), -1)),
        (x.trace(), np.trace(a)),
        (x.expand_dims(1).transpose(2, 0, 1).squeeze().flatten(), a.T.ravel()),
        (sg.zeros((2, 1)) + sg.ones(3) + sg.full((), 2), np.full((2, 3), 3.0)),
    ]:
        assert_allclose(got.numpy(), want, strict=True)


def test_bfloat16_rounds_to_eight_bits_and_reaches_numpy_as_float32():
    x = sg.tensor([257.0, 259.0], dtype=sg.bfloat16)
    for same in x, sg.tensor(x), x.astype(x.dtype), copy.deepcopy(x):
        assert (same.dtype, same.nbytes) == ("bfloat16", 4)
        assert_array_equal(same.numpy(), np.array([256, 260], "float32"), strict=True)


def test_masks_scatter_and_shapes():
    x = np.arange(12.0).reshape(4, 3)
    t = sg.tensor(x)
    assert_array_equal(t[t.sum(1) > 15].numpy(), x[2:])
    assert_array_equal(t.scatter_add([2, 0, 2, 0], 3).numpy(), [x[1] + x[3], [0] * 3, x[0] + x[2]])
    assert_array_equal(t.reshape(2, -1, 2).T.numpy(), x.reshape(2, -1, 2).T)
    assert [row.tolist() for row in t] == x.tolist()


@pytest.mark.parametrize(
    "view",
    [lambda x: x, lambda x: x.T, lambda x: x[::-1, ::2], lambda x: np.broadcast_to(x[0], (2, 6))],
)
def test_a_tensor_is_a_copy_of_any_view(view):
    source = np.arange(24.0).reshape(4, 6)
    expected = view(source).copy()
    t = sg.tensor(view(source))
    source[:] = -1
    t.numpy()[:] = -2
    assert_array_equal(np.asarray(t), expected)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        *((name, name) for name in ["bool", "int32", "int64", "float16", "float32", "float64"]),
        (">f4", "float32"),
        (">i4", "int32"),
        ("uint8", "int32"),
        ("uint32", "int64"),
        ("uint64", "int64"),
    ],
)
def test_the_dtype_follows_the_array(given, kept):
    t = sg.tensor(np.array([1, 0], given))
    assert t.dtype == kept
    assert t.tolist() == [1, 0]


def test_tensors_pickle_and_copy_as_independent_leaves():
    x = sg.tensor([1.0, 2.0], requires_grad=True, dtype="float32")
    for clone in pickle.loads(pickle.dumps(x)), copy.deepcopy(x):
        clone.sum().backward()
        assert (clone.dtype, clone.tolist(), clone.grad.tolist()) == ("float32", [1, 2], [1, 1])
    assert x.grad is None


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda x: x + np.ones(4), ValueError, r"\[2, 3\] and \[4\] do not broadcast"),
        (lambda x: x @ x, ValueError, "inner dimensions differ"),
        (lambda x: x[2], IndexError, "index 2 is out of range"),
        (lambda x: x[10**30], IndexError, "out of range"),
        (lambda x: x[0, 1, 2], IndexError, "too many"),
        (lambda x: x[::0], ValueError, "step cannot be 0"),
        (lambda x: x & x, TypeError, "take bools"),
        (lambda x: x[[0.5]], TypeError, "must be integers"),
        (lambda x: x.sum(5), IndexError, "axis 5"),
        (lambda x: x + "one", TypeError, "cannot make a tensor of str"),
        (lambda x: x * 10**30, ValueError, "too large"),
        (lambda x: x.item(), ValueError, "not one element"),
        (lambda x: x.astype("complex64"), TypeError, "complex64 is not supported"),
        (lambda x: x.to("abacus"), ValueError, "unknown device"),
        (lambda x: x.dropout(0.5, -1), ValueError, "-1 is negative"),
        (lambda x: x.broadcast_to((10**12, 2, 3)), MemoryError, "out of memory"),
        (lambda x: sg.tensor([1j]), TypeError, "complex128"),
        (lambda x: sg.tensor(np.array([2**63], "uint64")), ValueError, "does not fit in int64"),
        (lambda x: sg.tensor([2**40], dtype="int32"), ValueError, "does not fit in int32"),
        (lambda x: sg.tensor([1], requires_grad=True), TypeError, "only float"),
        (lambda x: sg.tensor([[x.requires_grad_()]]), TypeError, "lose this tensor's gradient"),
        (lambda x: np.exp(x.requires_grad_()), TypeError, "lose this tensor's gradient"),
        (lambda x: sg.set_num_threads(0), ValueError, "0 is not from 1"),
    ],
)
def test_bad_input_is_named(call, error, cause):
    with pytest.raises(error, match=cause):
        call(sg.tensor(np.ones((2, 3))))
