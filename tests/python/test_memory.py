"""The memory promise: predicted, bounded, shared and given back."""

import os
import re
import subprocess

import numpy as np
import pytest
from stack import MIB, Stack, budget, held, in_new_process, page, start

import snugrt

needs_engines_freed = pytest.mark.no_compute_sanitizer(
    "engines that Python drops stay alive under it"
)


@pytest.fixture
def stack(tmp_path):
    return Stack(tmp_path, width=256)


@pytest.fixture
def heavy(tmp_path):
    """48 MiB of weights."""
    return Stack(tmp_path, layers=48, width=512)


def test_many_shapes_need_what_the_largest_does_and_trim_returns_to_the_weights(stack, device):
    engine = snugrt.compile(stack.path, device)
    weights = held(device)
    lengths = stack.random.integers(1, 64, 1000)
    lengths[::250] = 1000, 4000, 2000, 3000
    x = stack.x(4000)
    for rows in lengths:
        engine.run({"x": x[:rows]})
    plan = engine.plan({"x": x.shape})
    extra = snugrt.memory(device).used_bytes - weights
    assert plan.scratch_bytes <= extra <= plan.peak_bytes - plan.weights_bytes + 3 * page(device)
    assert held(device) == weights


@pytest.mark.parametrize("rows", [1, 700, 20000])
def test_the_plan_predicts_the_peak(rows, stack, device):
    before = held(device)
    snugrt.reset_peak(device)
    engine = snugrt.compile(stack.path, device)
    plan = engine.plan({"x": (rows, stack.width)})
    stack.check(engine, rows)
    inputs_in_place = plan.input_bytes if device == "cpu" else 0
    measured = snugrt.memory(device).peak_bytes - before + inputs_in_place
    assert abs(measured - plan.peak_bytes) <= 4 * page(device)


@pytest.mark.whole_gpu
@pytest.mark.unsanitized("it measures the process's memory")
def test_the_ledger_agrees_with_the_system(write_model, device):
    path = write_model(
        """lookup (int64[n] ids) => (float[n, 512] y) {
            rows = Gather(table, ids)  y = MatMul(rows, mix)
        }""",
        table=np.ones((24576, 512), np.float32),
        mix=np.ones((512, 512), np.float32),
    )
    measured = in_new_process(
        """
path, device = sys.argv[1:]
ids = np.arange(20000)
def use():
    engine = snugrt.compile(path, device)
    engine.run({"ids": ids})
    return engine
use()  # The process's fixed overhead.
start = snugrt.memory(device).process_bytes
engine = use()
busy = snugrt.memory(device)
engine.sleep()
report(ledger=busy.used_bytes, system=busy.process_bytes - start,
       asleep=snugrt.memory(device).process_bytes - start)
""",
        path,
        device,
    )
    assert measured["ledger"] > 80 * MIB
    assert abs(measured["system"] - measured["ledger"]) < 8 * MIB
    assert measured["asleep"] < 8 * MIB


@pytest.mark.whole_gpu
@pytest.mark.unsanitized("it measures the process's memory")
def test_cycles_of_load_run_and_unload_leave_nothing(stack, device, tmp_path):
    snugrt.compile(stack.path, device).save(tmp_path / "stack.snug")
    measured = in_new_process(
        """
path, device = sys.argv[1:]
def cycles(count):
    for _ in range(count):
        engine = snugrt.load(path, device)
        for _ in range(3):
            engine.run({"x": np.ones((3, 256), np.float32)})
        del engine
    memory = snugrt.memory(device)
    return dict(ledger=memory.used_bytes, system=memory.process_bytes, rss=status("VmRSS"),
                threads=status("Threads"), files=len(os.listdir("/proc/self/fd")))
report(first=cycles(10), last=cycles(200))
""",
        tmp_path / "stack.snug",
        device,
    )
    first, last = measured["first"], measured["last"]
    assert last["ledger"] == 0
    assert (last["threads"], last["files"]) == (first["threads"], first["files"])
    assert last["rss"] - first["rss"] < 2 * MIB
    assert last["system"] - first["system"] < 2 * MIB


