"""The server's throughput under 64 clients on loopback, beside the engine's own."""

from __future__ import annotations

import functools
import importlib
import itertools
import json
import mmap
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bench.measure import MIB, relative_error
from bench.models import Model
from bench.processes import Process, export_all
from bench.table import print_table
from bench.workloads import TOLERANCE

CLIENTS, BATCH = 64, 32
SECONDS = {"cpu": 6.0, "cuda": 0.6}


def _engine_alone(model: Model, length: int, device: str) -> Iterator[Any]:
    """Yields the last output for each client's request, and then the rows a second at full batches, from host memory."""
    import snugrt

    batch = model.inputs((BATCH, length))
    engine = snugrt.compile(
        model.onnx(), device, shapes={name: x.shape for name, x in batch.items()}
    )
    rows = [model.inputs((1, length), seed) for seed in range(CLIENTS)]
    yield [[*engine.run(row).values()][-1].copy() for row in rows]
    while True:
        engine.run(batch)
        start, runs = time.perf_counter(), 0
        while time.perf_counter() - start < SECONDS[device] / 2:
            engine.run(batch)
            runs += 1
        yield runs * BATCH / (time.perf_counter() - start)


def _clients(
    protocol: str, address: str, model: Model, length: int, numbers: range
) -> Iterator[Any]:
    """Pauses when ready, and while a thread for each client calls. Then yields their answers."""
    library = importlib.import_module(f"tritonclient.{protocol}")
    output, running = model.signature.outputs[-1], True

    def call(number: int) -> list[Any]:
        client = library.InferenceServerClient(address)
        distinct: list[Any] = []
        inputs = [
            library.InferInput(name, x.shape, "INT64").set_data_from_numpy(x)
            for name, x in model.inputs((1, length), number).items()
        ]
        wanted = [library.InferRequestedOutput(output)]
        while running:
            answer = client.infer("model", inputs, outputs=wanted).as_numpy(output)
            # Judging them now would take cores from the server.
            if not any(np.array_equal(answer, earlier) for earlier in distinct):
                distinct.append(answer)
        return distinct

    yield None
    with ThreadPoolExecutor(len(numbers)) as pool:
        answers = pool.map(call, numbers)
        yield None
        running = False
        yield [(n, y) for n, own in zip(numbers, answers, strict=True) for y in own]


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


def _under_load(clients: list[Process], sample: Callable[[], Any], seconds: float) -> Any:
    """The change in the sample while the clients call, and their answers."""
    for group in clients:
        group.resume()
    for group in clients:
        group.receive()
    time.sleep(seconds / 3)
    start = sample()
    time.sleep(seconds)
    change = sample() - start
    for group in clients:
        group.resume()
    return change, [answer for group in clients for answer in group.result()]


def serving(device: str, jobs: int) -> None:
    """Sixty-four stock tritonclients, each sending one text at a time to `snugrt serve`."""
    on_gpu = device == "cuda"
    model = Model("bert", half=True, seed=0) if on_gpu else Model("minilm")
    export_all([model], jobs)
    length, count = 384 if on_gpu else 128, max(1, jobs // 2)
    groups = [range(first, CLIENTS, count) for first in range(count)]
    alone, rows = Process(_engine_alone, model, length, device), []
    with tempfile.TemporaryDirectory() as repository, ExitStack() as cleanup:
        cleanup.callback(alone.stop)
        install(Path(repository), "model", model.onnx())
        Path(repository, "model/config.pbtxt").write_text(_config(model, length))
        with started_server(Path(repository), device) as (pid, addresses):
            clients = {
                protocol: [
                    Process(_clients, protocol, addresses[protocol], model, length, g)
                    for g in groups
                ]
                for protocol in ("http", "grpc")
            }
            everyone = [*itertools.chain(*clients.values())]
            for group in everyone:
                cleanup.callback(group.stop)
            expected, *_ = (process.receive() for process in (alone, *everyone))
            sample = functools.partial(_sample, pid, addresses["http"])
            for protocol, own_clients in clients.items():
                change, answers = _under_load(own_clients, sample, SECONDS[device])
                error = relative_error((y for _, y in answers), (expected[n] for n, _ in answers))
                if not error < TOLERANCE[device]:
                    raise ValueError(f"an answer over {protocol} has an error of {error:.1e}")
                alone.resume()
                seconds, served, runs, growth = change
                own, rate = alone.receive(), served / seconds
                figures = (served / runs, rate, own, 100 * rate / own, growth)
                rows.append([model.name, protocol, *(f"{figure:.1f}" for figure in figures)])
    columns = ["Mean batch", "Served/s", "Engine alone/s", "%", "Host RSS"]
    print_table(["Model", "Protocol", *columns], rows)
