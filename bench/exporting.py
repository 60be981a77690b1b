"""What the benchmark's networks share on their way from PyTorch to ONNX."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bench.models import Arrays

Axes = dict[str, dict[int, str]]
"""The names of each input's dynamic axes."""


class Wrapper(nn.Module):
    """Calls `function(network, *inputs)`, which picks the network's arguments and outputs."""

    def __init__(self, network: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self.function = network, function

    def forward(self, *inputs: Any) -> Any:
        return self.function(self.network, *inputs)


def transformer(kind: str, hub_name: str, config: dict[str, Any] | None) -> nn.Module:
    """A class of transformers: pretrained, or with random weights if `config` is given."""
    import transformers

    model_class = getattr(transformers, kind)
    if config is None:
        return model_class.from_pretrained(hub_name)
    return model_class(model_class.config_class(**config))


def export(
    network: nn.Module,
    inputs: Arrays,
    path: Path,
    axes: Axes,
    *,
    dynamo: bool,
    outputs: tuple[str, ...] | None = None,
) -> None:
    """With PyTorch's present exporter, or else its older one that traces with TorchScript."""
    options: dict[str, Any] = {"input_names": [*inputs], "output_names": outputs, "dynamo": dynamo}
    if dynamo:
        shapes = tuple(axes.get(name, {}) for name in inputs)
        options |= {"dynamic_shapes": (shapes,), "external_data": False, "verbose": False}
    else:
        options |= {"dynamic_axes": axes, "opset_version": 17}
    example = tuple(map(torch.from_numpy, inputs.values()))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(network.eval().requires_grad_(False), example, path, **options)