@pytest.mark.unsanitized("it measures the process's memory")
def test_building_needs_about_one_tensor_and_leaves_nothing(heavy, device, tmp_path):
    script = """
small, path, device = sys.argv[1:]
snugrt.compile(small, device, cache=False)  # The libraries' fixed overhead.
start = status("VmRSS")
earlier_peak = status("VmHWM")
engine = snugrt.compile(path, device, cache=False)
weights = snugrt.memory("cpu").used_bytes
report(peak=status("VmHWM") - max(earlier_peak, start + weights),
       left=status("VmRSS") - start - weights)
"""
    small = Stack(tmp_path, seed=1, layers=2, width=512)
    measured = in_new_process(script, small.path, heavy.path, device)
    assert measured["peak"] < 24 * MIB
    assert measured["left"] < 8 * MIB


@needs_engines_freed
def test_equal_weights_are_held_once(heavy, device):
    before = held(device)
    first = snugrt.compile(heavy.path, device, name="first")
    one = held(device)
    with budget(8 * page(device), device):
        second = snugrt.compile(heavy.path.read_bytes(), device, name="second")
    assert held(device) == one >= before + 48 * MIB

    first.sleep()
    heavy.check(second)
    assert held(device) == one
    assert snugrt.memory(device).rows[0].owner == "second"
    del second
    assert held(device) == before
    first.wake()
    heavy.check(first)


def test_engines_in_a_row_need_the_scratch_of_the_largest(write_model, executable, device):
    paths = []
    for part, hidden in enumerate(256 * np.array([1, 4, 7, 2, 5, 8, 3, 6])):
        graph = f"""part{part} (float[rows, 16] x) => (float[rows, 16] y) {{
            wide = MatMul(x, up)  active = Relu(wide)  y = MatMul(active, down)
        }}"""
        up = np.ones((16, hidden), np.float32)
        paths.append(write_model(graph, up=up, down=up.T))
    engines = [snugrt.compile(path, device) for path in paths]
    held(device)
    x = np.zeros((2000, 16), np.float32)
    for engine in engines:
        x = engine.run({"x": x})["y"]
    scratch = sum(row.bytes for row in snugrt.memory(device).rows if row.purpose == "scratch")
    largest = max(engine.plan({"x": x.shape}).scratch_bytes for engine in engines)
    assert 2000 * 2048 * 4 <= largest <= scratch < largest + page(device)

    from_cpp = subprocess.check_output([executable("example_chain"), device, "2000", *paths])
    assert re.findall(rb"(\d+)\tscratch", from_cpp) == [b"%d" % scratch]


@pytest.mark.parametrize("room", [8, 64])
def test_tuning_stays_within_the_budget(room, tmp_path, device):
    stack = Stack(tmp_path, layers=1, width=512)
    with budget(room * MIB, device):
        shapes = {"x": (256, 512)}
        stack.check(
            snugrt.compile(stack.path, device, shapes=shapes, tuning_seconds=0.5, cache=False)
        )


@needs_engines_freed
def test_a_refusal_says_what_holds_the_memory_and_leaves_the_engine_usable(stack, device):
    engine = snugrt.compile(stack.path, device, name="tenant")
    with budget(8 * MIB, device) as limit:
        with pytest.raises(snugrt.OutOfBudget) as refusal:
            stack.check(engine, 20000)
        assert snugrt.memory(device).peak_bytes == limit - 8 * MIB, "it allocated before refusing"
        stack.check(engine)
    needed, allowed = map(int, re.findall(r"\((\d+) bytes\)", str(refusal.value)))
    assert needed >= engine.plan({"x": (20000, 256)}).scratch_bytes
    assert allowed == limit
    assert "tenant (weights)" in str(refusal.value)


@needs_engines_freed
def test_a_load_that_cannot_fit_allocates_nothing(stack, device):
    with budget(100_000, device) as limit:
        with pytest.raises(snugrt.OutOfBudget, match=r"stack0\.onnx.*weights"):
            snugrt.compile(stack.path, device)
        assert snugrt.memory(device).peak_bytes == limit - 100_000


