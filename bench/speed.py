"""Error, latency and memory of SnugRT and its peers on each workload."""

from __future__ import annotations

import itertools
import os
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from bench import runners
from bench.measure import Footprint, median_seconds, relative_error
from bench.processes import Failed, Process, export_all, waves
from bench.table import print_table
from bench.workloads import TOLERANCE, Workload

Outputs = list[NDArray[Any]]
Case = tuple[Workload, str]
"""A workload, and the name of its runner."""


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
    before, start = Footprint.now(device), time.perf_counter()
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["SNUGRT_CACHE_DIR"] = empty_cache
        runner = runners.factory(name, device)(workload.model, inputs, device)
    runner.run()
    yield time.perf_counter() - start
    seconds = median_seconds(runner.run, duration)
    yield seconds, Footprint.now(device) - before, runner.outputs()


class Benchmark:
    """Builds up to `jobs` runners side by side, then times each while the others are paused."""

    def __init__(
        self, device: str, ours: list[str], peers: list[str], jobs: int, duration: float
    ) -> None:
        self.device, self.ours, self.peers = device, ours, peers
        self.jobs, self.duration = jobs, duration
        self.results: list[Result] = []
        self.failures: list[str] = []

    def run(self, workloads: list[Workload], pause: bool = False) -> None:
        export_all([workload.model for workload in workloads], self.jobs)
        for wave in waves(workloads, max(1, self.jobs // max(1, len(self.peers)))):
            # SnugRT's builds use many cores each, so few of them share the machine.
            built = self._build(wave, self.ours, max(1, self.jobs // 8))
            references = {w: Process(_reference, w, self.device) for w in wave}
            expected = {w: process.result() for w, process in references.items()}
            built |= self._build(wave, self.peers, self.jobs)
            if pause:
                input("Built. Press Enter to time.\n")
            for case in itertools.product(wave, self.ours + self.peers):
                if case in built:
                    with self._noting_failure(case):
                        self._time(case, *built[case], expected[case[0]])

    @contextmanager
    def _noting_failure(self, case: Case) -> Iterator[None]:
        try:
            yield
        except Failed as failure:
            self.failures.append(f"{case[0].name} with {case[1]}: {failure}")

    def _build(
        self, workloads: Sequence[Workload], names: list[str], at_once: int
    ) -> dict[Case, tuple[Process, float]]:
        """Each runner's paused process, and the seconds that its build took."""
        built = {}
        for wave in waves([*itertools.product(workloads, names)], at_once):
            started = {case: Process(_measure, *case, self.device, self.duration) for case in wave}
            for case, process in started.items():
                with self._noting_failure(case):
                    built[case] = process, process.receive()
        return built

    def _time(self, case: Case, process: Process, build_seconds: float, expected: Outputs) -> None:
        workload, name = case
        process.resume()
        seconds, growth, outputs = process.receive()
        process.finish()
        error = relative_error(outputs, expected)
        print(f"{workload.name} with {name}: {seconds * 1e3:.3f} ms, error {error:.1e}", flush=True)
        if name in self.ours and not error < TOLERANCE[self.device]:
            raise Failed(f"wrong result, with a relative error of {error:.1e}")
        figures = build_seconds, seconds * 1e3, error, growth.resident, growth.device
        self.results.append(Result(workload.name, name, *figures))

    def report(self, workloads: list[Workload]) -> None:
        rows, speedups = [], defaultdict(list)
        for workload in workloads:
            results = [result for result in self.results if result.workload == workload.name]
            peers = [result.milliseconds for result in results if result.runner in self.peers]
            for result in results:
                verdict = ""
                if result.runner == "snugrt" and peers:
                    speedup = min(peers) / result.milliseconds
                    speedups[workload.group].append(speedup)
                    verdict = f"{speedup:.2f}x ({workload.target}x)"
                rows.append([*self._cells(result), verdict])
        memory = ["Host MiB", "Device MiB"] if self.device == "cuda" else ["Host MiB"]
        print()
        print_table(
            ["Workload", "Runner", "ms", "Error", "Build s", *memory, "Speed-up (target)"], rows
        )
        for group, ratios in speedups.items():
            mean = statistics.geometric_mean(ratios)
            print(f"Geometric mean over the fastest peer that was run, {group}: {mean:.2f}x")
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
