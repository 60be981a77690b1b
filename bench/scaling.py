"""How a build's time and memory grow with the graph and with its weights."""

from __future__ import annotations

import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.measure import MIB, Footprint
from bench.processes import Process
from bench.table import print_table

NODES_IN_A_BLOCK = 5
# Nodes, and the width of each block's square weight: ten times the nodes, then the weights.
SIZES = [(5_000, 16), (50_000, 16), (100, 1_136), (100, 3_592)]


def _write_blocks(path: Path, nodes: int, width: int) -> None:
    """Residual blocks, each with a weight of its own in a file beside the model."""
    import onnx.parser

    blocks = nodes // NODES_IN_A_BLOCK
    text = " ".join(
        f"p{i} = MatMul(h{i}, w{i})  s{i} = Sigmoid(p{i})  a{i} = Mul(p{i}, s{i})"
        f"  r{i} = Add(h{i}, a{i})  h{i + 1} = Softmax(r{i})"
        for i in range(blocks)
    )
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 20]>
        blocks (float[rows, {width}] h0) => (float[rows, {width}] h{blocks}) {{ {text} }}""")
    weight = np.random.default_rng(0).standard_normal((width, width), np.float32)
    with path.with_name("weights").open("wb") as file:
        for i in range(blocks):
            stored = model.graph.initializer.add(
                name=f"w{i}", dims=weight.shape, data_type=onnx.TensorProto.FLOAT
            )
            stored.data_location = onnx.TensorProto.EXTERNAL
            stored.external_data.add(key="location", value="weights")
            stored.external_data.add(key="offset", value=str(file.tell()))
            weight[0, 0] = i  # Equal weights would be shared.
            file.write(weight.data)
    onnx.save(model, path)


def _build(path: Path, device: str) -> Iterator[tuple[float, float, float]]:
    import snugrt

    snugrt.describe_device(device)
    before, start = Footprint.now(device), time.perf_counter()
    engine = snugrt.compile(path, device, cache=False, tuning_seconds=0)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024 - before.resident
    yield snugrt.memory(engine.device).used_bytes / MIB, seconds, peak


def build_scaling(device: str, jobs: int) -> None:
    """Builds without tuning, at 5,000 and 50,000 nodes, and at 100 and 1,000 MiB of weights."""
    rows = []
    for nodes, width in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "blocks.onnx")
            _write_blocks(path, nodes, width)
            weights, seconds, peak = Process(_build, path, device).result()
        rows.append([f"{nodes:,}", f"{weights:.0f}", f"{seconds:.2f}", f"{peak:.0f}"])
    print_table(["Nodes", "Weights", "Seconds", "Peak host RSS"], rows)
