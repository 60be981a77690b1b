"""Memory failures that users of other runtimes reported, replayed with SnugRT and a peer.

Every figure is the growth of a fresh process, as the OS or the driver reports it, in MiB.
"""

from __future__ import annotations

import gc
import importlib
import itertools
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bench import runners
from bench.measure import MIB, Footprint, trim_heap
from bench.models import Arrays, Model, parse_graph
from bench.processes import Process, export_all, side_by_side
from bench.table import print_table
from bench.workloads import WORKLOADS

PEER = {"cpu": "onnxruntime", "cuda": "eager"}


def _model(name: str, device: str) -> Model:
    return next(w.model for w in WORKLOADS[device] if w.model.name == name)


def _baseline(runner: str, device: str) -> Footprint:
    """The process with its library loaded and its GPU context open, and no model."""
    runners.import_library(runner)
    if runner == "eager":
        import torch

        torch.cuda.synchronize()
    elif device == "cuda":
        importlib.import_module("snugrt").describe_device(device)
    trim_heap()
    return Footprint.now(device)


def _cells(growth: Footprint, device: str, digits: int = 1) -> list[str]:
    figures = [growth.resident, growth.private, *([growth.device] if device == "cuda" else [])]
    return [f"{figure:.{digits}f}" for figure in figures]


def _each(growth: Footprint, count: int) -> Footprint:
    return Footprint(growth.resident / count, growth.private / count, growth.device / count)


def _columns(device: str) -> list[str]:
    return ["Host RSS", "Host private", *(["Device"] if device == "cuda" else [])]


def _open_model(model: Model, inputs: Arrays, runner: str, device: str) -> Callable[[], object]:
    if runner != "snugrt":
        return runners.factory(runner, device)(model, inputs, device).run
    import snugrt

    engine = snugrt.compile(model.onnx(), device, shapes={"x": model.shape})
    x = inputs["x"] if device == "cpu" else snugrt.tensor(inputs["x"], device)
    return lambda: engine.run({"x": x})


def _hold_all(models: list[Model], runner: str, device: str) -> Iterator[list[Footprint]]:
    inputs = models[0].inputs()
    before, held, growth = _baseline(runner, device), [], []
    for model in models:
        held.append(_open_model(model, inputs, runner, device))
        for _ in range(2):  # A second run may record a graph, or a pattern of allocations.
            held[-1]()
        gc.collect()
        growth.append(Footprint.now(device) - before)
    yield growth


def _further_context(model: Model, device: str) -> Iterator[tuple[int, Footprint]]:
    """What stays of each run that overlaps with others, once its scratch has gone back."""
    import snugrt

    threads = 8
    engine = snugrt.compile(model.onnx(), device, shapes={"x": model.shape})
    inputs = {name: snugrt.tensor(array, device) for name, array in model.inputs().items()}
    together = threading.Barrier(threads)

    def work(turn: AbstractContextManager[object]) -> None:
        together.wait()
        for _ in range(1 if device == "cpu" else 30):
            with turn:
                engine.run(inputs)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, threads * [threading.Lock()]))
        snugrt.trim(device)
        before = _baseline("snugrt", device)
        list(pool.map(work, threads * [nullcontext()]))
        scratch = sum(row.bytes for row in snugrt.memory(device).rows if row.purpose == "scratch")
        contexts = scratch // engine.plan().scratch_bytes
        snugrt.trim(device)
        yield contexts - 1, _each(Footprint.now(device) - before, contexts - 1)


def ten_models(device: str, jobs: int) -> None:
    """Ten 512x512 segmentation models with different weights, all loaded and run in turn."""
    firsts = [_model(name, device) for name in ("lraspp", "deeplabv3")]
    tens = {first: [replace(first, variant=n) for n in range(10)] for first in firsts}
    export_all(firsts, jobs)
    export_all([*itertools.chain(*tens.values())], jobs)
    cases = [*itertools.product(firsts, ("snugrt", PEER[device]))]
    calls = [(_hold_all, tens[first], runner, device) for first, runner in cases]
    rows = []
    for (first, runner), growth in zip(cases, side_by_side(calls, jobs), strict=True):
        further = _each(growth[9] - growth[0], 9)
        for loaded, figures in (("1", growth[0]), ("10", growth[9]), ("each further", further)):
            rows.append([first.name, runner, loaded, *_cells(figures, device)])
    count, context = Process(_further_context, firsts[0], device).result()
    rows.append(
        ["lraspp", "snugrt", f"each of {count} further contexts", *_cells(context, device, 2)]
    )
    print_table(["Model", "Runner", "Loaded", *_columns(device)], rows)
    sizes = (f"{first.name} {first.path.stat().st_size / MIB:.1f} MiB" for first in firsts)
    print(f"The models' files: {', '.join(sizes)}.\n")


