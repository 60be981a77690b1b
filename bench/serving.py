"""The server's throughput under 64 clients on loopback, beside the engine's own."""

from __future__ import annotations

import importlib
import json
import mmap
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bench.measure import MIB, relative_error
from bench.models import Arrays, Model
from bench.processes import Process, export_all
from bench.table import print_table
from bench.workloads import TOLERANCE

CLIENTS, BATCH = 64, 32
SECONDS = {"cpu": 6.0, "cuda": 1.0}
Case = tuple[Arrays, Any]
"""A request's inputs, and the last output that they should give."""


def _engine_alone(model: Model, length: int, device: str) -> Iterator[Any]:
    """Yields each client's case, and then the rows a second at full batches, from host memory."""
    import snugrt

    batch = model.inputs((BATCH, length))
    engine = snugrt.compile(
        model.onnx(), device, shapes={name: x.shape for name, x in batch.items()}
    )
    rows = [model.inputs((1, length), seed) for seed in range(CLIENTS)]
    yield [(row, [*engine.run(row).values()][-1].copy()) for row in rows]
    while True:
        engine.run(batch)
        start, runs = time.perf_counter(), 0
        while time.perf_counter() - start < SECONDS[device] / 2:
            engine.run(batch)
            runs += 1
        yield runs * BATCH / (time.perf_counter() - start)


def _clients(protocol: str, address: str, output: str, cases: list[Case]) -> Iterator[float]:
    """Calls the server from a thread for each case until resumed, then yields the worst error."""
    library = importlib.import_module(f"tritonclient.{protocol}")
    running = True

    def call(case: Case) -> float:
        client = library.InferenceServerClient(address)
        distinct: list[Any] = []
        inputs = [library.InferInput(name, x.shape, "INT64") for name, x in case[0].items()]
        for described, x in zip(inputs, case[0].values(), strict=True):
            described.set_data_from_numpy(x)
        wanted = [library.InferRequestedOutput(output)]
        while running:
            answer = client.infer("model", inputs, outputs=wanted).as_numpy(output)
            # Judging them now would take cores from the server.
            if not any(np.array_equal(answer, earlier) for earlier in distinct):
                distinct.append(answer)
        return relative_error(distinct, len(distinct) * [case[1]])

    with ThreadPoolExecutor(len(cases)) as pool:
        errors = pool.map(call, cases)
        yield 0.0
        running = False
        yield float(np.max([*errors]))


def _sample(pid: int, address: str) -> Any:
    """The time, the rows and runs so far, and the resident set, just after a run has ended."""
    from tritonclient.http import InferenceServerClient

    client, first = InferenceServerClient(address), None
    while True:
        (now,) = client.get_inference_statistics("model")["model_stats"]
        rows, runs = now["inference_count"], now["execution_count"]
        if first is not None and runs > first:
            resident = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE / MIB
            return np.array([time.perf_counter(), rows, runs, resident])
        first = runs
        time.sleep(0.01)


def install(repository: Path, name: str, model: Path) -> None:
    (repository / name / "1").mkdir(parents=True)
    shutil.copy(model, repository / name / f"1/model{model.suffix}")


@contextmanager
def started_server(
    repository: Path, device: str, *options: str
) -> Iterator[tuple[int, dict[str, str]]]:
    """Gives its process id, and its addresses by protocol."""
    command = ["snugrt", "serve", str(repository), f"--device={device}", "--json", *options]
    command += ["--http-port=0", "--grpc-port=0"]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as server,
    ):
        try:
            assert server.stdout
            yield server.pid, json.loads(server.stdout.readline())
        except Exception:
            log.seek(0)
            print(log.read(), file=sys.stderr)
            raise
        finally:
            server.terminate()


def _config(model: Model, length: int) -> str:
    lines = [f"max_batch_size: {BATCH}", "dynamic_batching { max_queue_delay_microseconds: 50000 }"]
    for name in model.signature.inputs:
        lines.append(f'input {{ name: "{name}" data_type: TYPE_INT64 dims: {length} }}')
    return "\n".join(lines)


def serving(device: str, jobs: int) -> None:
    """Sixty-four stock tritonclients, each sending one text at a time to `snugrt serve`."""
    on_gpu = device == "cuda"
    model = Model("bert", half=True, seed=0) if on_gpu else Model("minilm")
    export_all([model], jobs)
    length = 384 if on_gpu else 128
    alone = Process(_engine_alone, model, length, device)
    cases, groups, rows = alone.receive(), max(1, jobs // 2), []
    with tempfile.TemporaryDirectory() as repository:
        install(Path(repository), "model", model.onnx())
        Path(repository, "model/config.pbtxt").write_text(_config(model, length))
        with started_server(Path(repository), device) as (pid, addresses):
            for protocol in ("http", "grpc"):
                place = (protocol, addresses[protocol], model.signature.outputs[-1])
                clients = [Process(_clients, *place, cases[i::groups]) for i in range(groups)]
                for group in clients:
                    group.receive()
                time.sleep(SECONDS[device] / 3)
                start = _sample(pid, addresses["http"])
                time.sleep(SECONDS[device])
                seconds, served, runs, growth = _sample(pid, addresses["http"]) - start
                for group in clients:
                    group.resume()
                error = np.max([group.result() for group in clients])
                if not error < TOLERANCE[device]:
                    raise ValueError(f"an answer over {protocol} has an error of {error:.1e}")
                alone.resume()
                own, rate = alone.receive(), served / seconds
                figures = (served / runs, rate, own, 100 * rate / own, growth)
                rows.append([model.name, protocol, *(f"{figure:.1f}" for figure in figures)])
    alone.finish()
    columns = ["Mean batch", "Served/s", "Engine alone/s", "%", "Host RSS"]
    print_table(["Model", "Protocol", *columns], rows)
