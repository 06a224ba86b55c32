import os
import signal
import sys
import threading

import numpy as np
import pytest
import scipy.sparse as sp
import sievegrad as sg


@pytest.fixture
def product(rng):
    a = sg.from_scipy(sp.random_array((3000, 3000), density=0.02, rng=rng))
    x = sg.tensor(rng.normal(size=(3000, 64)))
    threads = sg.get_num_threads()
    yield lambda: a @ x
    sg.set_num_threads(threads)


def test_the_thread_count_changes_no_bit(product):
    first = product().numpy()
    for threads in 1, 3, 8:
        sg.set_num_threads(threads)
        assert sg.get_num_threads() == threads
        assert np.array_equal(product().numpy(), first)


def test_other_python_threads_run_during_a_kernel(product):
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    # Now only a call that releases the GIL lets the other thread in.
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        ran_during_a_kernel = any(product() is not None and ran for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert ran_during_a_kernel


@pytest.mark.skipif(not sys.platform.startswith("linux"), reason="counts threads in /proc")
@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize("busy", [False, True])
def test_a_forked_child_gets_threads_of_its_own(product, busy):
    sg.set_num_threads(3)
    expected = [product().numpy() for _ in range(8)][-1]
    other = threading.Thread(target=lambda: [product().size for _ in range(200 * busy)])
    other.start()
    child = os.fork()
    if child == 0:
        try:
            signal.alarm(60)
            right = np.array_equal(product().numpy(), expected)
            os._exit(0 if right and len(os.listdir("/proc/self/task")) == 3 else 1)
        finally:
            os._exit(2)
    other.join()
    assert os.waitpid(child, 0)[1] == 0