def test_a_budget_below_what_is_in_use_is_refused(stack, device):
    engine = snugrt.compile(stack.path, device)
    with pytest.raises(snugrt.OutOfBudget, match=r"stack0\.onnx"):
        snugrt.set_budget(1000, device)
    assert snugrt.memory(device).budget_bytes is None
    stack.check(engine)


def test_a_run_beyond_any_device_is_refused(write_model, device):
    path = write_model(
        "outer (float[n, 1] x) => (float[n, n] y) { row = Transpose(x)  y = Add(x, row) }"
    )
    engine = snugrt.compile(path, device)
    with pytest.raises(snugrt.OutOfBudget):
        engine.run({"x": np.ones((2_000_000, 1), np.float32)})
    assert engine.run({"x": np.ones((2, 1), np.float32)})["y"].tolist() == [[2, 2], [2, 2]]


@pytest.mark.whole_gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_gpu_that_another_process_has_filled_gives_a_refusal(stack, device):
    engine = snugrt.compile(stack.path, device, name="tenant")
    stack.check(engine)
    with start(
        """
import ctypes, signal
taken = snugrt.memory("cuda").free_bytes - (48 << 20)
driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
driver.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0)
driver.cuCtxSetCurrent(handle)
print(driver.cuMemAlloc_v2(ctypes.byref(handle), ctypes.c_size_t(taken)), flush=True)
signal.pause()
"""
    ) as other:
        try:
            assert other.stdout.readline() == "0\n"
            for rows in (15_000, 100_000):  # Found out while mapping, and by asking first.
                with pytest.raises(snugrt.OutOfBudget, match=r"has only .* free.*tenant \(weights"):
                    stack.check(engine, rows)
                stack.check(engine)
        finally:
            other.kill()
    stack.check(engine, 100_000)


@needs_engines_freed
def test_sleep_gives_everything_back_and_wake_the_same_bits(stack, device):
    before = held(device)
    engine = snugrt.compile(stack.path, device)
    x, y = stack.check(engine)
    y = y.copy()
    engine.run({"x": x})
    engine.sleep()
    assert snugrt.memory(device).used_bytes == before
    with pytest.raises(snugrt.Error, match="asleep"):
        engine.run({"x": x})
    with budget(1000, device), pytest.raises(snugrt.OutOfBudget):
        engine.wake()
    assert engine.asleep
    engine.wake()
    assert np.array_equal(engine.run({"x": x})["y"], y)


@pytest.mark.parametrize("keep_time", [False, True])
def test_a_model_changed_under_an_engine_never_mixes_with_it(keep_time, stack, device, tmp_path):
    engine = snugrt.compile(stack.path, device)
    then = stack.path.stat()
    with stack.path.open("r+b") as file:
        file.seek(stack.path.read_bytes().index(stack.weights["w1"].tobytes()))
        file.write(bytes(4))
    os.utime(stack.path, ns=(then.st_atime_ns, then.st_mtime_ns + (0 if keep_time else 10**9)))
    stack.check(engine)
    with pytest.raises(snugrt.Error, match="has changed"):
        engine.save(tmp_path / "mixed.snug")
    with pytest.raises(snugrt.Error, match="has changed"):
        engine.refit({"b0": stack.weights["b1"]})
    engine.sleep()
    with pytest.raises(snugrt.Error, match="has changed"):
        engine.wake()
    assert not list(tmp_path.glob("mixed*"))


def test_an_engine_outlives_its_deleted_file(stack, device):
    engine = snugrt.compile(stack.path, device)
    stack.path.unlink()
    engine.sleep()
    engine.wake()
    stack.check(engine)


