"""The backend for `torch.compile`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch._decomp import core_aten_decompositions
from torch._functorch.aot_autograd import aot_module_simplified

from snugrt.torch._graph import Graph
from snugrt.torch._options import parse_options
from snugrt.torch._partition import decompositions, find_unsupported, partition, warn_of
from snugrt.torch._runner import Runner, home_device
from snugrt.torch._weights import Weights

_TUNING_SECONDS = 30
_MODES = (None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


def backend(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compiles one of Dynamo's graphs for inference. Its weights are inputs, so none is copied."""
    if mode not in _MODES:
        raise ValueError(f"unknown mode {mode!r}; the modes are {', '.join(map(str, _MODES[1:]))}")
    tuning = {"tuning_seconds": _TUNING_SECONDS} if "max-autotune" in (mode or "") else {}
    settings = parse_options({**tuning, **(options or {})})
    if (
        settings.weights in ("copy", "take")
        or settings.engine.get("precision") == "fp8"
        or (settings.device, settings.state_dict, settings.dynamic_shapes) != (None, None, None)
    ):
        raise ValueError(
            "torch.compile keeps the weights and shapes to itself: for fp8, device, weights, "
            "state_dict or dynamic_shapes, use snugrt.torch.compile"
        )

    def compile_aten(traced: torch.fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        graph = Graph.of_module(traced)
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            parts = partition(graph, find_unsupported(graph, settings.torch_executed_ops), settings)
            warn_of(parts.fallbacks)
            runner = Runner(parts, Weights(), home_device(graph), True, "torch.compile", settings)
        return make_boxed_func(lambda *inputs: runner(inputs))

    table = decompositions(dict(core_aten_decompositions()), settings.torch_executed_ops)
    with torch.no_grad():
        return aot_module_simplified(module, example_inputs, compile_aten, decompositions=table)
