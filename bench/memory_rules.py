"""How well the plan predicts, and what streaming and a large build cost."""

from __future__ import annotations

import functools
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.measure import MIB, Footprint, median_seconds, sampling
from bench.models import Shape, parse_graph
from bench.processes import Process, export_all, side_by_side
from bench.scaling import save_with_weights
from bench.table import print_table, verdict
from bench.workloads import WORKLOADS, Workload


def _three_shapes(usual: Shape) -> list[Shape]:
    batch, *rest = usual
    lengths = ([77], [500]) if len(rest) == 1 else (rest, rest)
    return [usual, (batch // 4 + 3, *lengths[0]), (batch + batch // 2 + 1, *lengths[1])]


def _planned_and_measured(workload: Workload, device: str) -> Iterator[list[list[str]]]:
    import snugrt

    feeds = [workload.model.inputs(shape) for shape in _three_shapes(workload.shape)]
    engine = snugrt.compile(
        workload.model.onnx(), device, shapes=dict.fromkeys(feeds[0], workload.shape)
    )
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
        met = verdict(abs(figures[2]) <= max(0.02 * measured, 8 * MIB))
        rows.append([workload.name, shape, *(f"{figure / MIB:.1f}" for figure in figures), met])
    yield rows


def plan_accuracy(device: str, jobs: int) -> None:
    """The peak that each workload's plan predicts at three shapes, beside the measured one."""
    export_all([workload.model for workload in WORKLOADS[device]], jobs)
    calls = [(_planned_and_measured, workload, device) for workload in WORKLOADS[device]]
    rows = [row for found in side_by_side(calls, jobs) for row in found]
    print_table(["Workload", "Shape", "Planned", "Measured", "Difference", "2% or 8 MiB"], rows)


LAYERS = 64


def _write_layers(path: Path, width: int, dtype: str) -> None:
    tensor = f"{'float' if dtype == 'float32' else dtype}[rows, {width}]"
    nodes = (f"p{i} = MatMul(h{i}, w{i})  h{i + 1} = Tanh(p{i})" for i in range(LAYERS))
    model = parse_graph(f"""
        layers ({tensor} h0) => ({tensor} h{LAYERS}) {{ {" ".join(nodes)} }}""")
    weight = (np.random.default_rng(0).standard_normal((width, width)) / width**0.5).astype(dtype)
    save_with_weights(model, path, (np.roll(weight, -i, axis=0) for i in range(LAYERS)))


def _build_large(path: Path, device: str) -> Iterator[list[str]]:
    import snugrt

    snugrt.describe_device(device)
    before, start = Footprint.now(device), time.perf_counter()
    with sampling(lambda: Footprint.now("cpu") - before, 0.002) as samples:
        engine = snugrt.compile(path, device, cache=False)
    seconds = time.perf_counter() - start
    weights = snugrt.memory(engine.device).used_bytes / MIB
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024 - before.resident
    peaks = (resident, max(sample.private for sample in samples))
    beyond = (f"{peak - (weights if device == 'cpu' else 0):.0f}" for peak in peaks)
    yield [f"{weights:.0f}", *beyond, f"{seconds:.1f}"]


def large_build(device: str, jobs: int) -> None:
    """Building a model of 4 GiB, whose largest tensor has 64 MiB."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "layers.onnx")
        _write_layers(path, 4096, "float32")
        row = Process(_build_large, path, device).result()
    print_table(
        ["Weights on the device", "Peak host RSS beyond them", "Its private part", "Seconds"], [row]
    )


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
