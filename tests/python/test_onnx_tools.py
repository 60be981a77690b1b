"""Custom operators, the search for a divergence, tuning, and the table of operators."""

import os
import pty
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_cases import noise, parse

import snugrt
from snugrt.compare import first_divergence

REPOSITORY = Path(__file__).parents[2]


def run_example(program, tmp_path, device, nodes, x):
    onnx.save(parse(f"g (float[n] x) => (y) {{ {nodes} }}"), tmp_path / "model.onnx")
    command = [program, tmp_path / "model.onnx", device, *map(str, x)]
    return subprocess.run(command, capture_output=True, text=True)


def check_both_operators(program, tmp_path, device):
    x = noise(9)
    nodes = "s = example.Snake<frequency=2.0>(x)  m = example.RunningMaximum(s)  y = Neg(m)"
    run = run_example(program, tmp_path, device, nodes, x)
    expected = -np.maximum.accumulate(x + np.sin(2 * x) ** 2 / 2)
    assert [*map(float, run.stdout.split())] == pytest.approx(expected, abs=1e-5), run.stderr
    return run.stderr


def test_custom_operators_by_composition_and_by_kernel(executable, tmp_path, device):
    check_both_operators(executable("example_custom_op"), tmp_path, device)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_custom_cuda_kernel_runs_on_the_gpu_alone(tmp_path, device):
    program, libraries = tmp_path / "example", REPOSITORY / "build/dev"
    source = ["-x", "cu", "-std=c++20", REPOSITORY / "examples/custom_op.cc", "-arch=native"]
    linking = [f"-L{libraries}", "-lsnugrt", f"-Xlinker=-rpath={libraries}", "-o", program]
    subprocess.run(["nvcc", f"-I{REPOSITORY / 'include'}", *source, *linking], check=True)
    assert "CUDA kernel" in check_both_operators(program, tmp_path, device)
    assert "CUDA kernel" not in check_both_operators(program, tmp_path, "cpu")


def test_a_custom_operator_refuses_an_attribute_that_it_does_not_read(executable, tmp_path):
    program = executable("example_custom_op")
    run = run_example(program, tmp_path, "cpu", "y = example.Snake<phase=1.0>(x)", [1])
    assert "(example.Snake): attribute 'phase' is not supported" in run.stderr


def test_the_first_node_where_two_precisions_part_is_found(write_model, device):
    # The difference of two nearly equal products keeps none of their digits.
    w = noise(64, 64)
    model = write_model(
        """g (float[4, 64] x) => (y) {
            a = MatMul(x, w)  b = MatMul(x, nearly)  gap = Sub(a, b)  y = Tanh(gap)
        }""",
        w=w,
        nearly=w * np.float32(1.0001),
    )
    inputs, exact = {"x": noise(4, 64)}, {"device": "cpu", "precision": "fp32"}
    found = first_divergence(model, inputs, exact, {"device": device, "precision": "fp16"}, 0.1)
    assert (found.node, found.op) == ("gap", "Sub")
    assert first_divergence(model, inputs, exact, exact | {"device": device}, 0.1) is None
    assert first_divergence(model, inputs, "onnxruntime", exact, 0.1) is None
    assert (
        first_divergence(model, inputs, "onnxruntime", exact | {"precision": "bf16"}, 1e-4).node
        == "a"
    )


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_tuning_shows_progress_and_ends(write_model, cli, tmp_path, device):
    weights = {f"w{i}": noise(64 * (i + 1), 64 * (i + 2), dtype=np.float16) for i in range(4)}
    products = "  ".join(f"t{i + 1} = MatMul(t{i}, w{i})" for i in range(4))
    model = write_model(f"g (float16[512, 64] t0) => (t4) {{ {products} }}", **weights)
    terminal, its_end = pty.openpty()
    command = [cli.path, "build", model, "--device", device, "--tune", "3", "-o", tmp_path / "out"]
    subprocess.run(command, stderr=its_end, check=True, timeout=60)
    os.write(its_end, b".")  # So that the read cannot block.
    assert b"tuning" in os.read(terminal, 1 << 16)
    os.close(terminal)
    os.close(its_end)


def test_the_table_of_operators_is_current():
    from tools import operator_table

    page = REPOSITORY / "docs/operators.md"
    assert page.read_text() == operator_table.page(snugrt.supported_ops())
