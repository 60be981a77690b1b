"""The functions that make engines and set limits."""

from __future__ import annotations

import os
from typing import Any, TypedDict, Unpack

import snugrt._core as _core
from snugrt._engine import Engine, Path, Shapes


class LoadOptions(TypedDict, total=False):
    """See docs/python.md. None stands for an option's default."""

    name: str | None
    cache: bool
    cache_dir: Path | None
    cuda_graphs: bool
    resident_weight_bytes: int | str | None


class CompileOptions(LoadOptions, total=False):
    precision: str | None
    shapes: Shapes | None
    target: str | None
    fusion: bool
    tuning_seconds: float | None
    dump_dir: Path | None


def _bytes(amount: float | str) -> int:
    return _core.parse_bytes(amount) if isinstance(amount, str) else int(amount)


_CONVERSIONS: dict[str, Any] = {
    "device": str,
    "shapes": dict,
    "cache_dir": os.path.expanduser,
    "dump_dir": os.path.expanduser,
    "resident_weight_bytes": _bytes,
}


def make_options(device: str, given: Any, schema: Any = CompileOptions) -> _core.Options:
    """Raises TypeError for an option that `schema` does not have, or a value of the wrong type."""
    if unknown := given.keys() - schema.__annotations__.keys():
        known = ", ".join(["device", *schema.__annotations__])
        raise TypeError(f"unknown option {min(unknown)!r}; the options are {known}")
    options = _core.Options()
    for name, value in {"device": device, **given}.items():
        try:
            if value is not None:
                setattr(options, name, _CONVERSIONS.get(name, lambda same: same)(value))
        except (TypeError, ValueError):
            raise TypeError(f"option {name!r} cannot be {value!r}") from None
    return options


def compile(model: Any, device: str = "auto", **options: Unpack[CompileOptions]) -> Engine:
    """Compiles an ONNX model (a path, bytes or an `onnx.ModelProto`) or an `ExportedProgram`.

    `device` is "auto" (the GPU if there is one), "cpu", "cuda" or "cuda:1". `precision` is None
    for the model's own types, or "fp32", "fp16", "bf16" or "fp8". `shapes` gives the input shapes
    to tune for: a hint, never a limit.
    """
    settings = make_options(device, options)
    if settings.target and settings.device not in ("auto", settings.target):
        raise TypeError("target stands in for a device, so give one of the two")
    if isinstance(model, str | os.PathLike):
        if os.fspath(model).endswith(".snug"):
            raise _core.Error(f"'{model}' is an engine, not a model: use snugrt.load")
        return Engine(_core.compile_file(os.path.expanduser(model), settings))
    if hasattr(model, "SerializeToString"):
        model = model.SerializeToString()
    if isinstance(model, bytes | bytearray | memoryview):
        return Engine(_core.compile_bytes(bytes(model), settings))
    if hasattr(model, "graph_signature"):
        from snugrt.torch._engine import compile_program

        return compile_program(model, device, options)
    kinds = "an ONNX path, bytes or model, or an ExportedProgram; for a module, see snugrt.torch"
    raise TypeError(f"cannot compile a {type(model).__name__}: pass {kinds}")


def _path_of(path: Path) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"expected a path, not {type(path).__name__}")
    return os.path.expanduser(path)


def load(path: Path, device: str = "auto", **options: Unpack[LoadOptions]) -> Engine:
    """Loads what `Engine.save` wrote. One built for another device is compiled again."""
    return Engine(_core.load(_path_of(path), make_options(device, options, LoadOptions)))


def check(path: Path) -> list[_core.Unsupported]:
    """Everything in an ONNX file that SnugRT cannot run."""
    return _core.check_model(_path_of(path))


def set_budget(limit: float | str | None, device: str = "auto") -> None:
    """Limits what all engines together hold on a device: bytes, a size such as "8GiB", or None."""
    _core.set_budget(None if limit is None else _bytes(limit), str(device))


def memory(device: str = "auto") -> _core.MemoryReport:
    """The device's ledger, beside what the driver or the OS says."""
    return _core.memory(str(device))


def reset_peak(device: str = "auto") -> None:
    """Starts `memory().peak_bytes` again from what is in use."""
    _core.reset_peak(str(device))


def trim(device: str = "auto") -> None:
    """Gives idle scratch back to the system."""
    _core.trim(str(device))


def describe_device(device: str = "auto") -> str:
    """Such as "NVIDIA H100 80GB HBM3"."""
    return _core.describe_device(str(device))
