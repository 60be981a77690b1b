"""Times, errors and memory, the last as the operating system and the driver report it."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

MIB = 2**20
T = TypeVar("T")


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
    """What the driver reports for this process on the GPU, its context included."""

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


def _has_gpu_context() -> bool:
    flags, active = ctypes.c_uint(), ctypes.c_int()
    driver = ctypes.CDLL("libcuda.so.1")
    driver.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(active))
    return bool(active.value)


def trim_heap() -> None:
    """For before a baseline: free heap that is still resident would hide growth."""
    ctypes.CDLL(None).malloc_trim(0)


@functools.cache
def _process_lister() -> Callable[[], list[Any]]:
    import pynvml

    pynvml.nvmlInit()
    gpus = [*map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))]

    def users() -> list[Any]:
        return [user for gpu in gpus for user in pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)]

    users()
    trim_heap()  # NVML's start leaves megabytes there.
    return users


def _gpu_used() -> float:
    users = _process_lister()()
    own = [user.usedGpuMemory for user in users if user.pid == os.getpid()]
    if not own and _has_gpu_context():
        return math.nan  # The driver knows it by another number, as in some containers.
    return sum(own) / MIB


@contextmanager
def sampling(read: Callable[[], T], period: float) -> Iterator[list[T]]:
    """What `read` gives every `period` seconds, on another thread, and once more at the end."""
    samples: list[T] = []
    finished = threading.Event()

    def sample() -> None:
        while not finished.wait(period):
            samples.append(read())

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        finished.set()
        thread.join()
    samples.append(read())
