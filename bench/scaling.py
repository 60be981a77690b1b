"""How a build's time and memory grow with the graph and with its weights."""

from __future__ import annotations

import resource
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.measure import MIB, Footprint
from bench.models import parse_graph
from bench.processes import Process
from bench.table import print_table

NODES_IN_A_BLOCK = 5
# Nodes, and the width of each block's square weight: ten times the nodes, then the weights.
SIZES = [(5_000, 16), (50_000, 16), (100, 1_136), (100, 3_592)]


def save_with_weights(model: Any, path: Path, weights: Iterable[NDArray[Any]]) -> None:
    """The weights, named w0, w1 and so on, go to a file beside the model, one at a time."""
    import onnx

    with path.with_name("weights").open("wb") as file:
        for i, weight in enumerate(weights):
            data_type = onnx.helper.np_dtype_to_tensor_dtype(weight.dtype)
            stored = model.graph.initializer.add(
                name=f"w{i}", dims=weight.shape, data_type=data_type
            )
            stored.data_location = onnx.TensorProto.EXTERNAL
            stored.external_data.add(key="location", value="weights")
            stored.external_data.add(key="offset", value=str(file.tell()))
            file.write(weight.data)
    onnx.save(model, path)


def _write_blocks(path: Path, nodes: int, width: int) -> None:
    blocks = nodes // NODES_IN_A_BLOCK
    text = " ".join(
        f"p{i} = MatMul(h{i}, w{i})  s{i} = Sigmoid(p{i})  a{i} = Mul(p{i}, s{i})"
        f"  r{i} = Add(h{i}, a{i})  h{i + 1} = Softmax(r{i})"
        for i in range(blocks)
    )
    model = parse_graph(f"""
        blocks (float[rows, {width}] h0) => (float[rows, {width}] h{blocks}) {{ {text} }}""")
    weight = np.random.default_rng(0).standard_normal((width, width), np.float32)
    save_with_weights(model, path, (weight + i for i in range(blocks)))  # Equal ones are shared.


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
