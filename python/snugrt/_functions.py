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
    if isinstance(model, str | os.PathLike):
        if os.fspath(model).endswith(".snug"):
            raise _core.Error(f"'{model}' is an engine, not a model: use snugrt.load")
        return Engine(_core.compile_file(model, settings))
    if hasattr(model, "SerializeToString"):
        model = model.SerializeToString()
    if isinstance(model, bytes | bytearray | memoryview):
        return Engine(_core.compile_bytes(bytes(model), settings))
    if hasattr(model, "graph_signature"):
        from snugrt.torch._engine import compile_program

        return compile_program(model, device, options)
    kinds = "an ONNX path, bytes or model, or an ExportedProgram; for a module, see snugrt.torch"
    raise TypeError(f"cannot compile a {type(model).__name__}: pass {kinds}")


def load(path: Path, device: str = "auto", **options: Unpack[LoadOptions]) -> Engine:
    """Loads what `Engine.save` wrote. One built for another device is compiled again."""
    return Engine(_core.load(path, make_options(device, options, LoadOptions)))


def check(path: Path) -> list[_core.Unsupported]:
    """Everything in an ONNX file that SnugRT cannot run."""
    return _core.check_model(path)


def set_budget(limit: float | str | None, device: str = "auto") -> None:
    """Limits what all engines together hold on a device: bytes, a size such as "8GiB", or None."""
    _core.set_budget(None if limit is None else _bytes(limit), device)
