"""One engine under several threads, and across a fork."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from stack import Stack, budget, held, in_new_process, page

import snugrt


@pytest.fixture
def stack(tmp_path):
    return Stack(tmp_path, width=128)


def run_side_by_side(engine, cases):
    """Eight threads each run every case, starting from different ones."""

    def work(first):
        for x, y in 3 * (cases[first:] + cases[:first]):
            assert np.array_equal(engine.run({"x": x})["y"], y)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_eight_threads_match_serial_results(stack, device):
    engine = snugrt.compile(stack.path, device)
    run_side_by_side(engine, [stack.check(engine, 1 + 37 * i) for i in range(8)])


def test_fresh_buffers_and_alternating_shapes_give_right_results(stack, device):
    engine = snugrt.compile(stack.path, device)
    cases = [stack.check(engine, rows) for rows in 4 * (3, 200, 3, 17)]
    inputs = [snugrt.tensor(x, device) for x, _ in cases]
    outputs = [engine.run({"x": x})["y"] for x in inputs]
    for output, (_, y) in zip(outputs, cases, strict=True):
        assert np.array_equal(output.numpy(), y)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_another_threads_capture_and_a_run_do_not_disturb_each_other(stack, device):
    import torch

    engine = snugrt.compile(stack.path, device)
    stack.check(engine)
    counter, graph = torch.zeros(1, device=device) + 0, torch.cuda.CUDAGraph()
    with ThreadPoolExecutor(1) as pool, torch.cuda.graph(graph, capture_error_mode="thread_local"):
        counter += 1
        list(pool.map(stack.check, 3 * [engine]))  # The first of them makes a graph of its own.
    graph.replay()
    assert counter.item() == 1


def test_no_more_threads_run_than_the_cpu_set_allows(stack):
    script = """
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
before = status("Threads")
snugrt.compile(sys.argv[1], "cpu").run({"x": np.ones((5000, 128), np.float32)})
report(started=status("Threads") - before)
"""
    assert in_new_process(script, stack.path) == {"started": 0}


def test_threads_wait_for_scratch_and_never_pass_the_budget(write_model, stack, device):
    # The output is tiny, so that results still in callers' hands take next to nothing.
    path = write_model(
        """sums (float[rows, 16] x) => (float[rows, 1] y) {
            a = MatMul(x, up)  b = Relu(a)  y = MatMul(b, down)
        }""",
        up=stack.random.standard_normal((16, 4096), np.float32),
        down=stack.random.standard_normal((4096, 1), np.float32),
    )
    engine = snugrt.compile(path, device)
    inputs = [stack.random.standard_normal((600 + 10 * i, 16), np.float32) for i in range(8)]
    cases = [(x, engine.run({"x": x})["y"].copy()) for x in inputs]
    one_run = engine.plan({"x": inputs[-1].shape}).scratch_bytes
    with budget(one_run + 3 * page(device), device):
        run_side_by_side(engine, cases)


def test_a_run_sees_the_weights_before_a_refit_or_after_it(stack, device, tmp_path):
    other = Stack(tmp_path, seed=1, width=128)
    engine = snugrt.compile(stack.path, device)
    x, old = stack.check(engine)
    new = snugrt.compile(other.path, device).run({"x": x})["y"]
    done = threading.Event()

    def work():
        while not done.is_set():
            y = engine.run({"x": x})["y"]
            assert np.array_equal(y, old) or np.array_equal(y, new)

    with ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(work) for _ in range(4)]
        try:
            for weights in 5 * [other.weights, stack.weights]:
                engine.refit(weights)
                snugrt.trim(device)
        finally:
            done.set()
        for worker in workers:
            worker.result()


def test_threads_compile_and_drop_equal_models_at_once(stack, device):
    before = held(device)
    x, y = stack.check(snugrt.compile(stack.path, device))
    y = y.copy()

    def work(_):
        assert np.array_equal(snugrt.compile(stack.path, device).run({"x": x})["y"], y)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(32)))
    assert held(device) == before


@pytest.mark.no_compute_sanitizer("a child that is forked without exec hangs under it")
def test_a_forked_child_fails_clearly_and_the_parent_goes_on(stack, device):
    measured = in_new_process(
        """
path, device = sys.argv[1:]
def in_child(action):
    if (child := os.fork()) == 0:
        try:
            action()
        except snugrt.Error as error:
            sys.exit(3 if "fork" in str(error) else 4)
        sys.exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

x = {"x": np.ones((500, 128), np.float32)}
early = in_child(lambda: snugrt.compile(path, device).run(x))
engine = snugrt.compile(path, device)
y = engine.run(x)["y"]
late = [in_child(lambda: engine.run(x)), in_child(lambda: snugrt.compile(path, device))]
report(early=early, late=late, same=np.array_equal(engine.run(x)["y"], y))
""",
        stack.path,
        device,
    )
    assert measured == {"early": 0, "late": [3, 3], "same": True}