@needs_engines_freed
def test_a_model_twice_the_budget_streams_and_gives_the_same_bits(heavy, device):
    shapes = {"x": (5, 512)}
    x, y = heavy.check(snugrt.compile(heavy.path, device, shapes=shapes))
    with budget(24 * MIB, device):
        engine = snugrt.compile(heavy.path, device, shapes=shapes)
        plan = engine.plan()
        assert plan.peak_bytes <= 24 * MIB <= plan.streamed_bytes < 44 * MIB
        assert plan.streaming_seconds > 0
        for _ in range(2):
            assert np.array_equal(engine.run({"x": x})["y"], y)
            engine.sleep()
            engine.wake()
        heavy.weights["w20"] *= -1
        engine.refit({"w20": heavy.weights["w20"]})
        heavy.check(engine)


def test_a_budget_of_exactly_the_planned_peak_runs(heavy, device):
    shapes = {"x": (5, 512)}
    peak = snugrt.compile(heavy.path, device, shapes=shapes).plan().peak_bytes
    with budget(peak, device):
        heavy.check(snugrt.compile(heavy.path, device, shapes=shapes))


def test_a_budget_just_above_the_weights_streams_without_shapes(heavy, device):
    weights = snugrt.compile(heavy.path, device).plan({"x": (1, 512)}).weights_bytes
    with budget(weights + 5 * page(device), device):
        heavy.check(snugrt.compile(heavy.path, device), rows=1000)


def test_a_refusal_within_page_rounding_quotes_the_whole_run(write_model, device):
    path = write_model("twice (float[n] x) => (float[n] y, float[n] z) { y = Abs(x)  z = Neg(x) }")
    engine = snugrt.compile(path, device)
    x = snugrt.tensor(np.ones((8 * page(device) + 1024) // 4, np.float32), device)
    needed = engine.plan({"x": x.shape}).output_bytes
    whole = rf"\({needed} bytes\).*inputs and outputs, rounded up to pages.*the budget is"
    filler = snugrt.tensor(np.ones(page(device) - 1024, np.uint8), device)  # Ends x's last page.
    with budget(needed + 256, device), pytest.raises(snugrt.OutOfBudget, match=whole):
        engine.run({"x": x})
    del filler


def test_a_weight_that_takes_most_of_the_budget_streams_without_shapes(write_model):
    table = np.random.default_rng(0).standard_normal((8192, 256), np.float32)
    path = write_model(
        """lookups (int64[n] ids) => (float[n, 256] y) {
            a = Gather(first, ids)  b = MatMul(a, mix)  c = MatMul(b, mix)
            d = ArgMax<axis = 1, keepdims = 0>(c)  y = Gather(second, d)
        }""",
        first=table,
        second=-table,
        mix=np.eye(256, dtype=np.float32),
    )
    with budget(10 * MIB, "cpu"):
        y = snugrt.compile(path, "cpu").run({"ids": np.arange(4)})["y"]
        assert np.array_equal(y, -table[table[:4].argmax(1)])


@pytest.mark.unsanitized("it measures the process's memory")
def test_streaming_keeps_the_resident_set_within_the_budget(heavy):
    script = """
snugrt.set_budget("24MiB", "cpu")
engine = snugrt.compile(sys.argv[1], "cpu", shapes={"x": (5, 512)})
x = {"x": np.ones((5, 512), np.float32)}
engine.run(x)
engine.sleep()
start = status("VmRSS")
engine.wake()
with open("/proc/self/clear_refs", "w") as file:
    file.write("5")  # Resets the peak.
engine.run(x)
report(peak=status("VmHWM") - start)
"""
    assert in_new_process(script, heavy.path)["peak"] < 26 * MIB


def test_attention_needs_memory_in_proportion_to_length(write_model, device):
    path = write_model(
        """attention (float[1, 4, n, 64] q, float[1, 4, n, 64] k, float[1, 4, n, 64] v)
                  => (float[1, 4, n, 64] y) {
            keys = Transpose<perm = [0, 1, 3, 2]>(k)
            scores = MatMul(q, keys)  odds = Softmax(scores)  y = MatMul(odds, v)
        }"""
    )
    engine = snugrt.compile(path, device)
    short, long = (engine.plan({"q": (1, 4, n, 64)}).peak_bytes for n in (4096, 16384))
    assert long <= 4.1 * short
