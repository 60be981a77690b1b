"""The Python layer: what it accepts, what it returns and how it fails."""

import ast
import gc
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import snugrt

ELEMENT_TYPES = [
    np.bool_, np.int8, np.uint16, np.int32, np.int64, np.uint64, np.float16, np.float64,
    ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4,
]  # fmt: skip


@pytest.mark.parametrize("form", [str, lambda path: path.read_bytes(), onnx.load])
def test_compiles_paths_bytes_and_protos(form, perceptron, device):
    engine = snugrt.compile(form(perceptron.path), device=device)
    gc.collect()
    perceptron.check(engine.run({"x": perceptron.x})["y"])


def test_describes_itself(perceptron):
    engine = snugrt.compile(perceptron.path, "cpu")
    assert [(x.name, x.dtype, x.shape) for x in engine.inputs] == [("x", "float32", ("batch", 16))]
    assert {weight.name: weight.shape for weight in engine.weights} == {
        "up": (16, 256),
        "down": (256, 8),
    }
    assert (engine.device, engine.target, engine.precision) == ("cpu", "cpu", None)
    assert sum(kernel.flops for kernel in engine.profile({"x": perceptron.x})) >= 2 * 3 * 256 * 24


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape),
    ],
    ids=["fortran", "strided", "big-endian", "read-only-and-unaligned"],
)
def test_takes_any_numpy_layout(arrange, perceptron, device):
    engine = snugrt.compile(perceptron.path, device)
    perceptron.check(engine.run({"x": arrange(perceptron.x)})["y"])


@pytest.mark.parametrize("dtype", ELEMENT_TYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_arrays_come_back_from_a_device_unchanged(dtype, shape, device):
    array = np.random.default_rng(0).integers(0, 7, shape).astype(dtype)
    tensor = snugrt.tensor(array, device)
    assert (tensor.dtype, tensor.shape) == (array.dtype.name, shape)
    np.testing.assert_array_equal(tensor.numpy(), array, strict=True)


def test_dense_arrays_are_not_copied():
    array = np.zeros((4, 4), np.float32)
    assert np.shares_memory(np.from_dlpack(snugrt.tensor(array)), array)
    assert np.shares_memory(np.asarray(snugrt.tensor(array)), array)


def test_results_outlive_later_runs_and_the_engine(perceptron, device):
    engine = snugrt.compile(perceptron.path, device)
    first = engine.run({"x": perceptron.x})["y"]
    engine.run({"x": -perceptron.x})
    del engine
    snugrt.trim(device)
    perceptron.check(first)
    assert first.flags.writeable


def test_tensors_in_give_tensors_out(perceptron, device):
    engine = snugrt.compile(perceptron.path, device)
    y = engine.run({"x": snugrt.tensor(perceptron.x, device)})["y"]
    assert isinstance(y, snugrt.Tensor)
    assert y.device == engine.device
    perceptron.check(y.numpy())


def test_torch_in_gives_torch_out(perceptron, device):
    import torch

    engine = snugrt.compile(perceptron.path, device)
    x = torch.from_numpy(perceptron.x).to(device)
    for given in (x, x.T.contiguous().T, torch.nn.Parameter(x)):
        y = engine.run({"x": given})["y"]
        assert (type(y), y.device) == (torch.Tensor, x.device)
        perceptron.check(y.cpu().numpy())


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_runs_in_order_on_the_current_torch_stream(perceptron, device):
    import torch

    engine = snugrt.compile(perceptron.path, device)
    source = torch.from_numpy(perceptron.x).cuda()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(4):
            x = torch.zeros_like(source)
            torch.cuda._sleep(20_000_000)
            perceptron.check(engine.run({"x": x.copy_(source)})["y"].cpu().numpy())


def test_other_dlpack_arrays_come_back_through_their_namespace(perceptron):
    class Foreign:
        def __init__(self, array):
            self.array = array
            self.__dlpack_device__ = array.__dlpack_device__

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __array_namespace__(self):
            return Foreign

        @staticmethod
        def from_dlpack(source):
            return Foreign(np.from_dlpack(source))

    y = snugrt.compile(perceptron.path, "cpu").run({"x": Foreign(perceptron.x)})["y"]
    perceptron.check(y.array)


@pytest.mark.parametrize(
    "call", ["compile", "check", "run", "profile", "refit", "save", "load", "wake", "plan", "trim"]
)
def test_other_threads_go_on_during_a_call(call, perceptron, tmp_path):
    engine, path = snugrt.compile(perceptron.path, "cpu"), str(tmp_path / "model.snug")
    engine.save(path)
    if call == "wake":
        engine.sleep()
    model, inputs = str(perceptron.path), {"x": np.ones((1000, 16), np.float32)}
    work = {
        "compile": lambda: snugrt.compile(model, "cpu"),
        "check": lambda: snugrt.check(model),
        "run": lambda: engine.run(inputs),
        "profile": lambda: engine.profile(inputs),
        "refit": lambda: engine.refit({"up": perceptron.up}),
        "save": lambda: engine.save(path),
        "load": lambda: snugrt.load(path, "cpu"),
        "wake": engine.wake,
        "plan": lambda: engine.plan({"x": (1, 16)}),
        "trim": lambda: snugrt.trim("cpu"),
    }[call]
    assert lets_the_gil_go(work)


def lets_the_gil_go(work):
    """Whether this thread gets a turn while another does nothing but call `work` for ten seconds."""
    had_a_turn, in_time = [], []

    def repeat():
        deadline = time.monotonic() + 10
        while not had_a_turn and time.monotonic() < deadline:
            work()
        in_time.append(bool(had_a_turn))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # A thread now gets its turn only when another lets the GIL go.
    try:
        worker = threading.Thread(target=repeat)
        worker.start()
        had_a_turn.append(True)
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    return in_time == [True]


@pytest.mark.unsanitized("that build writes no type stub")
def test_the_stub_describes_every_name_of_the_extension():
    package = Path(snugrt._core.__file__).parent
    assert (package / "py.typed").exists()
    stub = ast.parse((package / "_core.pyi").read_text())

    def described(parent):
        return {node.name: node for node in parent.body if hasattr(node, "name")}

    def public(owner):
        return {name for name in vars(owner) if not name.startswith("_")}

    nodes = described(stub)
    assert public(snugrt._core) == nodes.keys()
    exported = [
        name for name in nodes if getattr(snugrt, name, None) is getattr(snugrt._core, name)
    ]
    assert "Tensor" in exported
    for name in exported:
        if isinstance(nodes[name], ast.ClassDef):
            assert public(getattr(snugrt, name)) <= described(nodes[name]).keys()
        assert not re.search(r"-> (object|tuple|list|dict):", ast.unparse(nodes[name]))


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({}, "'x'"),
        ({"x": np.ones((1, 16), np.float32), "extra": np.ones(1)}, "'extra'"),
        ({"x": np.ones((1, 15), np.float32)}, "'x'.*15"),
        ({"x": np.ones(16, np.float32)}, "'x'"),
        ({"x": np.ones((1, 16))}, "'x'.*float64"),
        ({"x": np.ones((1, 16), np.complex64)}, "'x'"),
        ({"x": "text"}, "'x'"),
        ({"x": None}, "'x'"),
    ],
)
def test_a_bad_input_is_refused_by_name(inputs, cause, perceptron, device):
    engine = snugrt.compile(perceptron.path, device)
    with pytest.raises(snugrt.Error, match=cause):
        engine.run(inputs)
    perceptron.check(engine.run({"x": perceptron.x})["y"])


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"cache_path": "here"}, TypeError, "unknown option 'cache_path'.*cache_dir"),
        ({"shapes": {"x": "1x16"}}, TypeError, "'shapes'"),
        ({"shapes": {"z": (1, 16)}}, snugrt.Error, "'z'"),
        ({"precision": "fp17"}, snugrt.Error, "fp17"),
        ({"device": "cpu", "target": "sm_86"}, TypeError, "one of the two"),
        ({"device": "tpu"}, snugrt.Error, "tpu"),
        ({"device": "cuda:99"}, snugrt.Error, "(?i)cuda"),
    ],
)
def test_a_bad_option_is_an_error(options, error, cause, perceptron):
    with pytest.raises(error, match=cause):
        snugrt.compile(perceptron.path, **options)


