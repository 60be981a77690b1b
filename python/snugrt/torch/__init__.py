"""PyTorch modules and exported programs on SnugRT. See docs/pytorch.md."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.metadata import entry_points
from typing import Any

import torch
from torch.export import ExportedProgram

from snugrt.torch._backend import backend
from snugrt.torch._module import CompiledModule
from snugrt.torch._options import parse_options
from snugrt.torch._partition import Fallback

__all__ = ["CompiledModule", "Fallback", "backend", "compile"]


def compile(
    model: torch.nn.Module | ExportedProgram,
    args: Sequence[Any] | torch.Tensor | None = None,
    kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> CompiledModule:
    """Returns a module that is called like `model`, for inference.

    `args` and `kwargs` are an example call. Without them, a module is compiled at its first call.
    """
    if not isinstance(model, torch.nn.Module | ExportedProgram):
        raise TypeError(f"cannot compile a {type(model).__name__}: pass a module or a program")
    # Torch-TensorRT's names for them.
    args = options.pop("inputs", options.pop("arg_inputs", args))
    kwargs = options.pop("kwarg_inputs", kwargs)
    compiled = CompiledModule(model, parse_options(options))
    if args is not None or kwargs is not None:
        compiled.prepare(
            *([args] if isinstance(args, torch.Tensor) else args or ()), **kwargs or {}
        )
    return compiled


# An installed package has an entry point for this; a build folder has none.
if not entry_points(group="torch_dynamo_backends", name="snugrt"):
    torch._dynamo.register_backend(backend, name="snugrt")
