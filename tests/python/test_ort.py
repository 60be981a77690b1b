"""The ONNX Runtime plugin, in the stock wheel, against ONNX Runtime's own kernels."""

import gc
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import snugrt
from bench.measure import relative_error
from bench.models import Model

PROVIDER = "SnugRTExecutionProvider"


def open_session(model, device, *, wholly=True, **options):
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(wholly)))
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    return snugrt.ort.session(model, device, settings, **{"precision": "fp32", **options})


def operators_by_provider(session):
    parts = session.get_provider_graph_assignment_info()
    ours = [part for part in parts if part.ep_name == PROVIDER]
    theirs = {node.op_type for part in parts if part not in ours for node in part.get_nodes()}
    return sorted(sorted(node.op_type for node in part.get_nodes()) for part in ours), theirs


def assert_matches(session, path, inputs):
    expected = onnxruntime.InferenceSession(path).run(None, inputs)
    outputs = session.run(None, inputs)
    assert [x.shape for x in outputs] == [x.shape for x in expected]
    assert relative_error(outputs, expected) < 1e-4


@pytest.mark.parametrize("name", ["resnet50", "bert"])
@pytest.mark.parametrize("tiny", [True, pytest.param(False, marks=pytest.mark.full_size)])
def test_networks_run_wholly_on_the_provider(name, tiny, device):
    model = Model(name, tiny=tiny)
    session = open_session(model.onnx(), device)
    for batch in (1, 3):
        assert_matches(session, model.onnx(), model.inputs((batch, *model.shape[1:])))


def test_an_unknown_operator_in_the_middle_splits_the_model(write_model, device):
    path = write_model(
        """split (float[n, 4] x) => (float[n, 4] y) {
            a = MatMul(x, w)  b = Relu(a)
            c = ai.onnx.ml.Binarizer<threshold = 0.5>(b)
            d = Add(c, b)  y = MatMul(d, w)
        }""",
        w=np.random.default_rng(0).standard_normal((4, 4), np.float32),
    )
    model = onnx.load(path)
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    onnx.save(model, path)
    session = open_session(path, device, wholly=False)
    assert operators_by_provider(session) == (
        [["Add", "MatMul"], ["MatMul", "Relu"]],
        {"Binarizer"},
    )
    assert_matches(session, path, {"x": np.random.default_rng(1).random((5, 4), np.float32)})


def test_known_operators_on_strings_are_left_to_onnx_runtime(write_model, device):
    path = write_model("""text (float[3] x) => (float[3] y) {
        a = Neg(x)  s = Cast<to = 8>(a)  b = Cast<to = 1>(s)  y = Mul(b, x)
    }""")
    session = open_session(path, device, wholly=False)
    assert operators_by_provider(session) == ([["Mul"], ["Neg"]], {"Cast"})
    assert_matches(session, path, {"x": np.float32([1.5, -2, 4])})


@pytest.mark.parametrize("x", [[0, 0, 0], [1, 0, 2], [-3, -1, 2]])
def test_control_flow_and_sizes_that_depend_on_data(x, write_model, device):
    path = write_model(
        """flow (float[3] x) => (int64[1, hits] where, float[3] y) {
            where = NonZero(x)
            total = ReduceSum<keepdims = 0>(x)  positive = Greater(total, zero)
            y = If(positive) <
                then_branch = yes () => (float[3] scaled) { scaled = Mul(x, w) },
                else_branch = no () => (float[3] shifted) {
                    step = Constant<value = float[3] {7, 8, 9}>()  shifted = Sub(x, step)
                }>
        }""",
        zero=np.array(0, np.float32),
        w=np.float32([2, 3, 4]),
    )
    inputs = {"x": np.float32(x)}
    expected = onnxruntime.InferenceSession(path).run(None, inputs)
    for output, wanted in zip(open_session(path, device).run(None, inputs), expected, strict=True):
        np.testing.assert_array_equal(output, wanted, strict=True)


