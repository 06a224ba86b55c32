import copy
import pickle

import numpy as np
import pytest
import sievegrad as sg
from numpy.testing import assert_allclose


def matrix():
    return sg.csr([0, 2, 2, 3], [0, 2, 1], [1.0, 0.0, -2.0], (3, 3))


def test_grad_takes_mixed_lists_and_goes_to_second_order():
    a, x = matrix().requires_grad_(), sg.tensor([1.0, 2.0, 3.0], requires_grad=True)
    unused = sg.tensor(0.0, requires_grad=True)
    da, dx, missing = sg.grad([((a @ x) ** 2).sum()], [a, x, unused], create_graph=True)
    assert (da.values.tolist(), dx.tolist(), missing) == ([2, 6, -16], [2, 16, 0], None)
    (dda,) = sg.grad([da], [a], [da.with_values([1.0, 0.0, 0.0])])
    assert dda.values.tolist() == [2, 6, 0]
    assert a.grad is None


def test_a_sparse_result_takes_a_dense_or_sparse_gradient():
    a = matrix().requires_grad_()
    (a * 2).T.backward(np.arange(9.0).reshape(3, 3))
    assert a.grad.values.tolist() == [0, 12, 10]
    a.grad = None
    a.to_csc().backward(sg.coo([2, 1], [1, 1], [5.0, 9.0], (3, 3)))
    assert a.grad.values.tolist() == a.values.grad.tolist() == [0, 0, 5]
    a.grad = a * 3
    assert (a.grad.values.tolist(), a.grad.requires_grad) == ([3, 0, -6], False)


def test_requires_grad_on_one_sparse_tensor_leaves_its_relatives_alone():
    a = matrix()
    b = a.with_values(a.values).requires_grad_()
    assert (a.requires_grad, b.requires_grad, b.is_leaf, b.T.is_leaf) == (False, True, True, False)


def test_gradcheck_passes_fails_and_lets_exceptions_through():
    x = sg.tensor(np.linspace(0.1, 1, 6).reshape(3, 2))
    assert sg.gradcheck(lambda a, x: sg.sddmm(a, (a @ x).tanh(), x), [matrix(), x], order=3)
    with pytest.raises(ValueError, match="finite differences give"):
        sg.gradcheck(lambda x: x * x.detach(), [x])
    with pytest.raises(ZeroDivisionError):
        sg.gradcheck(lambda x: 1 / 0, [x])


def test_no_grad_nests_and_decorates():
    x = sg.tensor(1.0, requires_grad=True)
    quiet = sg.no_grad()(lambda: x * 2)
    with sg.no_grad():
        assert not quiet().requires_grad
        assert not sg.is_grad_enabled()
    assert (quiet().requires_grad, (x * 2).requires_grad) == (False, True)


def test_in_place_operators_follow_pytorch():
    w = sg.tensor([1.0, 2.0], requires_grad=True)
    loss = (w * w).sum()
    loss += w.sum()
    loss.backward()
    with pytest.raises(ValueError, match="only under no_grad"):
        w -= 1
    with sg.no_grad():
        for parameter in [w]:
            parameter -= 0.1 * parameter.grad
    assert_allclose(w.numpy(), [0.7, 1.5])
    assert (w.is_leaf, w.requires_grad) == (True, True)


def test_in_place_changes_reach_their_target_or_are_refused():
    a, layer = matrix().requires_grad_(), sg.nn.Linear.from_weights([[1.0, 1.0, 1.0]])
    y = layer(a @ [1.0, 2.0, 3.0])
    y.backward()
    for gradient in a.grad, layer.weight.grad:
        gradient *= 0.5
    assert (a.grad.values.tolist(), layer.weight.grad.tolist()) == ([0.5, 1.5, 1], [[0.5, 0, -2]])
    with sg.no_grad():
        a *= 2
        a.values -= a.grad.values
        layer.weight -= layer.weight.grad
        with pytest.raises(ValueError, match="cut it from the graph"):
            y += 1
        with pytest.raises(ValueError, match="not views"):
            layer.weight[0].copy_([0.0, 0.0, 0.0])
    assert (a.requires_grad, a.values.tolist()) == (True, [1.5, -1.5, -5])
    assert layer.weight.tolist() == [[0.5, 1, 3]]

    stale = a.grad
    a.grad = None
    stale *= 2
    assert a.grad is None


def test_layers_share_given_leaves_and_copy_as_independent_layers():
    a = matrix().requires_grad_()
    for layer, arguments in [(sg.nn.GCNConv(3, 2), [matrix()]), (sg.nn.Linear.from_weights(a), [])]:
        for clone in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
            y = clone(*arguments, np.eye(3))
            y.sum().backward()
            assert y.tolist() == layer(*arguments, np.eye(3)).tolist()
            assert (clone.weight.grad is None, layer.weight.grad is None) == (False, True)
    layer(np.eye(3)).sum().backward()
    assert a.grad.values.tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match=r"bias of shape \[2\]"):
        sg.nn.Linear.from_weights(a, [0.0, 0.0])


