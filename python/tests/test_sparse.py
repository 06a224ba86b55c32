"""Sparse tensors against SciPy."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import sievegrad as sg
from numpy.testing import assert_allclose, assert_array_equal

formats = pytest.mark.parametrize("layout", ["coo", "csr", "csc"])


def random(rng, layout, dtype="float64"):
    matrix = sp.csr_array(rng.integers(-9, 9, (37, 23)) * (rng.random((37, 23)) < 0.2))
    matrix.data[0] = 0
    return matrix.astype(dtype).asformat(layout)


@formats
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "bool"])
def test_scipy_round_trip_keeps_format_dtype_order_and_stored_zeros(layout, dtype, rng):
    matrix = random(rng, layout, dtype)
    a = sg.from_scipy(matrix)
    assert (a.format, a.dtype, a.shape, a.nnz) == (layout, dtype, matrix.shape, matrix.nnz)
    assert_array_equal(a.values.numpy(), matrix.data)
    for back in a.to_scipy(), pickle.loads(pickle.dumps(a)).to_scipy():
        assert (back.format, back.nnz) == (layout, matrix.nnz)
        assert_array_equal(back.toarray(), matrix.toarray(), strict=True)


@formats
@pytest.mark.parametrize("width", [1, 7, 24, 100])
def test_products_and_their_gradients(layout, width, rng):
    matrix = random(rng, layout)
    x, g = rng.normal(size=(23, width)), rng.normal(size=(37, width))
    a, tx = sg.from_scipy(matrix).requires_grad_(), sg.tensor(x, requires_grad=True)
    y = a @ tx
    y.backward(g)
    sampled = (g @ x.T)[matrix.tocoo().coords]
    assert_allclose(y.numpy(), matrix @ x, atol=1e-12)
    assert_allclose(tx.grad.numpy(), matrix.T @ g, atol=1e-12)
    assert a.grad.format == layout
    assert_allclose(a.grad.values.numpy(), sampled, atol=1e-12)
    assert_allclose(sg.sddmm(a, g, x).values.numpy(), sampled, atol=1e-12)
    assert_allclose((g.T @ a).numpy(), g.T @ matrix, atol=1e-12)
    assert_allclose((a.T @ g[:, 0]).numpy(), matrix.T @ g[:, 0], atol=1e-12)


@formats
def test_entrywise_ops_give_the_dense_answer(layout, rng):
    matrix = random(rng, layout)
    a, dense, scale = sg.from_scipy(matrix), matrix.toarray(), rng.normal(size=(37, 1))
    for got, want in [
        (2 * a, 2 * dense),
        (-abs(a), -abs(dense)),
        (a * scale, dense * scale),
        (scale * a, dense * scale),
        (sg.tensor(dense) * a, dense * dense),
        (a.map_values(lambda v: v**2), dense**2),
    ]:
        assert (got.format, got.nnz) == (layout, a.nnz)
        assert_allclose(got.to_dense().numpy(), want)
    assert_allclose(a.sum(0).numpy(), dense.sum(0))


def test_blocks_and_other_ranks_go_to_scipy_and_back(rng):
    blocks = sp.random_array((6, 8), density=0.2, rng=rng).tobsr((2, 4))
    cube = sp.random_array((3, 4, 5), density=0.2, rng=rng)
    for matrix in blocks, cube, sp.coo_array([0.0, 2.0, 0.0]):
        back = sg.from_scipy(matrix).to_scipy()
        assert (back.format, back.nnz) == (matrix.format, matrix.nnz)
        assert_array_equal(back.toarray(), matrix.toarray(), strict=True)
    assert sg.from_scipy(blocks).blocksize == (2, 4)
    assert_array_equal(sg.from_scipy(blocks).blocks(), blocks.sorted_indices().data)


@pytest.mark.parametrize("layout", ["bsr3x2", "2:4"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_forms_that_scipy_lacks_pickle_exactly_and_reach_scipy_as_csr(layout, dtype):
    a = sg.eye(4, 7, 1, dtype, layout).requires_grad_()
    clone, matrix = pickle.loads(pickle.dumps(a)), a.to_scipy()
    assert (repr(clone), clone.dtype) == (repr(a), dtype)
    assert (matrix.format, matrix.dtype, matrix.nnz) == ("csr", "float32", a.nnz)
    assert_array_equal(matrix.toarray(), np.eye(4, 7, 1))


def test_constructors_take_scipys_arguments():
    for arguments in [
        ([1.0, 2.0], 1),
        ([[1.0, 2.0], [3.0]], [0, -1]),
        ([1.0, -2.0], [0, 1], (2, 3)),
    ]:
        assert_array_equal(sg.diags(*arguments).to_dense(), sp.diags(*arguments).toarray())
    made = sg.random(20, 30, 0.1, seed=1), sg.random((20, 30), density=0.1, seed=1)
    assert (made[0].nnz, (made[0] != made[1]).sum().item()) == (60, 0)
    builder = sg.Builder((2, 2), "int64")
    builder.add((1, 0), 2**60)
    builder.add((1, 0), 1)
    assert (builder.build().get(1, 0), builder.build().get(0, 0)) == (2**60 + 1, 0)


def test_in_place_sums_may_grow_a_pattern_unless_it_is_being_trained():
    total = alias = sg.eye(2)
    total += sg.eye(2, k=1)
    assert alias.to_dense().tolist() == [[1, 1], [0, 1]]
    total.requires_grad_().sum().backward()
    with sg.no_grad():
        total -= 0.5 * total.grad
        with pytest.raises(ValueError, match="cannot change its pattern"):
            total += sg.eye(2, k=-1)
    assert (total.values.tolist(), total.requires_grad) == ([0.5] * 3, True)


def test_unsorted_scipy_input_is_sorted_and_summed_without_being_touched():
    matrix = sp.csr_array(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3]), shape=(1, 3))
    a = sg.from_scipy(matrix)
    assert matrix.indices.tolist() == [2, 0, 2]
    matrix.data[:], matrix.indices[:] = 0, 1
    assert (a.pattern.compressed()[1].tolist(), a.values.tolist()) == ([0, 2], [2, 5])


def test_indices_may_be_lists_views_or_tensors_of_any_integer_type():
    edges = np.array([[1, 0], [0, 2]], np.uint16)
    for rows, cols in [edges, edges.T.copy().T[:, ::1], ([1, 0], sg.tensor([0, 2]))]:
        assert sg.coo(rows, cols, [5, 7], (2, 3)).to_dense().tolist() == [[0, 0, 7], [5, 0, 0]]
    assert sg.coo([], [], [], (3, 5)).to_csr().to_scipy().indptr.tolist() == [0, 0, 0, 0]


def test_from_dense_compares_in_the_arrays_precision():
    x = np.array([[0.1, -0.2, 0.0]], np.float32)
    assert sg.from_dense(x).nnz == 2
    assert_array_equal(sg.from_dense(x, threshold=0.1).values.numpy(), x[0, 1:2])


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda a: sg.csr([0, 2], [0, 2], [1, 1], (1, 2)), ValueError, r"index 2 .* \[1, 2\]"),
        (lambda a: sg.coo([-1], [0], [1], (1, 2)), IndexError, "row index -1"),
        (lambda a: sg.coo([0.5], [0], [1], (1, 2)), TypeError, "must be integers"),
        (lambda a: sg.coo([0], [0], [1], (-1, 2)), ValueError, "negative size"),
        (lambda a: sg.coo([0], [0], [1], (2,)), ValueError, "2 lists of indices do not fit"),
        (lambda a: sg.coo([[0]], [[0]], [1], (2, 2)), ValueError, "one-dimensional"),
        (lambda a: sg.from_scipy(np.eye(2)), TypeError, "not a SciPy sparse matrix"),
        (lambda a: sg.from_scipy(sp.eye_array(2, dtype=complex)), TypeError, "complex"),
        (lambda a: sg.tensor(a.to_scipy()), TypeError, "from_scipy"),
        (lambda a: a @ np.ones(3), ValueError, "inner dimensions differ"),
        (lambda a: a.with_values([1, 2]), ValueError, "values of shape"),
        (lambda a: a == 0, TypeError, "comparison of a sparse tensor is not sparse"),
        (lambda a: a + 1, TypeError, "map_values.*to_dense"),
        (lambda a: a + sg.eye(3), ValueError, "do not broadcast"),
        (lambda a: a[2, 0], IndexError, "index 2 is out of range for axis 0"),
        (lambda a: a.get(0), IndexError, "1 indices do not fit"),
        (lambda a: a.to_nm(2, 5), ValueError, "no N:M pattern"),
        (lambda a: a.to_bsr((0, 1)), ValueError, "a block cannot have shape"),
        (lambda a: a.matmul(a, "max"), TypeError, "reduce is for sparse @ dense"),
        (lambda a: a.matmul([1, 2], "median"), ValueError, "unknown reduction"),
        (lambda a: a.matmul(a.T, memory_limit=1), MemoryError, "over the limit"),
        (lambda a: a.norm(2), ValueError, "order 2 over 2 axes"),
        (lambda a: sg.concat([]), ValueError, "nothing to join"),
        (lambda a: sg.random((2, 2), 1.5), ValueError, "density 1.5"),
        (lambda a: sg.Builder((2, 2), "int32").add((0, 0), 2**40), ValueError, "too large"),
        (lambda a: np.asarray(a), TypeError, "to_dense"),
        (lambda a: a.exp(), TypeError, "map_values.*to_dense"),
        (lambda a: sg.coo([], [], [], (10**7, 10**7)).to_dense(), MemoryError, "out of memory"),
    ],
)
def test_bad_input_is_named(call, error, cause):
    with pytest.raises(error, match=cause):
        call(sg.coo([0], [1], [1.0], (2, 2)))


def test_a_sparse_mask_picks_elements_and_two_vectors_give_a_number():
    dense = np.array([[0.0, -1.0, 2.0], [3.0, 0.0, 4.0]])
    a = sg.from_dense(dense).to_csc()
    assert a[a > 0].tolist() == sg.tensor(dense)[a > 0].tolist() == [2, 3, 4]
    assert (a[0] @ a[1]).shape == ()
    assert (a[0] @ a[1]).item() == 8


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize("format", ["coo", "csr", "csc"])
@pytest.mark.parametrize(("size", "density"), [(20000, 5e-5), (5000, 2e-3), (300, 0.4)])
def test_plans_stay_within_three_times_the_matrix_and_can_be_cleared(size, density, format, dtype):
    a = sg.random((size, size), density, format=format, dtype=dtype, seed=0).requires_grad_()
    operands = [sg.ones((size, width), dtype) for width in (1, 8, 256)]
    # CSC is multiplied through a copy by rows, which is no plan.
    a @ operands[1]
    view = a.plan_nbytes if format == "csc" else 0
    for _ in range(6):
        results = [(a @ x, sg.sddmm(a, x, x).values) for x in operands]
    assert a.nbytes / 4 < a.plan_nbytes - view <= 3 * a.nbytes
    a.clear_plans()
    assert a.plan_nbytes == 0
    assert np.array_equal((a @ operands[1]).detach(), results[1][0].detach())
    results[0][0].sum().backward()
    assert a.grad.values.tolist() == [1] * a.nnz
