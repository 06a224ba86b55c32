import copy
import gc
from pathlib import Path

import pytest
import sievegrad.torch as st
import torch
from matrices import LAYOUTS, normal, stored_as
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

EXACT = [{}, {"method": "bicgstab", "rtol": 1e-13}]


def dominant(*batch):
    a = torch.randn(*batch, 6, 6, dtype=torch.float64) * (torch.arange(36).view(6, 6) % 5 < 3)
    return a + 7 * torch.eye(6) * torch.rand(6).add(1)


def learned():
    """A pattern that is unsorted and has repeats, and values that make it far from singular."""
    index = torch.cat([torch.randint(5, (2, 12)), torch.arange(5).expand(2, 5)], 1)
    values = torch.cat([torch.randn(12), torch.full((5,), 9.0)]).double()
    return st.Pattern(index, (5, 5)), values.requires_grad_()


def test_an_unsymmetric_solve_has_the_right_gradients():
    a = torch.tensor([[2.0, 1], [0, 4]]).to_sparse_csr().requires_grad_()
    b = torch.tensor([4.0, 8], requires_grad=True)
    x = st.solve(a, b)
    x.sum().backward()
    assert (x.tolist(), b.grad.tolist()) == ([1, 2], [0.5, 0.125])
    assert a.grad.values().tolist() == [-0.5, -1, -0.25]
    with pytest.raises(ValueError, match="singular"):
        st.solve(torch.tensor([[1.0, 2], [2, 4]]).to_sparse(), b)


@pytest.mark.parametrize("settings", EXACT)
@pytest.mark.parametrize(
    ("batch", "shape"), [((), (6,)), ((), (3, 6, 2)), ((2,), (6,)), ((2,), (3, 1, 6, 2))]
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_dense_answer(layout, batch, shape, settings):
    dense, b = dominant(*batch), normal(*shape)
    a = stored_as(dense, layout).requires_grad_()
    x, expected = st.solve(a, b, **settings), torch.linalg.solve(dense.requires_grad_(), b)
    assert_close(x, expected)
    (ours, of_b), right = (
        torch.autograd.grad(y.square().sum(), (m, b)) for y, m in [(x, a), (expected, dense)]
    )
    assert ours.layout == a.layout
    assert_close((ours.to_dense() * (dense != 0), of_b), (right[0] * (dense != 0), right[1]))


@pytest.mark.parametrize("settings", EXACT)
def test_a_pattern_solves_to_any_order_in_both_modes(settings):
    (pattern, values), b = learned(), normal(5, 2)
    for p in (pattern, pattern.T):
        solve = lambda values, b, p=p: p.solve(values, b, **settings)  # noqa: E731
        assert_close(p.matmul(values, solve(values, b)), b)
        assert gradcheck(solve, (values, b), check_forward_ad=True)
        assert gradgradcheck(solve, (values, b), check_fwd_over_rev=True)


def test_solves_work_under_transforms_and_beside_compiled_code():
    (pattern, values), b = learned(), normal(5)

    def loss(values, b):
        return pattern.solve(values * 2, b).square().sum()

    assert_close(
        torch.func.hessian(loss)(values, b),
        torch.autograd.functional.hessian(lambda v: loss(v, b), values),
    )
    both = torch.func.vmap(loss, (0, None))(torch.stack([values, 2 * values]), b)
    assert_close(both, loss(values, b) * b.new_tensor([1, 0.25]))
    assert_close(torch.compile(loss, backend="aot_eager")(values, b), loss(values, b))
    with torch.inference_mode():
        assert_close(loss(values, b), both[0])


def test_a_solver_serves_many_steps_and_its_transpose():
    dense, b = dominant().requires_grad_(), normal(6)
    solver = st.linalg.Solver(dense.to_sparse())
    x = solver.T.solve(solver.solve(b))
    assert_close(x, torch.linalg.solve(dense @ dense.T, b))
    with pytest.raises(ValueError, match="singular"):
        st.linalg.Solver(torch.ones(2, 2).to_sparse())
    iteration = st.linalg.Solver(dense.to_sparse(), "bicgstab", maxiter=0)
    assert_close(iteration.solve(b, solver.solve(b)), solver.solve(b))


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="it reads Linux's memory count")
def test_backward_frees_the_factors_though_the_loss_is_kept():
    points = torch.arange(200 * 200).view(200, 200)
    pairs = [torch.stack([own[1:].flatten(), own[:-1].flatten()], 1) for own in (points, points.T)]
    assembly, losses, pages = st.linalg.Assembly(torch.cat(pairs) - 1, 200 * 200 - 1), [], []
    spring = torch.tensor([[1.0, -1], [-1, 1]], dtype=torch.float64, requires_grad=True)
    for _ in range(20):
        losses.append(assembly.pattern.solve(assembly.values(spring), torch.ones(39999)).sum())
        losses[-1].backward()
        gc.collect()
        pages.append(int(Path("/proc/self/statm").read_text().split()[1]))
    # Each set of factors takes over 10 MB.
    assert (pages[-1] - pages[4]) * 4096 < 50e6


@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize("lower", [False, True])
def test_triangular_solves_are_torchs(lower, unit):
    dense, b = dominant().requires_grad_(), normal(6, 2)
    x = st.linalg.solve_triangular(dense.to_sparse(), b, lower, unit)
    expected = torch.linalg.solve_triangular(dense, b, upper=not lower, unitriangular=unit)
    assert_close(x, expected)
    ours, right = (torch.autograd.grad(y.sum(), dense)[0] for y in (x, expected))
    assert_close(ours.to_dense(), right * (dense != 0))


def test_assembly_is_differentiable():
    assembly = copy.deepcopy(st.linalg.Assembly(torch.tensor([[-1, 0], [0, 1]]), 2))
    unit = torch.tensor([[1.0, -1], [-1, 1]])

    def stretch(stiffness):
        return st.solve(
            assembly.matrix(stiffness[:, None, None] * unit),
            assembly.vector(torch.tensor([0.0, 1])),
        )

    stiffness = torch.tensor([2.0, 4], dtype=torch.float64, requires_grad=True)
    assert stretch(stiffness).tolist() == pytest.approx([1, 1.25])
    assert gradcheck(stretch, stiffness)
    assert gradgradcheck(stretch, stiffness)


@pytest.mark.parametrize(
    ("ours", "twin"),
    [
        (st.linalg.inv, torch.linalg.inv),
        (st.linalg.det, torch.linalg.det),
        (lambda a: st.linalg.slogdet(a)[1], lambda a: torch.linalg.slogdet(a)[1]),
        (lambda a: st.linalg.cholesky(a @ a.mT), lambda a: torch.linalg.cholesky(a @ a.mT)),
        (st.linalg.expm, torch.linalg.matrix_exp),
        (lambda a: st.linalg.sqrtm(a @ a), lambda a: a),
        (lambda a: st.linalg.logm(a.matrix_exp()), lambda a: a),
        (lambda a: st.linalg.matrix_power(a @ a @ a, -1 / 3), torch.linalg.inv),
    ],
)
def test_dense_functions_match_their_twins_to_second_order(ours, twin):
    a = (torch.eye(2) + 0.1 * normal(2, 2, 2)).detach().requires_grad_()
    assert_close(ours(a), twin(a))
    assert gradcheck(ours, a, check_forward_ad=True)
    assert gradgradcheck(ours, a, check_fwd_over_rev=True)
    assert_close(torch.func.jacrev(ours)(a), torch.func.jacfwd(twin)(a))
