"""`snugrt exec` on command lines written for trtexec."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

QUICKLY = "--duration=0 --warmUp=0"


@pytest.fixture
def trtexec(perceptron, device, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    perceptron.path.rename("model.onnx")
    chosen = "--device=cpu" if device == "cpu" else "--device=0"
    return lambda line, status=0: cli("exec", chosen, *f"{line} {QUICKLY}".split(), status=status)


@pytest.mark.parametrize(
    "line",
    [
        "--onnx=model.onnx",
        "--onnx=model.onnx --saveEngine=model.plan --fp16",
        "--onnx=model.onnx --minShapes=x:1x16 --optShapes=x:8x16 --maxShapes=x:64x16",
        "--onnx=model.onnx --explicitBatch --workspace=4096 --saveEngine=model.trt",
        "--onnx=model.onnx --memPoolSize=workspace:4096 --best --timingCacheFile=timing.cache",
        "--onnx=model.onnx --useCudaGraph --noDataTransfers --useSpinWait --iterations=100",
        "--onnx=model.onnx --stronglyTyped --noTF32 --infStreams=2 --builderOptimizationLevel=3",
        "--onnx=model.onnx --dumpProfile --dumpLayerInfo --separateProfileRun --verbose",
        "--onnx=model.onnx --bf16 --refit --shapes='x':2x16 --percentile=50,99.9 --dumpOutput",
        "--onnx=model.onnx --fp16 --inputIOFormats=fp32:chw --outputIOFormats=fp32:chw",
        "--onnx=model.onnx --fp16 --precisionConstraints=obey --sparsity=disable --avgTiming=8",
        "--onnx=model.onnx --allowWeightStreaming --weightStreamingBudget=1G --avgRuns=10",
    ],
)
def test_typical_command_lines(line, trtexec):
    printed = trtexec(line).stdout
    assert float(re.search(r"Throughput: (\S+) qps", printed)[1]) > 0
    for figure in ("Latency", "GPU Compute Time"):
        assert re.search(
            rf"{figure}: min = \S+ ms, max = \S+ ms, mean = \S+ ms, median = ", printed
        )
    assert printed.splitlines()[-1].startswith("&&&& PASSED")


def test_a_saved_engine_answers_on_raw_inputs(trtexec, perceptron):
    built = trtexec("--onnx=model.onnx --optShapes=x:3x16 --saveEngine=model.plan --skipInference")
    assert "Throughput" not in built.stdout
    perceptron.x.tofile("x.bin")
    trtexec(
        "--loadEngine=model.plan --loadInputs=x:x.bin --exportOutput=y.json --exportTimes=t.json"
    )
    (output,) = json.loads(Path("y.json").read_text())
    assert (output["name"], output["dimensions"]) == ("y", "3x8")
    perceptron.check(np.reshape(output["values"], (3, 8)))
    assert len(json.loads(Path("t.json").read_text())) == 10
    wrong_size = trtexec("--loadEngine=model.plan --loadInputs=x:x.bin --shapes=x:4x16", status=1)
    assert "x.bin has 192 bytes" in wrong_size.stderr


def test_flags_that_are_needless_refused_or_unknown_say_so(trtexec):
    assert "--workspace is not needed" in trtexec("--onnx=model.onnx --workspace=16").stdout
    refused = trtexec("--onnx=model.onnx --int8", status=2)
    assert "Q/DQ" in refused.stderr
    assert "&&&& FAILED" in refused.stdout
    other_type = trtexec("--onnx=model.onnx --inputIOFormats=fp16:chw", status=2)
    assert "'x' is fp32:chw" in other_type.stderr
    unknown = trtexec("--onnx=model.onnx --fp61", status=2)
    assert "--fp61" in unknown.stderr
    assert "&&&& FAILED" in unknown.stdout


def test_int8_is_taken_for_a_quantised_model(trtexec, write_model):
    write_model(
        """quantised (float[4] x) => (float[4] y) {
            q = QuantizeLinear(x, scale, zero)  y = DequantizeLinear(q, scale, zero)
        }""",
        scale=np.array(0.1, np.float32),
        zero=np.array(0, np.int8),
    )
    assert "&&&& PASSED" in trtexec("--onnx=quantised.onnx --int8 --fp16").stdout


def test_a_foreign_plan_is_to_be_rebuilt(trtexec):
    Path("old.plan").write_bytes(b"ftrt" + bytes(4096))
    assert "--onnx=" in trtexec("--loadEngine=old.plan", status=1).stderr
