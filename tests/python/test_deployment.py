"""Machines as they are in production: no compiler, no GPU, a read-only cache, PyTorch beside us."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from stack import Stack, cache_entries, in_new_process

import snugrt


@pytest.fixture
def stack(tmp_path):
    return Stack(tmp_path)


def test_a_saved_engine_needs_only_the_driver_even_at_new_shapes(
    perceptron, device, cli, tmp_path, monkeypatch
):
    engine = tmp_path / "model.snug"
    snugrt.compile(perceptron.path, device, shapes={"x": (512, 16)}).save(engine)
    perceptron.path.unlink()
    np.save(tmp_path / "x", perceptron.x)
    monkeypatch.setenv("LD_DEBUG", "libs")
    log = cli("run", engine, "-d", device, "--no-cache", "-i", tmp_path / "x.npy", "-o", tmp_path)
    perceptron.check(np.load(tmp_path / "y.npy"))
    loaded = " ".join(Path(file).name for file in re.findall(r"calling init: (.*)", log.stderr))
    assert "libsnugrt" in loaded
    assert not re.search("nvrtc|cudart|cublas|cudnn|nvJitLink|ptxjit|python", loaded)


def test_a_new_width_compiles_and_packs_nothing(stack, device, tmp_path):
    """All that a first call adds is to work out its sizes, and perhaps to map scratch."""
    engine = snugrt.compile(stack.path, device, cache_dir=tmp_path / "cache", name="widths")
    stack.check(engine)
    stack.path.write_bytes(b"")  # Whatever read the model again would fail.
    shutil.rmtree(tmp_path / "cache")

    def weights():
        return [row.bytes for row in snugrt.memory(device).rows if row.purpose == "weights"]

    before = weights()
    for rows in stack.random.permutation(300)[:40] + 1:
        stack.check(engine, rows)
    assert weights() == before
    assert not (tmp_path / "cache").exists()


def test_the_first_answer_needs_no_tuning_and_no_warm_cache(device, cli, tmp_path):
    stack = Stack(tmp_path, layers=100)
    x, y = stack.check(snugrt.compile(stack.path, device))
    np.save(tmp_path / "x", x)
    cache = tmp_path / "cache"
    arguments = [stack.path, "-d", device, "-i", tmp_path / "x.npy", "-o", tmp_path]
    subprocess.run([cli.path, "run", *arguments, "--cache-dir", cache], check=True, timeout=30)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), y)
    assert os.listdir(cache) == ["engines"]


@pytest.mark.parametrize("first", ["torch", "snugrt"])
def test_pytorch_may_be_imported_first_or_last(first, stack, device, tmp_path):
    engine = snugrt.compile(stack.path, device)
    engine.save(tmp_path / "stack.snug")
    script = f"""
import sys, numpy as np, {first}
import snugrt
path, device = sys.argv[1:]
engine = snugrt.load(path, device)
y = engine.run({{"x": np.ones((2, 64), np.float32)}})["y"]
import torch
x = torch.eye(2, device=device) @ torch.ones(2, 64, device=device)
assert np.array_equal(engine.run({{"x": x}})["y"].cpu().numpy(), y)
print(y.tolist())
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "stack.snug", device]
    )
    assert json.loads(printed) == engine.run({"x": np.ones((2, 64), np.float32)})["y"].tolist()


def test_a_gpu_that_cannot_be_used_is_an_error_and_auto_says_so(perceptron, cli, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    quickly = [perceptron.path, "--duration=0", "--warm-up=0"]
    assert "NVIDIA" in cli.error("bench", *quickly, "--device=cuda")
    assert cli.json("bench", *quickly)["device"] == "cpu"
    script = """
try:
    snugrt.compile(sys.argv[1], "cuda")
except snugrt.Error as error:
    report(error=str(error), auto=snugrt.compile(sys.argv[1]).device)
"""
    outcome = in_new_process(script, perceptron.path)
    assert "NVIDIA" in outcome["error"]
    assert outcome["auto"] == "cpu"


def test_a_moved_model_is_found_in_the_cache(stack, cli, tmp_path):
    flags = ["-d", "cpu", "-o", tmp_path / "stack.snug", "--cache-dir", tmp_path / "cache"]
    assert not cli.json("build", stack.path, *flags)["cache_hit"]
    (tmp_path / "elsewhere").mkdir()
    moved = stack.path.rename(tmp_path / "elsewhere/renamed.onnx")
    assert cli.json("build", moved, *flags)["cache_hit"]


def test_a_read_only_cache_serves_its_entries_and_stops_no_other_model(stack):
    script = """
model, cache = open(sys.argv[1], "rb").read(), sys.argv[2]
if os.geteuid() == 0:
    os.seteuid(65534)  # No folder is read-only to root.
engines = [snugrt.compile(model, "cpu", cache_dir=cache, fusion=on) for on in (True, False)]
sums = [float(engine.run({"x": np.ones((2, 64), np.float32)})["y"].sum()) for engine in engines]
report(hits=[engine.cache_hit for engine in engines], sums=sums)
"""
    with tempfile.TemporaryDirectory() as cache:  # Other users cannot enter pytest's folders.
        engine = snugrt.compile(stack.path, "cpu", cache_dir=cache)
        for path in [Path(cache), *Path(cache).rglob("*")]:
            path.chmod(0o555)
        outcome = in_new_process(script, stack.path, cache)
        assert [path for path in Path(cache).rglob("*") if path.is_file()] == cache_entries(cache)
        assert len(cache_entries(cache)) == 1
    expected = engine.run({"x": np.ones((2, 64), np.float32)})["y"].sum()
    assert outcome == {"hits": [True, False], "sums": pytest.approx([expected] * 2, abs=1e-3)}
