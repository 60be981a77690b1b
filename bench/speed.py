"""Error, latency and memory of SnugRT and its peers on each workload."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from bench import runners
from bench.measure import Footprint, median_seconds, relative_error
from bench.processes import Failed, Process, export_all, waves
from bench.table import print_table
from bench.workloads import TOLERANCE, Workload

Outputs = list[NDArray[Any]]


@dataclass
class Result:
    workload: str
    runner: str
    build_seconds: float
    milliseconds: float
    error: float
    host_mib: float
    device_mib: float


def _reference(workload: Workload, device: str) -> Iterator[Outputs]:
    inputs = workload.model.inputs(workload.shape)
    yield runners.REFERENCE[device](workload.model, inputs, device).outputs()


def _measure(workload: Workload, name: str, device: str, duration: float) -> Iterator[Any]:
    inputs = workload.model.inputs(workload.shape)
    runners.import_library(name)
    before, start = Footprint.now("cpu"), time.perf_counter()
    runner = runners.factory(name, device)(workload.model, inputs, device)
    runner.run()
    yield time.perf_counter() - start
    seconds = median_seconds(runner.run, duration)
    host = Footprint.now("cpu") - before
    yield seconds, host.resident, runner.outputs()


class Benchmark:
    """Builds up to `jobs` runners side by side, then times each while the others are paused."""

    def __init__(self, workloads: list[Workload], device: str, jobs: int, duration: float) -> None:
        self.workloads, self.device, self.jobs, self.duration = workloads, device, jobs, duration
        self.references: dict[Workload, Outputs] = {}
        self.results: list[Result] = []
        self.failures: list[str] = []

    def run(self, peers: Sequence[str]) -> None:
        export_all([workload.model for workload in self.workloads], self.jobs)
        for workloads in waves(self.workloads, self.jobs):
            started = {w: Process(_reference, w, self.device) for w in workloads}
            self.references |= {w: process.result() for w, process in started.items()}
        # SnugRT's builds use every core and time kernels, so they do not share the machine.
        for workload in self.workloads:
            self._run_wave([(workload, "snugrt")])
        for wave in waves([(w, peer) for w in self.workloads for peer in peers], self.jobs):
            self._run_wave(wave)

    def _run_wave(self, wave: Sequence[tuple[Workload, str]]) -> None:
        started = {case: Process(_measure, *case, self.device, self.duration) for case in wave}
        built = {}
        for (workload, name), process in started.items():
            try:
                built[workload, name] = process.receive()
            except Failed as failure:
                self.failures.append(f"{workload.name} with {name}: {failure}")
        for (workload, name), build_seconds in built.items():
            try:
                self._time(started[workload, name], workload, name, build_seconds)
            except Failed as failure:
                self.failures.append(f"{workload.name} with {name}: {failure}")

    def _time(self, process: Process, workload: Workload, name: str, build_seconds: float) -> None:
        process.resume()
        seconds, host_mib, outputs = process.receive()
        # The driver cannot always tell processes apart, but it shows what one frees by exiting.
        alive = Footprint.now(self.device)
        process.finish()
        device_mib = (alive - Footprint.now(self.device)).device
        error = relative_error(outputs, self.references[workload])
        print(f"{workload.name} with {name}: {seconds * 1e3:.3f} ms, error {error:.1e}", flush=True)
        if name == "snugrt" and not error < TOLERANCE[self.device]:
            raise Failed(f"wrong result, with a relative error of {error:.1e}")
        self.results.append(
            Result(workload.name, name, build_seconds, seconds * 1e3, error, host_mib, device_mib)
        )

    def report(self) -> None:
        rows, speedups = [], []
        for workload in self.workloads:
            results = [result for result in self.results if result.workload == workload.name]
            peers = [result.milliseconds for result in results if result.runner != "snugrt"]
            for result in results:
                verdict = ""
                if result.runner == "snugrt" and peers:
                    speedups.append(min(peers) / result.milliseconds)
                    verdict = f"{speedups[-1]:.2f}x ({workload.target}x)"
                rows.append([*self._cells(result), verdict])
        memory = ["Host MiB", "Device MiB"] if self.device == "cuda" else ["Host MiB"]
        print()
        print_table(
            ["Workload", "Runner", "ms", "Error", "Build s", *memory, "Speed-up (target)"], rows
        )
        if speedups:
            mean = statistics.geometric_mean(speedups)
            print(
                f"Geometric mean of the speed-ups over the fastest peer that was run: {mean:.2f}x"
            )
        for failure in self.failures:
            print(f"FAILED {failure}")

    def _cells(self, result: Result) -> list[str]:
        return [
            result.workload,
            result.runner,
            f"{result.milliseconds:.3f}",
            f"{result.error:.1e}",
            f"{result.build_seconds:.1f}",
            f"{result.host_mib:.0f}",
            *([f"{result.device_mib:.0f}"] if self.device == "cuda" else []),
        ]