def test_a_tilde_in_a_path_is_the_home_folder(perceptron, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    snugrt.compile(perceptron.path, "cpu", cache_dir="~/cache").save("~/model.snug")
    assert snugrt.load("~/model.snug", "cpu").device == "cpu"
    assert {"cache", "model.snug"} <= {path.name for path in tmp_path.iterdir()}


def test_out_of_budget_is_an_error_that_leaves_the_engine_usable(perceptron, device):
    engine = snugrt.compile(perceptron.path, device)
    gc.collect()
    snugrt.trim(device)
    snugrt.set_budget(f"{snugrt.memory(device).used_bytes // 1024 + 16384}KiB", device)
    try:
        with pytest.raises(snugrt.OutOfBudget) as caught:
            engine.run({"x": np.ones((1_000_000, 16), np.float32)})
        assert isinstance(caught.value, snugrt.Error)
        perceptron.check(engine.run({"x": perceptron.x})["y"])
    finally:
        snugrt.set_budget(None, device)


@pytest.mark.unsanitized("it measures the process's memory")
def test_compiling_for_a_gpu_leaves_no_heap_behind_in_a_host_that_freed_a_large_block(perceptron):
    script = """if True:
        import sys, numpy, snugrt
        numpy.ones(30 << 20, numpy.uint8)  # From here on, glibc keeps 60 MiB in each arena.
        before = snugrt.memory("cpu").process_bytes
        engine = snugrt.compile(sys.argv[1], target="sm_90a", precision="fp16", cache=False)
        print(snugrt.memory("cpu").process_bytes - before)"""
    assert int(subprocess.check_output([sys.executable, "-c", script, perceptron.path])) < 10 << 20
