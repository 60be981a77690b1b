"""Whole networks against ONNX Runtime, through Python, C++ and the command line."""

import functools
import subprocess

import numpy as np
import pytest

import snugrt
from bench.measure import relative_error
from bench.models import SIGNATURES, Model, shape_flags
from bench.runners import onnxruntime_session

TOLERANCE = 1e-4

full_size = pytest.mark.parametrize(
    "model",
    [
        # MiniLM needs no export, so it always runs.
        pytest.param(Model(name), id=name, marks=() if name == "minilm" else pytest.mark.full_size)
        for name in SIGNATURES
    ],
)
tiny = pytest.mark.parametrize("name", ["resnet50", "bert", "vit"])


@functools.cache
def reference(model):
    return onnxruntime_session(model.onnx()).run(None, model.inputs())


def shapes_of(inputs):
    return {name: array.shape for name, array in inputs.items()}


@full_size
def test_python_matches_onnx_runtime(model, device):
    engine = snugrt.compile(model.onnx(), device, precision="fp32")
    outputs = engine.run(model.inputs())
    assert tuple(outputs) == model.signature.outputs
    assert relative_error(outputs.values(), reference(model)) < TOLERANCE


@full_size
def test_cpp_matches_onnx_runtime(model, device, executable):
    command = [executable("example_pipe"), model.onnx(), device, *map(str, model.shape)]
    data = b"".join(array.tobytes() for array in model.inputs().values())
    run = subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True)
    expected = [output.ravel() for output in reference(model)]
    outputs = np.split(np.frombuffer(run.stdout, np.float32), np.cumsum([*map(len, expected)])[:-1])
    assert relative_error(outputs, expected) < TOLERANCE


@full_size
def test_command_line_matches_onnx_runtime(model, device, cli, tmp_path):
    arguments = ["--device", device, "--precision", "fp32", "--output", tmp_path]
    for name, array in model.inputs().items():
        np.save(tmp_path / name, array)
        arguments += ["--input", f"{name}={tmp_path / name}.npy"]
    cli("run", model.onnx(), *arguments)
    outputs = [np.load(tmp_path / f"{name}.npy") for name in model.signature.outputs]
    assert relative_error(outputs, reference(model)) < TOLERANCE


@full_size
def test_scratch_is_within_five_percent_of_its_lower_bound(model, device):
    plan = snugrt.compile(model.onnx(), device, precision="fp32").plan(shapes_of(model.inputs()))
    assert 0 < plan.lower_bound_bytes <= plan.scratch_bytes <= 1.05 * plan.lower_bound_bytes


@pytest.mark.unsanitized("it measures the process's memory")
@full_size
def test_the_plan_predicts_the_peak(model, device, cli):
    arguments = ["--device", device, "--precision", "fp32", "--duration=0", "--iterations=1"]
    arguments += shape_flags(dict.fromkeys(model.signature.inputs, model.shape))
    report = cli.json("bench", model.onnx(), "--warm-up=0", *arguments)
    planned = pytest.approx(report["planned_peak_bytes"], rel=0.02, abs=8 << 20)
    assert report["ledger_peak_bytes"] == planned
    if device == "cpu":  # Other processes may be using a GPU.
        resident = {stage["name"]: stage["host_bytes"] for stage in report["stages"]}
        assert resident["steady state"] - resident["context"] == planned


@pytest.mark.full_size
def test_one_bert_engine_serves_any_batch_and_length(device):
    model = Model("bert")
    engine = snugrt.compile(model.onnx(), device, precision="fp32")
    session = onnxruntime_session(model.onnx())
    for batch, length in [(1, 1), (3, 7), (2, 65), (1, 512), (5, 16)]:
        inputs = model.inputs((batch, length))
        inputs["attention_mask"][1:, length // 2 :] = 0
        outputs = engine.run(inputs).values()
        assert relative_error(outputs, session.run(None, inputs)) < TOLERANCE, (batch, length)


@tiny
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", TOLERANCE), ("fp16", 1e-2)])
def test_tiny_networks_at_several_batches(name, precision, tolerance, device):
    model = Model(name, tiny=True)
    engine = snugrt.compile(model.onnx(), device, precision=precision)
    session = onnxruntime_session(model.onnx())
    for batch in (2, 1, 5):
        inputs = model.inputs((batch, *model.shape[1:]), seed=batch)
        assert relative_error(engine.run(inputs).values(), session.run(None, inputs)) < tolerance


@tiny
def test_a_saved_engine_gives_the_same_bits_in_a_new_process(name, device, cli, tmp_path):
    model = Model(name, tiny=True)
    engine = snugrt.compile(model.onnx(), device)
    engine.save(tmp_path / "model.snug")
    arguments = ["--device", device, "--no-cache", "--output", tmp_path]
    for port, array in model.inputs().items():
        np.save(tmp_path / port, array)
        arguments += ["--input", f"{port}={tmp_path / port}.npy"]
    assert cli.json("run", tmp_path / "model.snug", *arguments)["cache_hit"]
    for port, output in engine.run(model.inputs()).items():
        assert np.load(tmp_path / f"{port}.npy").tobytes() == output.tobytes()
