"""More scenarios: how well the plan predicts, and what streaming and a large build cost."""

from __future__ import annotations

import functools
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bench.measure import MIB, Footprint, median_seconds
from bench.models import Model
from bench.processes import Process, export_all
from bench.table import print_table
from bench.workloads import WORKLOADS


def _planned_and_measured(path: Path, feeds: list[Any], device: str) -> Iterator[list[list[str]]]:
    import snugrt

    engine = snugrt.compile(path, device)
    engine.run(feeds[0])
    rows = []
    for arrays in feeds:
        # Asleep, the process holds only its fixed overhead. What a run maps stays mapped.
        engine.sleep()
        before = Footprint.now(device)
        engine.wake()
        inputs = {name: snugrt.tensor(array, device) for name, array in arrays.items()}
        for _ in range(1 if device == "cpu" else 2):  # The second run records a CUDA graph.
            engine.run(inputs)
        plan = engine.plan({name: array.shape for name, array in arrays.items()})
        measured = (Footprint.now(device) - before).on(device) * MIB
        measured += plan.input_bytes if device == "cpu" else 0  # They were there already.
        del inputs
        figures = (plan.peak_bytes, measured, measured - plan.peak_bytes)
        shape = "x".join(map(str, next(iter(arrays.values())).shape))
        rows.append([shape, *(f"{figure / MIB:.1f}" for figure in figures)])
    yield rows


def plan_accuracy(device: str, jobs: int) -> None:
    """The peak that each model's plan predicts at three batch sizes, beside the measured one."""
    models: list[Model] = [*dict.fromkeys(workload.model for workload in WORKLOADS[device])]
    export_all(models, jobs)
    rows = []
    for model in models:
        batches = (1, 2, 3) if device == "cpu" else (1, 7, 32)
        feeds = [model.inputs((batch, *model.shape[1:])) for batch in batches]
        found = Process(_planned_and_measured, model.onnx(), feeds, device).result()
        rows += [[model.name, *row] for row in found]
    print_table(["Model", "Shape", "Planned", "Measured", "Difference"], rows)


LAYERS = 64


def _write_layers(path: Path, width: int, dtype: str) -> None:
    """The weights go to a file beside the model, one at a time."""
    import onnx.parser

    tensor = f"{'float' if dtype == 'float32' else dtype}[rows, {width}]"
    nodes = (f"p{i} = MatMul(h{i}, w{i})  h{i + 1} = Tanh(p{i})" for i in range(LAYERS))
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 20]>
        layers ({tensor} h0) => ({tensor} h{LAYERS}) {{ {" ".join(nodes)} }}""")
    weight = (np.random.default_rng(0).standard_normal((width, width)) / width**0.5).astype(dtype)
    data_type = onnx.helper.np_dtype_to_tensor_dtype(weight.dtype)
    with path.with_name("weights").open("wb") as file:
        for i in range(LAYERS):
            stored = model.graph.initializer.add(
                name=f"w{i}", dims=weight.shape, data_type=data_type
            )
            stored.data_location = onnx.TensorProto.EXTERNAL
            stored.external_data.add(key="location", value="weights")
            stored.external_data.add(key="offset", value=str(file.tell()))
            file.writelines((weight[i:].data, weight[:i].data))
    onnx.save(model, path)


def _build_large(path: Path, device: str) -> Iterator[list[str]]:
    import snugrt

    snugrt.describe_device(device)
    before, start = Footprint.now(device), time.perf_counter()
    engine = snugrt.compile(path, device, cache=False)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024 - before.resident
    weights = snugrt.memory(engine.device).used_bytes / MIB
    beyond = peak - (weights if device == "cpu" else 0)
    yield [f"{weights:.0f}", f"{beyond:.0f}", f"{seconds:.1f}"]


def large_build(device: str, jobs: int) -> None:
    """Building a model of 4 GiB, whose largest tensor has 64 MiB."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "layers.onnx")
        _write_layers(path, 4096, "float32")
        row = Process(_build_large, path, device).result()
    print_table(["Weights on the device", "Peak host RSS beyond them", "Seconds"], [row])


def _time_streaming(device: str) -> Iterator[list[list[str]]]:
    import snugrt

    width, dtype = (1024, "float32") if device == "cpu" else (2048, "float16")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "layers.onnx")
        _write_layers(path, width, dtype)
        resident = snugrt.compile(path, device)
        half = resident.plan({"h0": (1, width)}).weights_bytes // 2
        streamed = snugrt.compile(path, device, resident_weight_bytes=half)
    rows = []
    for count in (1, 128) if device == "cpu" else (64, 4096, 8192, 32768):
        x = np.random.default_rng(1).standard_normal((count, width), np.float32).astype(dtype)
        inputs = {"h0": snugrt.tensor(x, device)}
        (wanted,), (got,) = (engine.run(inputs).values() for engine in (resident, streamed))
        if not np.array_equal(wanted.numpy(), got.numpy()):
            raise ValueError("streaming changed the result")
        compute = median_seconds(functools.partial(resident.run, inputs), 0.2)
        total = median_seconds(functools.partial(streamed.run, inputs), 0.2)
        plan = streamed.plan({"h0": x.shape})
        sizes = (f"{size / MIB:.0f}" for size in (2 * half, plan.streamed_bytes))
        times = (f"{seconds * 1e3:.2f}" for seconds in (compute, plan.streaming_seconds, total))
        rows.append(
            [str(count), *sizes, *times, f"{total / max(compute, plan.streaming_seconds):.2f}"]
        )
    yield rows


def streaming(device: str, jobs: int) -> None:
    """Sixty-four dense layers with room on the device for half their weights."""
    columns = ["Rows", "Weights", "Streamed", "Compute ms", "Copy ms", "Run ms", "Run / larger"]
    print_table(columns, Process(_time_streaming, device).result())
