"""Reads low-rank adapters, as PEFT, diffusers and Kohya's scripts save them."""

from __future__ import annotations

import dataclasses
import json
import math
import re
from collections.abc import Iterable, Mapping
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
        return json.loads(beside.read_bytes())
    if path.suffix != ".safetensors":
        return {}
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    return json.loads(header.get("__metadata__", {}).get("lora_adapter_metadata", "{}"))


def _setting(config: Mapping[str, Any], layer: str, name: str, default: Any) -> Any:
    # Diffusers puts the component's name before each setting.
    value = config.get(f"{layer.partition('.')[0]}.{name}", config.get(name))
    return default if value is None else value


def _configured_scale(config: Mapping[str, Any], layer: str, rank: int) -> float:
    patterns = _setting(config, layer, "alpha_pattern", {}).items()
    matches = (alpha for pattern, alpha in patterns if re.fullmatch(rf"(.*\.)?({pattern})", layer))
    alpha = next(matches, _setting(config, layer, "lora_alpha", rank))
    return alpha / (math.sqrt(rank) if _setting(config, layer, "use_rslora", False) else rank)


def _find_weights(layers: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """Files put one prefix before the module's names, and some write underscores for dots."""
    dotted = {name.removesuffix(".weight"): name for name in names}
    known = {layer.replace(".", "_"): name for layer, name in dotted.items()} | dotted
    found, prefixes = {}, set()
    for layer in layers:
        # A number is part of a layer's name, as in "blocks.7.out", and never of the prefix.
        ends = (match.end() for match in re.finditer(r"^|\." if "." in layer else "^|_", layer))
        starts = (at for at in ends if not re.search(r"(^|\.)\d+\.|_\d+_$", layer[:at]))
        start = next((at for at in starts if layer[at:] in known), None)
        if start is None:
            raise _core.Error(f"cannot merge the LoRA: the model has no layer {layer!r}")
        found[layer] = known[layer[start:]]
        prefixes.add(layer[:start])
    if len(prefixes) > 1:
        raise _core.Error(
            f"cannot merge the LoRA: its layers lie under {sorted(prefixes)}; choose with prefix="
        )
    return found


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

    names, factors = _find_weights(layers, shapes), {}
    for layer, found in layers.items():
        if not {"up", "down"} <= found.keys():
            raise _core.Error(f"cannot merge the LoRA: {layer!r} lacks one of its two factors")
        name, up, down = names[layer], found["up"].flatten(1), found["down"].flatten(1)
        rank, shape = len(down), shapes[name]
        if _setting(config, layer, "fan_in_fan_out", False):  # As GPT-2 stores its weights.
            up, down = down.T, up.T
        if (
            up.shape != (shape[0], rank)
            or down.shape != (rank, shape[1:].numel())
            or name in factors
        ):
            raise _core.Error(f"cannot merge the LoRA: {layer!r} does not fit {name!r}")
        own = (
            float(found["alpha"]) / rank
            if "alpha" in found
            else _configured_scale(config, layer, rank)
        )
        factors[name] = up.detach().clone(), down.detach().clone(), scale * own
    return Lora(factors)