@pytest.mark.parametrize("optimizer", [sg.optim.SGD, sg.optim.Adam, sg.optim.AdamW])
def test_optimizers_fit_dense_and_sparse_weights(optimizer, rng):
    x, target = rng.normal(size=(40, 3)), matrix().to_dense().numpy()
    alone = (matrix() * 0).requires_grad_()
    dense = sg.nn.Linear(3, 3, dtype="float64", rng=sg.Rng(0))
    sparse = sg.nn.Linear.from_weights(matrix() * 0)
    steps = optimizer([alone, *dense.parameters(), *sparse.parameters()], lr=0.1)
    for _ in range(400):
        steps.zero_grad()
        outputs = x @ alone.T, dense(x), sparse(x)
        sum(((y - x @ target.T) ** 2).mean() for y in outputs).backward()
        steps.step()
    assert (alone.nnz, sparse.weight.nnz) == (3, 3)
    for weight in alone.to_dense(), dense.weight, sparse.weight.to_dense():
        assert_allclose(weight.numpy(), target, atol=0.05)


def test_a_step_reaches_the_sparse_tensor_that_shares_the_values():
    values = sg.tensor([1.0, -2.0], requires_grad=True)
    a = sg.coo([0, 0], [0, 1], [0.0, 0.0], (1, 2)).with_values(values)
    steps = sg.optim.Adam([values], lr=0.1)
    (a @ [3.0, -4.0]).backward()
    steps.step()
    assert_allclose(a.values.numpy(), [0.9, -1.9])


def test_a_checkpoint_takes_any_arguments_and_repeats_its_dropout():
    def block(a, x, rate, rng):
        y = (a @ x).dropout(rate, rng.seed()).tanh()
        return y, a * y

    gradients = []
    for run in block, lambda *arguments: sg.checkpoint(block, *arguments):
        a, x = matrix().requires_grad_(), sg.tensor(np.eye(3) / 3, requires_grad=True)
        dense, sparse = run(a, x, 0.3, sg.Rng(5))
        (dense.sum() + sparse.sum()).backward()
        gradients.append(np.append(a.grad.values, x.grad))
    assert_allclose(*gradients)
    assert np.any(gradients[0])


def test_custom_rules_in_tensors_have_every_order_and_in_numpy_the_first():
    cube = sg.custom_op(lambda a: a * a * a, lambda g, y, a: 3 * g * a * a)
    softplus = sg.activation(lambda x: np.logaddexp(x, 0), lambda x: x.sigmoid())
    assert sg.gradcheck(lambda a: softplus(cube(a).to_dense()), matrix(), order=3)

    leaky = sg.activation(lambda x: x.leaky_relu(0.1), lambda x: sg.where(x > 0, 1.0, 0.1))
    assert sg.gradcheck(lambda x: leaky(x) ** 2, sg.tensor([-0.3, 2.0]), order=2)

    for sine in [
        sg.custom_op(np.sin, lambda g, y, x: g.numpy() * np.cos(x.numpy())),
        sg.custom_op(np.sin, lambda g, y, x: g * np.cos(x.detach().numpy())),
        sg.activation(np.sin, lambda x: np.cos(x.numpy())),
    ]:
        assert sg.gradcheck(sine, sg.tensor([0.3, 2.0]))
        with pytest.raises(ValueError, match="no second or forward derivative"):
            sg.hessian(lambda x, sine=sine: sine(x).sum(), sg.tensor([0.3]))
    with pytest.raises(ZeroDivisionError):
        sg.custom_op(np.sin, lambda g, y, x: 1 / 0)(sg.ones(1, requires_grad=True)).backward()
    with pytest.raises(TypeError, match="not sparse"):
        softplus(matrix())


class Model(sg.nn.Module):
    def __init__(self, seed):
        rng = sg.Rng(seed)
        self.table = sg.nn.Embedding(9, 4, rng=rng)
        self.layers = [sg.nn.GATConv(4, 2, heads=2, rng=rng), sg.nn.SAGEConv(4, 1, rng=rng)]
        self._graph = matrix().astype("float32")

    def forward(self, items):
        return self.layers[1](self._graph, self.layers[0](self._graph, self.table(items)))


def test_a_model_and_its_optimizer_resume_from_files(tmp_path):
    def step(model, optimizer):
        optimizer.zero_grad()
        loss = (model([7, 2, 7]) ** 2).sum()
        loss.backward()
        optimizer.step()
        return loss.item()

    runs = [(model, sg.optim.Adam(model.parameters(), 0.1)) for model in (Model(0), Model(1))]
    step(*runs[0])
    for saved, fresh in zip(*runs, strict=True):
        sg.save(tmp_path / "state.safetensors", saved.state_dict())
        fresh.load_state_dict(sg.load(tmp_path / "state.safetensors"))
    assert [step(*runs[0]) for _ in range(3)] == [step(*runs[1]) for _ in range(3)]
    assert list(Model(0).state_dict())[:2] == ["table.weight", "layers.0.weight"]


def test_an_embeddings_gradient_is_sparse_and_can_be_scaled_or_replaced():
    table = copy.deepcopy(sg.nn.Embedding.from_weights(np.zeros((4, 2))))
    optimizer = sg.optim.SGD(table.parameters(), lr=1.0)
    table([[3, 1], [3, 3]]).sum().backward()
    assert table.weight.grad.nnz == 4
    table.weight.grad *= 2
    optimizer.step()
    table.weight.grad = sg.coo([0], [1], [5.0], (4, 2))
    optimizer.step()
    assert table.weight.tolist() == [[0, -5], [-2, -2], [0, 0], [-6, -6]]