def _after_opening(how: str, device: str, engine_file: Path) -> Iterator[Footprint]:
    import snugrt

    model = _model("resnet50", device)
    inputs = model.inputs()
    before = _baseline("snugrt", device)
    if how == "build":
        shapes = {name: array.shape for name, array in inputs.items()}
        engine = snugrt.compile(model.onnx(), device, shapes=shapes, cache=False, tuning_seconds=5)
    else:
        engine = snugrt.load(engine_file, device, cache=False)
    for _ in range(3):
        engine.run(inputs)
    growth = Footprint.now(device) - before
    if how == "build":
        engine.save(engine_file)
    yield growth


def _after_session(cache: Path, device: str) -> Iterator[Footprint]:
    import snugrt

    model = _model("resnet50", device)
    inputs = model.inputs()
    before = _baseline("onnxruntime", device)
    session = snugrt.ort.session(model.onnx(), device, cache_dir=cache)
    for _ in range(3):
        session.run(None, inputs)
    yield Footprint.now(device) - before


def build_residue(device: str, jobs: int) -> None:
    """A process that built ResNet-50, tuning included, beside one that loaded the saved engine."""
    model = _model("resnet50", device)
    export_all([model], jobs)
    with tempfile.TemporaryDirectory() as folder:
        engine_file, session = (
            Path(folder, "engine.snug"),
            (_after_session, Path(folder, "cache"), device),
        )
        built, loaded = (
            side_by_side([(_after_opening, how, device, engine_file), session], jobs)
            for how in ("build", "load")
        )
    rows = []
    for runner, build, load in zip(("snugrt", "provider"), built, loaded, strict=True):
        for when, growth in (
            ("after the build", build),
            ("after a load", load),
            ("the residue", build - load),
        ):
            rows.append([f"{runner}, {when}", *_cells(growth, device)])
    (growth,) = Process(_hold_all, [model], PEER[device], device).result()
    rows.append([PEER[device], *_cells(growth, device)])
    print_table(["Process", *_columns(device)], rows)


CHAIN_TOKENS, CHAIN_WIDTH = 4096, 256
CHAIN_HIDDEN_WIDTHS = (1024, 2048, 3072, 4096, 4096, 3072, 2048, 1024)


def _chain_weights(part: int) -> list[Any]:
    random, hidden = np.random.default_rng(part), CHAIN_HIDDEN_WIDTHS[part]
    shapes = [(CHAIN_WIDTH, hidden), (hidden, CHAIN_WIDTH)]
    return [random.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in shapes]


def _write_chain(folder: Path) -> list[Path]:
    import onnx

    paths = [folder / f"part{part}.onnx" for part in range(len(CHAIN_HIDDEN_WIDTHS))]
    for part, path in enumerate(paths):
        model = parse_graph(f"""
            part (float[tokens, {CHAIN_WIDTH}] x) => (float[tokens, {CHAIN_WIDTH}] y) {{
                wide = MatMul(x, up)  active = Relu(wide)  narrow = MatMul(active, down)
                y = Add(x, narrow)
            }}""")
        weights = map(onnx.numpy_helper.from_array, _chain_weights(part), ("up", "down"))
        model.graph.initializer.extend(weights)
        onnx.save(model, path)
    return paths


def _open_part(runner: str, device: str, path: Path, part: int) -> Callable[[Any], Any]:
    if runner == "snugrt":
        import snugrt

        engine = snugrt.compile(path, device, shapes={"x": (CHAIN_TOKENS, CHAIN_WIDTH)})
        return lambda x: engine.run({"x": x})["y"]
    if runner == "onnxruntime":
        session = runners.onnxruntime_session(path)
        return lambda x: session.run(None, {"x": x})[0]
    import torch

    up, down = (torch.from_numpy(weight).cuda() for weight in _chain_weights(part))
    return lambda x: x + (x @ up).relu() @ down


def _run_chain(paths: list[Path], runner: str, device: str) -> Iterator[Footprint]:
    before = _baseline(runner, device)
    parts = [_open_part(runner, device, path, part) for part, path in enumerate(paths)]
    x: Any = np.ones((CHAIN_TOKENS, CHAIN_WIDTH), np.float32)
    if runner == "eager":
        x = importlib.import_module("torch").from_numpy(x).cuda()
    elif device == "cuda":
        x = importlib.import_module("snugrt").tensor(x, device)
    for part in itertools.chain(parts, parts, parts):
        x = part(x)
    yield Footprint.now(device) - before


def chained_engines(device: str, jobs: int) -> None:
    """A network split into eight engines that run back to back."""
    with tempfile.TemporaryDirectory() as folder:
        paths = _write_chain(Path(folder))
        names = ("snugrt", PEER[device])
        found = side_by_side([(_run_chain, paths, name, device) for name in names], jobs)
        rows = [[name, *_cells(growth, device)] for name, growth in zip(names, found, strict=True)]
        weights = sum(path.stat().st_size for path in paths) / MIB
    print_table(["Runner", *_columns(device)], rows)
    scratch = [4 * CHAIN_TOKENS * hidden / MIB for hidden in CHAIN_HIDDEN_WIDTHS]
    print(
        f"The weights take {weights:.0f} MiB. The largest part's hidden layer takes "
        f"{max(scratch):.0f} MiB, and all eight together {sum(scratch):.0f} MiB.\n"
    )
