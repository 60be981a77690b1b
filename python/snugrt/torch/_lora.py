"""Reads low-rank adapters, as PEFT, diffusers and Kohya's scripts save them."""

from __future__ import annotations

import dataclasses
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

import snugrt._core as _core

_KEY = re.compile(
    r"(?P<layer>.+?)\.(?:(?P<down>lora_A|lora[._]down)|(?P<up>lora_B|lora[._]up)|(?P<alpha>alpha$))"
    r"(?:(?:\.\w+)?\.weight)?"
)


@dataclasses.dataclass
class Lora:
    factors: dict[str, tuple[torch.Tensor, torch.Tensor, float]]
    """By weight: up, down, and what their product is multiplied by."""

    def add_to(self, name: str, weight: torch.Tensor) -> None:
        if name in self.factors:
            up, down, scale = self.factors[name]
            weight.add_((up.to(weight) @ down.to(weight)).view(weight.shape), alpha=scale)


def saved_config(path: Path) -> dict[str, Any]:
    """PEFT's settings: beside the file as PEFT saves them, or in its header as diffusers does."""
    beside = (path if path.is_dir() else path.parent) / "adapter_config.json"
    if beside.exists():
        return json.loads(beside.read_text())
    if path.suffix != ".safetensors":
        return {}
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    return json.loads(header.get("__metadata__", {}).get("lora_adapter_metadata", "{}"))


def _configured_scale(config: Mapping[str, Any], layer: str, rank: int) -> float:
    def setting(name: str, default: Any) -> Any:
        # Diffusers puts the component's name before each setting.
        return config.get(f"{layer.partition('.')[0]}.{name}", config.get(name)) or default

    patterns = setting("alpha_pattern", {}).items()
    matches = (alpha for pattern, alpha in patterns if re.fullmatch(rf"(.*\.)?({pattern})", layer))
    alpha = next(matches, setting("lora_alpha", rank))
    return alpha / (math.sqrt(rank) if setting("use_rslora", False) else rank)


def _finder(names: Iterable[str]) -> Callable[[str], str]:
    """Files put a prefix before the module's names, and some write underscores for dots."""
    flat = {name.removesuffix(".weight").replace(".", "_"): name for name in names}

    def find(layer: str) -> str:
        words = layer.replace(".", "_").split("_")
        for start in range(len(words)):
            if name := flat.get("_".join(words[start:])):
                return name
        raise _core.Error(f"cannot merge the LoRA: the model has no layer {layer!r}")

    return find


def parse_lora(
    tensors: Mapping[str, torch.Tensor],
    config: Mapping[str, Any],
    shapes: Mapping[str, torch.Size],
    scale: float,
) -> Lora:
    """Raises Error unless every tensor is used, and fits the weight that it names."""
    layers: dict[str, dict[str, torch.Tensor]] = {}
    for key, tensor in tensors.items():
        match = _KEY.fullmatch(key)
        if match is None:
            raise _core.Error(f"cannot merge the LoRA: {key!r} is no factor and no alpha")
        layers.setdefault(match["layer"], {})[str(match.lastgroup)] = tensor
    if not layers:
        raise _core.Error("cannot merge the LoRA: it holds no tensors")

    find, factors = _finder(shapes), {}
    for layer, found in layers.items():
        if not {"up", "down"} <= found.keys():
            raise _core.Error(f"cannot merge the LoRA: {layer!r} lacks one of its two factors")
        name, up, down = find(layer), found["up"].flatten(1), found["down"].flatten(1)
        rank, shape = len(down), shapes[name]
        if up.shape != (shape[0], rank) or down.shape[1] != shape[1:].numel() or name in factors:
            raise _core.Error(f"cannot merge the LoRA: {layer!r} does not fit {name!r}")
        own = (
            float(found["alpha"]) / rank
            if "alpha" in found
            else _configured_scale(config, layer, rank)
        )
        factors[name] = up.detach().clone(), down.detach().clone(), scale * own
    return Lora(factors)
