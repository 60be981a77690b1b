"""cuBLASLt and cuDNN beside SnugRT's kernels, layer by layer. It needs a GPU.

    snugrt_kernels time | python bench/kernels/libraries.py

A library does only as much of a layer's epilogue as PyTorch lets it fuse, and the rest is not charged to it.
"""

from __future__ import annotations

import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import torch

DTYPES = {0: torch.float16, 1: torch.bfloat16, 2: torch.float32}
DEFAULTS = {"groups": 1, "m": 1, "size": 1, "taps": 1, "stride": 1, "dilation": 1, "count": 1}
GRAPH_MICROSECONDS = 250


@dataclass(frozen=True)
class Layer:
    """A line that `snugrt_kernels time` printed."""

    model: str
    case: str
    microseconds: float

    def __getitem__(self, field: str) -> int:
        given = dict(item.split("=") for item in self.case.split(","))
        return int(given.get(field, DEFAULTS.get(field, 0)))


def library_call(layer: Layer, device: str) -> Callable[[], object]:
    def random(*shape: int) -> torch.Tensor:
        return torch.empty(shape, dtype=DTYPES[layer["type"]], device=device).uniform_(-1, 1)

    m, n, k = layer["m"], layer["n"], layer["k"]
    if layer["rank"] == 2:
        x = random(m, layer["size"], layer["size"], k).permute(0, 3, 1, 2)
        filters = random(n, layer["taps"], layer["taps"], k).permute(0, 3, 1, 2)
        window = layer["stride"], layer["pad"], layer["dilation"]
        return lambda: torch.nn.functional.conv2d(x, filters, None, *window)
    a, b, bias, y = random(m, k), random(n, k).T / math.sqrt(k), random(n), random(m, n)
    if layer["residual"]:
        return lambda: y.addmm_(a, b)
    if layer["activation"]:
        return lambda: torch._addmm_activation(bias, a, b, use_gelu=layer["activation"] == 2, out=y)
    return lambda: torch.addmm(bias, a, b, out=y)


@cache
def side_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def library_microseconds(layer: Layer) -> float:
    """As SnugRT's kernels are timed: what a call adds to a graph that repeats it."""
    repeats = max(int(GRAPH_MICROSECONDS / (layer.microseconds + 3)), 3)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(side_stream()):
        call = library_call(layer, "cuda")
        call()
        graph.capture_begin()
        for _ in range(repeats):
            call()
        graph.capture_end()
        ends = [torch.cuda.Event(enable_timing=True) for _ in range(4)]
        for end in ends:
            graph.replay()
            end.record()
        ends[-1].synchronize()
    rounds: list[float] = [ends[i].elapsed_time(ends[i + 1]) for i in range(3)]
    return statistics.median(rounds) * 1e3 / repeats


def layers_in(lines: Iterable[str]) -> list[Layer]:
    """Each with its first tactic, which is the one that an untuned build takes."""
    layers: dict[tuple[str, str], Layer] = {}
    for model, case, _, microseconds, *_, verdict in map(str.split, lines):
        layer = Layer(model, case, float(microseconds))
        if verdict == "ok" and layer["type"] in DTYPES:
            layers.setdefault((model, case), layer)
    return list(layers.values())


def main() -> None:
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    times = defaultdict(list)
    for layer in layers_in(sys.stdin):
        ours, theirs = layer.microseconds, library_microseconds(layer)
        print(f"{layer.model} {layer.case}: SnugRT {ours:.1f} us, library {theirs:.1f}", flush=True)
        times[layer.model].append((ours * layer["count"], theirs * layer["count"]))
    for model, pairs in times.items():
        ours, theirs = map(sum, zip(*pairs, strict=True))
        gain = 1 - sum(map(min, pairs)) / ours
        print(
            f"{model}: SnugRT {ours:.0f} us, libraries {theirs:.0f}; "
            f"the faster for each layer would save {gain:.1%}"
        )


if __name__ == "__main__":
    main()