def test_io_binding_keeps_tensors_on_the_device(perceptron, device):
    import torch

    session = open_session(perceptron.path, device)
    x, y = torch.from_numpy(perceptron.x).to(device), torch.zeros(3, 8, device=device)
    binding = session.io_binding()
    binding.bind_input("x", device, 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output("y", device, 0, np.float32, y.shape, y.data_ptr())
    session.run_with_iobinding(binding)
    perceptron.check(y.cpu().numpy())
    binding.bind_output("y", device)
    session.run_with_iobinding(binding)
    perceptron.check(binding.copy_outputs_to_cpu()[0])


@pytest.mark.parametrize("rows", [0, 3, 40_000])
@pytest.mark.parametrize("parallel", [False, True])
def test_host_arrays_give_any_choice_of_outputs(rows, parallel, write_model, device):
    path = write_model("""g (float[n, 4] a, float[n, 4] b, float[1] unused)
        => (float[n, 4] sum, float[n] largest, float[n, 4] a) {
            sum = Add(a, b)  largest = ReduceMax<keepdims = 0>(sum, last)
        }""", last=np.int64([1]))  # fmt: skip
    settings = onnxruntime.SessionOptions()
    if parallel:
        settings.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
    session = snugrt.ort.session(path, device, settings)
    for seed, names in enumerate([["sum", "largest", "a"], ["largest"], ["a", "sum"]]):
        a, b = np.random.default_rng(seed).standard_normal((2, rows, 4), np.float32)
        inputs = {"a": a, "b": b, "unused": np.float32([0])}
        expected = {"sum": a + b, "largest": (a + b).max(1), "a": a}
        on_device = {"b": onnxruntime.OrtValue.ortvalue_from_numpy(b, device)}
        for given in (inputs, inputs | on_device):
            for name, output in zip(names, session.run(names, given), strict=True):
                np.testing.assert_array_equal(output, expected[name])


def test_host_inputs_may_have_outputs_on_the_device(perceptron, device):
    session, value = open_session(perceptron.path, device), onnxruntime.OrtValue
    x = value.ortvalue_from_numpy(perceptron.x)
    feeds, fetches = (onnxruntime.capi._pybind_state.OrtValueVector() for _ in range(2))
    feeds.push_back(x._get_c_value())
    place = onnxruntime.OrtDevice.make(device, 0)._get_c_device()
    session.run_with_ortvaluevector(onnxruntime.RunOptions(), ["x"], feeds, ["y"], fetches, [place])
    y = value(fetches[0])
    assert y.device_name() == device
    perceptron.check(y.numpy())


def test_threads_share_a_session(perceptron, device):
    session = open_session(perceptron.path, device)
    inputs = [np.tile(perceptron.x, (batch, 1)) * batch for batch in range(1, 25)]
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(lambda x: session.run(None, {"x": x})[0], inputs)
    for x, y in zip(inputs, outputs, strict=True):
        perceptron.check(y, x)


def test_sessions_share_the_ledger_and_leave_nothing(perceptron, device, tmp_path, monkeypatch):
    def used():
        gc.collect()
        snugrt.trim(device)
        return snugrt.memory(device).used_bytes

    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    before = used()
    sessions = [open_session(perceptron.path, device)]
    with_one = used()
    assert "perceptron.onnx" in {row.owner for row in snugrt.memory(device).rows}
    sessions.append(open_session(perceptron.path.read_bytes(), device))
    assert used() == with_one
    assert not any((tmp_path / "temporary").iterdir())
    sessions.clear()
    assert used() == before


def test_external_data_is_read_in_place(write_model, device, tmp_path, monkeypatch):
    """ONNX Runtime folds the scale into the filter, so that one must not come from the file."""
    random = np.random.default_rng(0)
    path = write_model(
        """net (float[1, 64, 3, 96] x) => (float[1, 64, 1, 80] y) {
            a = Conv(x, filter)  b = Mul(a, scale)  c = MatMul(b, up)  y = MatMul(c, down)
        }""",
        filter=random.standard_normal((64, 64, 3, 1), np.float32),
        scale=random.standard_normal((64, 1, 1), np.float32),
        up=random.standard_normal((96, 128), np.float32),
        down=random.standard_normal((128, 80), np.float32),
    )
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="net.data")
    monkeypatch.chdir(tmp_path)
    session = open_session(path.name, device)
    written = re.findall(r"(\w+)-(\w+) .*/snugrt-part-", Path("/proc/self/maps").read_text())
    assert 64 * 64 * 3 * 4 in [int(end, 16) - int(start, 16) for start, end in written]
    assert_matches(session, path, {"x": random.standard_normal((1, 64, 3, 96), np.float32)})


