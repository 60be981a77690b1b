"""One step of FLUX.1-dev's transformer, with random weights: `python -m bench.flux --help`.

On a GPU it is full size, with 4,096 image and 512 text tokens. On the CPU it is made small.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import functools
import gc
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from diffusers import FluxTransformer2DModel

import snugrt
from bench.measure import MIB, Footprint, median_seconds
from bench.table import print_table

FULL_DEPTH = (19, 38)
STREAMING_BUDGET = 12 / 22.2  # Of the weights: 12 GiB at full size.


def random_flux(device: str, depth: Sequence[int], seed: int) -> Any:
    sizes = {"num_layers": depth[0], "num_single_layers": depth[1]}
    sizes["num_attention_heads"] = 24 if device == "cuda" else 2
    with torch.device("meta"):
        model = FluxTransformer2DModel(**sizes, guidance_embeds=True)
    torch.nn.Module.to(model, torch.bfloat16).to_empty(device=device)
    torch.manual_seed(seed)
    for layer in model.modules():
        if hasattr(layer, "reset_parameters"):
            layer.reset_parameters()
    return model.eval().requires_grad_(False)


def step_inputs(device: str) -> dict[str, torch.Tensor]:
    side, words = (64, 512) if device == "cuda" else (8, 16)
    torch.manual_seed(0)
    inputs = {
        "hidden_states": torch.randn(1, side * side, 64),
        "encoder_hidden_states": torch.randn(1, words, 4096),
        "pooled_projections": torch.randn(1, 768),
        # The model multiplies these two by 1,000 in its own type, which is exact for them.
        "timestep": torch.tensor([0.5]),
        "guidance": torch.tensor([4.0]),
        "img_ids": torch.cartesian_prod(torch.arange(1), torch.arange(side), torch.arange(side)),
        "txt_ids": torch.zeros(words, 3),
    }
    return {name: x.to(device, torch.bfloat16) for name, x in inputs.items()}


def in_float32(model: Any, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    """Widens one layer at a time, so that the whole depth fits."""

    def convert(dtype: torch.dtype, layer: torch.nn.Module, *_: Any) -> None:
        layer.to(dtype)

    with contextlib.ExitStack() as hooks:
        for layer in (layer for layer in model.modules() if layer._parameters):
            widen, narrow = (functools.partial(convert, t) for t in (torch.float32, torch.bfloat16))
            hooks.enter_context(layer.register_forward_pre_hook(widen))
            hooks.enter_context(layer.register_forward_hook(narrow))
        return model(**{name: x.float() for name, x in inputs.items()}).sample


@contextlib.contextmanager
def footprints(device: str) -> Iterator[list[Footprint]]:
    """The growth of the process, sampled every 50 ms."""
    torch.cuda.empty_cache()
    before, samples, finished = Footprint.now(device), [], threading.Event()

    def sample() -> None:
        while not finished.wait(0.05):
            samples.append(Footprint.now(device) - before)

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        finished.set()
        thread.join()
        samples.append(Footprint.now(device) - before)


class Trial:
    """Each of `STAGES` is a method that prints a line. The last two take the model's weights."""

    STAGES = ("bf16", "parts", "eager", "compiled", "fp8", "streaming")

    def __init__(self, device: str, depth: Sequence[int], seed: int, cache_dir: str) -> None:
        self.device, self.cache_dir, self.profiles = device, cache_dir, False
        self.model, self.inputs = random_flux(device, depth, seed), step_inputs(device)
        self.exact = in_float32(self.model, self.inputs)
        start = time.perf_counter()
        self.program = torch.export.export(self.model, (), self.inputs)
        print(f"Exported in {time.perf_counter() - start:.1f} s.", flush=True)

    def measure(self, name: str, build: Callable[[], Any]) -> Any:
        def step() -> torch.Tensor:
            output = module(**self.inputs).sample
            output[0, 0, 0].item()  # Waits for it.
            return output

        with footprints(self.device) as growth:
            start = time.perf_counter()
            module = build()
            output = step()
            ready = time.perf_counter() - start
        figures = {
            "ready": f"{ready:.1f} s",
            "error": f"{(output - self.exact).norm() / self.exact.norm():.2e}",
            "step": f"{median_seconds(step, 1.0) * 1e3:.1f} ms",
            "peak private host growth": f"{max(sample.private for sample in growth):.0f} MiB",
            "peak device growth": f"{max(sample.device for sample in growth):.0f} MiB",
        }
        if isinstance(module, snugrt.torch.CompiledModule):
            plans = [engine.plan() for engine in module.engines]
            figures["scratch"] = f"{max(plan.scratch_bytes for plan in plans) / MIB:.0f} MiB"
            figures["compiled"] = "nothing" if module.cache_hit else f"{len(plans)} engines"
        print(f"{name}:", ", ".join(map(" ".join, figures.items())), flush=True)
        if self.profiles and isinstance(module, snugrt.torch.CompiledModule):
            print_profile(step)
        return module

    def snugrt(self, name: str, **options: Any) -> Any:
        options |= {
            "device": self.device,
            "cache_dir": self.cache_dir,
            "require_full_compilation": True,
        }
        gc.collect()
        snugrt.trim(self.device)
        return self.measure(name, lambda: snugrt.torch.compile(self.program, **options))

    def take_once(self) -> str:
        return "take" if self.model.device.type == self.device else "copy"

    def bf16(self) -> None:
        self.snugrt("SnugRT, bf16")

    def parts(self) -> None:
        self.snugrt("SnugRT, bf16, in eight parts", parts=8)

    def fp8(self) -> None:
        self.snugrt("SnugRT, fp8", precision="fp8", weights=self.take_once())

    def eager(self) -> None:
        self.measure("PyTorch, eager", lambda: self.model)

    def compiled(self) -> None:
        self.model.compile_repeated_blocks(fullgraph=True)
        self.measure("PyTorch, compiled a block at a time", lambda: self.model)

    def streaming(self) -> None:
        budget = int(STREAMING_BUDGET * sum(x.nbytes for x in self.model.parameters()))
        snugrt.set_budget(budget, self.device)
        name = f"SnugRT, bf16, under a budget of {budget / MIB:.0f} MiB"
        plan = self.snugrt(name, weights=self.take_once()).engines[0].plan()
        copies = f"{plan.streamed_bytes / MIB:.0f} MiB in {plan.streaming_seconds * 1e3:.0f} ms"
        print(f"  Each step copies {copies}.", flush=True)
        snugrt.set_budget(None, self.device)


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


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.flux", description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=Trial.STAGES, default=Trial.STAGES)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--depth", type=int, nargs=2, default=FULL_DEPTH, help="double, single")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cache-dir", help="by default a new, empty one")
    parser.add_argument("--profile", action="store_true", help="list SnugRT's kernels")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as empty, torch.no_grad():
        trial = Trial(
            arguments.device, arguments.depth, arguments.seed, arguments.cache_dir or empty
        )
        trial.profiles = arguments.profile
        for stage in Trial.STAGES:
            if stage in arguments.stages:
                getattr(trial, stage)()


if __name__ == "__main__":
    main()
