"""SnugRT compiles a neural network into an engine and runs it on an NVIDIA GPU or a CPU."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from snugrt import ort
from snugrt._arrays import read_safetensors, tensor
from snugrt._core import (
    Error,
    KernelTime,
    MemoryReport,
    MemoryRow,
    OutOfBudget,
    Plan,
    PlannedBuffer,
    Port,
    Step,
    Tensor,
    Unsupported,
    Weight,
    supported_ops,
    version,
)
from snugrt._engine import Engine
from snugrt._functions import (
    check,
    compile,
    describe_device,
    load,
    memory,
    reset_peak,
    set_budget,
    trim,
)
from snugrt._generator import Generation, Generator

__version__ = version()


if TYPE_CHECKING:
    from snugrt import backend as backend
    from snugrt import compare as compare
    from snugrt import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        """Imports the modules that need PyTorch or ONNX only when they are used."""
        if name not in ("backend", "compare", "torch"):
            raise AttributeError(f"module 'snugrt' has no attribute {name!r}")
        return import_module(f"snugrt.{name}")


__all__ = [
    "Engine",
    "Error",
    "Generation",
    "Generator",
    "KernelTime",
    "MemoryReport",
    "MemoryRow",
    "OutOfBudget",
    "Plan",
    "PlannedBuffer",
    "Port",
    "Step",
    "Tensor",
    "Unsupported",
    "Weight",
    "check",
    "compile",
    "describe_device",
    "load",
    "memory",
    "ort",
    "read_safetensors",
    "reset_peak",
    "set_budget",
    "supported_ops",
    "tensor",
    "trim",
]
