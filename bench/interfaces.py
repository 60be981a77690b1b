"""What each interface adds to a call, beyond the C++ API's own time."""

from __future__ import annotations

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bench import runners
from bench.measure import median_seconds, relative_error
from bench.models import Arrays, parse_graph, shape_flags
from bench.processes import Process, export_all, waves
from bench.table import print_table
from bench.workloads import WORKLOADS

ROUNDS = 5
SECONDS = {"cpu": 1.5, "cuda": 0.15}


def _native_seconds(path: Path, inputs: Arrays, device: str, seconds: float, *flags: str) -> float:
    shapes = shape_flags({name: x.shape for name, x in inputs.items()})
    timing = [f"--duration={seconds}", f"--warm-up={seconds / 5}", "--iterations=5", *flags]
    command = ["snugrt", "bench", str(path), "--json", f"--device={device}", *shapes, *timing]
    return json.loads(subprocess.check_output(command))["latency_ms"]["median"] / 1e3


def _calls(path: Path, inputs: Arrays, device: str) -> dict[str, tuple[bool, Callable[[], Any]]]:
    """By name: whether the tensors stay on the device, and the call. Each is checked first."""
    import onnxruntime
    import torch

    import snugrt

    engine = snugrt.compile(path, device, shapes={name: x.shape for name, x in inputs.items()})
    hints = ",".join(f"{name}:{'x'.join(map(str, x.shape))}" for name, x in inputs.items())
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = snugrt.ort.session(path, device, settings, shapes=hints)

    tensors = {name: torch.from_numpy(x).to(device) for name, x in inputs.items()}
    wait = torch.cuda.current_stream().synchronize if device == "cuda" else lambda: None
    expected, results = engine.run(inputs), engine.run(tensors)
    bound = {name: torch.zeros_like(result) for name, result in results.items()}
    wait()
    binding = session.io_binding()
    for bind, group, host in [
        (binding.bind_input, tensors, inputs),
        (binding.bind_output, bound, expected),
    ]:
        for name, x in group.items():
            bind(name, device, 0, host[name].dtype.type, x.shape, x.data_ptr())
    session.run_with_iobinding(binding)
    on_host = [[x.cpu().numpy() for x in group.values()] for group in (results, bound)]
    for outputs in (session.run(None, inputs), *on_host):
        if not relative_error(outputs, expected.values()) < 1e-2:
            raise ValueError("the interfaces disagree")
    return {
        "Python, NumPy": (False, lambda: engine.run(inputs)),
        "Python, PyTorch": (True, lambda: (engine.run(tensors), wait())),
        "provider": (False, lambda: session.run(None, inputs)),
        "provider, I/O binding": (True, lambda: (session.run_with_iobinding(binding), bound)),
    }


def measure(path: Path, inputs: Arrays, device: str) -> Iterator[list[list[str]]]:
    """Yields nothing once it is ready, and then the rows.

    The interfaces take turns, and each keeps its best median, so that drift favours none.
    """
    calls = _calls(path, inputs, device)
    if device == "cpu":
        peer = runners.onnxruntime_session(path)
        calls["ONNX Runtime alone"] = (False, lambda: peer.run(None, inputs))
    yield []
    seconds = SECONDS[device]
    resident = _native_seconds(path, inputs, device, seconds)
    on_host = (
        resident if device == "cpu" else _native_seconds(path, inputs, device, seconds, "--host-io")
    )
    rounds = [
        [median_seconds(call, seconds / ROUNDS) for _, call in calls.values()]
        for _ in range(ROUNDS)
    ]
    rows = []
    for (name, (stays, _)), best in zip(calls.items(), np.min(rounds, axis=0), strict=True):
        native = resident if stays else on_host
        figures = (f"{figure * 1e6:.1f}" for figure in (native, best, best - native))
        rows.append([path.stem, name, *figures, f"{100 * (best / native - 1):.1f}"])
    yield rows


def write_one_op(path: Path) -> Arrays:
    import onnx

    onnx.save(parse_graph("relu (float[n, 16] x) => (float[n, 16] y) { y = Relu(x) }"), path)
    return {"x": np.linspace(-1, 1, 16, dtype=np.float32)[None]}


def interfaces(device: str, jobs: int) -> None:
    """One call through each interface, beside C++ with the tensors in the same place."""
    models = [*{w.model: None for w in WORKLOADS[device] if w.model.name in ("resnet50", "bert")}]
    export_all(models, jobs)
    with tempfile.TemporaryDirectory() as folder:
        one_op = Path(folder, "relu.onnx")
        cases = [(one_op, write_one_op(one_op)), *((m.onnx(), m.inputs()) for m in models)]
        rows = []
        for wave in waves(cases, jobs):
            processes = [Process(measure, *case, device) for case in wave]
            for process in processes:
                process.receive()
            for process in processes:
                process.resume()
                rows += process.result()
    print_table(["Model", "Interface", "C++, us", "This, us", "Added, us", "Added, %"], rows)