def test_external_data_in_many_files_takes_few_descriptors(write_model, device):
    count, random = 100, np.random.default_rng(0)
    steps = "  ".join(f"s{i} = Add(t{i}, w{i})  t{i + 1} = Sin(s{i})" for i in range(count))
    weights = {f"w{i}": random.standard_normal(5000, np.float32) for i in range(count)}
    path = write_model(f"g (float[5000] t0) => (float[5000] t{count}) {{ {steps} }}", **weights)
    onnx.save(onnx.load(path), path, save_as_external_data=True, all_tensors_to_one_file=False)
    session = open_session(path, device)
    assert (
        0
        < sum(file.resolve().parent == path.parent for file in Path("/proc/self/fd").iterdir())
        <= 32
    )
    assert_matches(session, path, {"t0": weights["w0"]})


@pytest.mark.parametrize("killed", [False, True])
def test_a_full_disk_or_a_killed_process_leaves_no_file(killed, perceptron, tmp_path, monkeypatch):
    script = f"""if True:
        import onnxruntime, resource, signal, snugrt, sys
        signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if killed else "SIG_IGN"})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        snugrt.ort.session(sys.argv[1], "cpu")"""
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    done = subprocess.run([sys.executable, "-c", script, perceptron.path], capture_output=True)
    assert done.returncode == (-signal.SIGXFSZ if killed else 1)
    assert killed or b"temporary': File too large; set TMPDIR" in done.stderr
    assert not list(tmp_path.glob("temporary/snugrt*"))


@pytest.mark.parametrize("chosen", [None, "1"])
def test_onnx_runtimes_threads_do_not_spin_unless_asked_to(chosen):
    settings, entry = onnxruntime.SessionOptions(), "session.intra_op.allow_spinning"
    if chosen:
        settings.add_session_config_entry(entry, chosen)
    snugrt.ort.add_provider(settings, "cpu")
    assert settings.get_session_config_entry(entry) == (chosen or "0")


def test_takes_the_tensorrt_providers_options(perceptron, device, tmp_path, capfd):
    options = {
        "trt_fp16_enable": True,
        "trt_int8_enable": False,
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": tmp_path / "engines",
        "trt_timing_cache_enable": True,
        "trt_max_workspace_size": 1 << 30,
        "trt_profile_min_shapes": "x:1x16",
        "trt_profile_opt_shapes": "x:3x16",
        "trt_profile_max_shapes": "x:8x16",
        "trt_context_memory_sharing_enable": True,
        "trt_cuda_graph_enable": True,
    }
    for expected in ("was compiled", "came from the cache"):
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = 1
        session = snugrt.ort.session(perceptron.path, device, settings, **options)
        log = capfd.readouterr().err
        assert f"part 1 of 1 {expected}" in log
        assert "trt_max_workspace_size is not needed" in log
    assert any((tmp_path / "engines").iterdir())
    exact = open_session(perceptron.path, device).run(None, {"x": perceptron.x})
    assert 1e-5 < relative_error(session.run(None, {"x": perceptron.x}), exact) < 1e-2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"trt_engine_cache_dir": "here"}, "'trt_engine_cache_dir'.*no such option"),
        ({"trt_fp16_enable": "yes"}, "'yes' is neither"),
        ({"trt_int8_enable": True}, "Q/DQ"),
        ({"shapes": "z:1x16"}, "'z'.*no such input"),
        ({"shapes": {"x": (1, 17)}, "precision": None}, r"\[1, 17\]"),
        ({"shapes": "x:1xx"}, "'shapes'"),
        ({"precision": "fp17"}, "fp17"),
        ({"device_id": 99}, "cuda:99"),
    ],
)
def test_a_bad_option_is_an_error_not_a_fallback(options, cause, perceptron):
    with pytest.raises(Exception, match=cause):
        snugrt.ort.session(perceptron.path, **options)


def test_a_failed_run_names_its_cause_and_leaves_the_session_usable(write_model, device):
    path = write_model(
        "pick (int64[1] i) => (float[1] y) { y = Gather(table, i) }", table=np.float32([5, 6])
    )
    session = open_session(path, device)
    with pytest.raises(Exception, match="out of range"):
        session.run(None, {"i": np.int64([2])})
    assert session.run(None, {"i": np.int64([1])}) == [6]
