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
    describe_device,
    memory,
    reset_peak,
    supported_ops,
    trim,
    version,
)
from snugrt._engine import Engine
from snugrt._functions import check, compile, load, set_budget
from snugrt._generator import Generation, Generator

__version__ = version()


if TYPE_CHECKING:
    from snugrt import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        """Imports `snugrt.torch`, and so PyTorch, only when it is used."""
        if name != "torch":
            raise AttributeError(f"module 'snugrt' has no attribute {name!r}")
        return import_module("snugrt.torch")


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
