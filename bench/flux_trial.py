"""What one of `bench.flux`'s processes does: builds FLUX in several ways, and times each."""

from __future__ import annotations

import collections
import contextlib
import gc
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

import snugrt.torch
from bench.flux_model import error, in_float32, random_flux, step_inputs
from bench.measure import MIB, Footprint, median_seconds, sampling
from bench.table import print_table

STREAMING_BUDGET = 12 * 2**30 / 23_802_816_640  # Of the weights: 12 GiB at full size.
SECONDS = 2  # An H100 takes about one to settle at its power limit.
PERIOD = 0.05  # Between samples of memory and of the clock.


def _clock_megahertz() -> int:
    import pynvml

    gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
    return pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM)


class Trial:
    """`build` and `time` take the name of a stage, and return figures by name."""

    def __init__(self, device: str, depth: Sequence[int], seed: int, cache_dir: str) -> None:
        torch.set_grad_enabled(False)
        self._device, self._cache_dir = device, cache_dir
        self._model, self._inputs = random_flux(device, depth, seed), step_inputs(device)
        self._exact = in_float32(self._model, self._inputs)
        torch.cuda.empty_cache()
        start = time.perf_counter()
        self._program = torch.export.export(self._model, (), self._inputs)
        self.export_seconds = time.perf_counter() - start
        self._modules: dict[str, Any] = {}

    def build(self, stage: str) -> dict[str, str]:
        """From the exported program to the first answer."""
        gc.collect()
        torch.cuda.empty_cache()
        snugrt.trim(self._device)
        before = Footprint.now(self._device)
        with sampling(lambda: Footprint.now(self._device) - before, PERIOD) as growth:
            start = time.perf_counter()
            module = self._modules[stage] = self._compile(stage)
            output = self._step(stage)
            ready = time.perf_counter() - start
        figures = {"Error": error(output, self._exact), "Ready, s": f"{ready:.1f}"}
        figures["Host growth, MiB"] = f"{max(sample.private for sample in growth):.0f}"
        figures["Device growth, MiB"] = f"{max(sample.device for sample in growth):.0f}"
        if isinstance(module, snugrt.torch.CompiledModule):
            plans = [engine.plan() for engine in module.engines]
            figures["Scratch, MiB"] = f"{max(plan.scratch_bytes for plan in plans) / MIB:.0f}"
            figures["Engines compiled"] = str(sum(not e.cache_hit for e in module.engines))
            if plans[0].streamed_bytes:
                figures["Copies, ms"] = f"{plans[0].streaming_seconds * 1e3:.1f}"
        return figures

    def time(self, stage: str, profile: bool) -> dict[str, str]:
        """Also drops what was built."""
        with sampling(_clock_megahertz if self._device == "cuda" else int, PERIOD) as clocks:
            seconds = median_seconds(lambda: self._step(stage), SECONDS)
        if profile:
            print_profile(lambda: self._step(stage))
        del self._modules[stage]
        return {
            "Step, ms": f"{seconds * 1e3:.1f}",
            "Clock, MHz": f"{statistics.median(clocks):.0f}",
        }

    def _step(self, stage: str) -> torch.Tensor:
        eager = torch.compiler.set_stance("force_eager") if stage == "eager" else None
        with eager or contextlib.nullcontext():
            output = self._modules[stage](**self._inputs).sample
        output[0, 0, 0].item()  # Waits for it.
        return output

    def _compile(self, stage: str) -> Any:
        if stage == "compiled":
            self._model.compile_repeated_blocks(fullgraph=True)
        if stage in ("eager", "compiled"):
            return self._model
        options: dict[str, Any] = {"device": self._device, "cache_dir": self._cache_dir}
        if stage == "parts":
            options["parts"] = 8
        if stage == "fp8":
            options["precision"] = "fp8"
        if stage in ("fp8", "streaming"):
            options["weights"] = "take" if self._model.device.type == self._device else "copy"
        if stage == "streaming":
            weight_bytes = sum(weight.nbytes for weight in self._model.parameters())
            snugrt.set_budget(int(STREAMING_BUDGET * weight_bytes), self._device)
        return snugrt.torch.compile(self._program, require_full_compilation=True, **options)


def print_profile(step: Callable[[], object]) -> None:
    """Kernels in the order of their first launch. One that starts early also counts its wait."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
    times = collections.defaultdict(list)
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            times[event.name].append(event.device_time)
    rows = [[name, str(len(each)), f"{sum(each) / 1e3:.2f}"] for name, each in times.items()]
    print_table(["Kernel", "Launches", "ms"], rows)
