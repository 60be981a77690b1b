"""FLUX.1-dev's transformer with random weights: full size on a GPU, and small on the CPU."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from diffusers import FluxTransformer2DModel

from bench.measure import relative_error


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

    originals: dict[torch.Tensor, torch.Tensor] = {}

    def widen(layer: torch.nn.Module, *_: Any) -> None:
        for weight in layer.parameters(recurse=False):
            originals[weight], weight.data = weight.data, weight.data.float()

    def narrow(layer: torch.nn.Module, *_: Any) -> None:
        # The very tensors, which an engine may share: new ones would double the model.
        for weight in layer.parameters(recurse=False):
            weight.data = originals.pop(weight)

    with contextlib.ExitStack() as hooks:
        for layer in (layer for layer in model.modules() if layer._parameters):
            hooks.enter_context(layer.register_forward_pre_hook(widen))
            hooks.enter_context(layer.register_forward_hook(narrow))
        return model(**{name: x.float() for name, x in inputs.items()}).sample


def error(output: torch.Tensor, exact: torch.Tensor) -> str:
    return f"{relative_error([output.float().cpu().numpy()], [exact.cpu().numpy()]):.2e}"
