"""The Python API on the GPU that SIEVEGRAD_TEST_DEVICE names. scripts/test-gpu sets it."""

import multiprocessing
import os
import pickle

import numpy as np
import pytest
import sievegrad as sg

GPU = os.environ.get("SIEVEGRAD_TEST_DEVICE", "")
needs_gpu = pytest.mark.skipif(not GPU, reason="SIEVEGRAD_TEST_DEVICE names no GPU")


def graph():
    return sg.random((9, 9), 0.4, seed=1, dtype="float32")


def features():
    return sg.Rng(0).normal((9, 3))


@pytest.mark.parametrize("device", ["cpu", pytest.param(GPU, marks=needs_gpu)])
def test_a_queue_is_bounded_and_a_refused_product_changes_nothing(device):
    a, x, queue = graph().to(device), features().to(device), sg.ProductQueue(2)
    assert queue.push(a, x) == 0
    with pytest.raises(ValueError, match="inner dimensions differ"):
        queue.push(a, x.T)
    assert (len(queue), queue.fullness, queue.is_full) == (1, 0.5, False)
    queue.push(a[:4], x)
    with pytest.raises(ValueError, match="run it first"):
        queue.push(a, x)
    whole, top = queue.run()
    np.testing.assert_allclose(whole.numpy()[:4], top.numpy(), atol=1e-6)
    np.testing.assert_allclose(whole.numpy(), (graph() @ features()).numpy(), atol=1e-6)
    assert len(queue) == 0


def test_the_cpu_is_listed_and_checks_a_budget():
    assert sg.devices()["cpu"].memory is None
    a = graph()
    assert (a.nbytes_on("cpu"), a.device_nbytes) == (a.nbytes, 0)
    with pytest.raises(MemoryError, match=f"{a.nbytes} bytes requested, 10 available"):
        a.check_fits("cpu", 10)


@needs_gpu
def test_memory_is_reported_and_limited():
    assert sg.devices()[GPU].memory == sg.device_memory(GPU)["total"]
    a = graph()
    assert a.to(GPU).device_nbytes == a.nbytes_on(GPU) >= a.nbytes
    sg.set_memory_limit(GPU, sg.device_memory(GPU)["used"] + 1000)
    try:
        with pytest.raises(MemoryError, match="40000 bytes requested"):
            sg.zeros((100, 100), "float32", device=GPU)
    finally:
        sg.set_memory_limit(GPU, None)
    assert sg.ones((100, 100), "float32", device=GPU).sum().item() == 10_000


@needs_gpu
def test_constructors_build_on_the_device():
    rows, cols = (sg.tensor(places, device=GPU) for places in ([1, 0, 1], [0, 2, 0]))
    made = [
        sg.coo(rows, cols, np.float32([1, 2, 3]), (2, 3)),
        sg.eye(2, 3, dtype="float32", device=GPU),
        sg.random((2, 3), 0.5, dtype="float32", device=GPU),
    ]
    assert [(a.device, a.nnz) for a in made] == [(GPU, 2), (GPU, 2), (GPU, 3)]
    assert made[0].to_scipy().toarray().tolist() == [[0, 0, 2], [4, 0, 0]]
    with pytest.raises(IndexError, match="column index 2 is out of range"):
        sg.coo(rows, cols, np.float32([1, 2, 3]), (2, 2))


@needs_gpu
@pytest.mark.parametrize("ending", ["mtx", "npz", "safetensors", "csv"])
def test_a_matrix_made_on_the_device_prints_pickles_and_saves(tmp_path, ending):
    a = graph().to(GPU)
    square, expected = a @ a, (graph() @ graph()).to_dense().numpy()
    assert GPU in repr(square)
    sg.save(tmp_path / f"a.{ending}", square)
    for copy in sg.load(tmp_path / f"a.{ending}"), pickle.loads(pickle.dumps(square)):
        np.testing.assert_allclose(copy.to_dense().numpy(), expected, atol=1e-6)


@needs_gpu
def test_derivatives_of_any_order_match_the_cpus():
    def derivatives(device):
        a, x = graph().to(device), features().to(device)

        def loss(a):
            return ((a @ a + a.T).softmax(1) @ x).tanh().sum()

        return [sg.hvp(loss, a, a)[1].values, sg.jvp(loss, a, a)[1], sg.hessian(loss, a)]

    assert sg.gradcheck(
        lambda a: (a @ a).tanh(), graph()[:3, :3].astype("float64").to(GPU), order=2
    )
    for ours, theirs in zip(derivatives(GPU), derivatives("cpu"), strict=True):
        assert ours.device == GPU
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-5)


@needs_gpu
def test_a_model_moves_in_the_middle_of_training_and_carries_on():
    class Model(sg.nn.Module):
        def __init__(self, rng):
            self.table = sg.nn.Embedding(9, 4, rng=rng)
            self.graph = [sg.nn.GATConv(4, 2, 2, rng=rng), sg.nn.SAGEConv(4, 9, "max", rng=rng)]
            self.out = sg.nn.Linear.from_weights(graph().to_bsr((2, 2)))

        def forward(self, a):
            return self.out(self.graph[1](a, self.graph[0](a, self.table(np.arange(9)))))

    def losses(devices):
        model = Model(sg.Rng(0))
        optimizer = sg.optim.Adam(model.parameters(), lr=0.05)
        for device in devices:
            optimizer.zero_grad()
            loss = sg.cross_entropy(model.to(device)(graph().to(device)), np.arange(9))
            loss.backward()
            optimizer.step()
            yield loss.item()

    np.testing.assert_allclose(
        [*losses(["cpu", GPU, GPU, "cpu"])], [*losses(["cpu"] * 4)], rtol=1e-4
    )


@needs_gpu
def test_arrays_and_lists_go_to_the_device_of_the_tensor_that_they_meet():
    a, x = sg.eye(2, device=GPU), sg.tensor([0.5, 2.0], device=GPU, requires_grad=True)
    sine = sg.custom_op(np.sin, lambda g, y, x: g.numpy() * np.cos(x.numpy()))
    results = [a @ [1.0, 2.0], np.ones(2) + x, x > np.float32(1), a.map_values(np.tanh), sine(x)]
    assert {result.device for result in results} == {GPU}
    (sine(x) + sg.activation(np.sin, np.cos)(x)).backward([1.0, 1.0])
    np.testing.assert_allclose(x.grad.numpy(), 2 * np.cos([0.5, 2.0]))
    with pytest.raises(ValueError, match="move one of them"):
        x + sg.ones(2)


@needs_gpu
def test_a_forked_child_gets_an_error_and_keeps_the_cpu():
    x = sg.ones(2, "float32", device=GPU)

    def work():
        for use in x.numpy, x.exp, lambda: sg.synchronize(GPU), lambda: graph().to(GPU):
            with pytest.raises(ValueError, match="spawn"):
                use()
        sg.release_recycled_memory()
        assert graph().sum().item() > 0

    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
