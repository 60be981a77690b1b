"""Times, errors and memory, the last as the operating system and the driver report it."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MIB = 2**20


def median_seconds(call: Callable[[], object], duration: float) -> float:
    """The median time of `call`, over `duration` seconds that follow a warm-up a fifth as long."""

    def sample(seconds: float, at_least: int) -> list[float]:
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(times) < at_least or time.perf_counter() < deadline:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return times

    sample(duration / 5, 2)
    return statistics.median(sample(duration, 5))


def relative_error(actual: Iterable[NDArray[Any]], expected: Iterable[NDArray[Any]]) -> float:
    """The largest relative L2 error among the outputs; NaN if any output holds one."""
    errors = []
    for got, wanted in zip(actual, expected, strict=True):
        if got.shape != wanted.shape:
            raise ValueError(f"an output has shape {got.shape}, not {wanted.shape}")
        exact = wanted.astype(np.float64)
        errors.append(np.linalg.norm(got - exact) / np.linalg.norm(exact))
    return float(np.max(errors))


@dataclass(frozen=True)
class Footprint:
    """This process's memory in MiB."""

    resident: float
    private: float
    """The part of `resident` that no file backs."""
    device: float
    """What the driver reports as used on the whole GPU, so others must not use it meanwhile."""

    @staticmethod
    def now(device: str) -> Footprint:
        # First, as the first call loads NVML, which must not count as growth.
        on_gpu = _gpu_used() if device == "cuda" else 0.0
        lines = Path("/proc/self/status").read_text().splitlines()
        kib = {key: value.split()[:1] for key, _, value in (line.partition(":") for line in lines)}
        resident, private = (int(kib[key][0]) / 1024 for key in ("VmRSS", "RssAnon"))
        return Footprint(resident, private, on_gpu)

    def __sub__(self, other: Footprint) -> Footprint:
        return Footprint(
            self.resident - other.resident, self.private - other.private, self.device - other.device
        )

    def on(self, device: str) -> float:
        """The figure that counts for models on `device`."""
        return self.device if device == "cuda" else self.resident


def _gpu_used() -> float:
    import pynvml

    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).used / MIB
