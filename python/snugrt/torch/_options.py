"""The options of `snugrt.torch.compile`, and those of Torch-TensorRT that map onto them."""

from __future__ import annotations

import dataclasses
import difflib
import operator
from collections.abc import Collection, Mapping
from typing import Any

import torch

from snugrt._functions import CompileOptions, make_options

_ENGINE_OPTIONS = CompileOptions.__annotations__.keys() - {"shapes", "target"}
_RENAMED = {"engine_cache_dir": "cache_dir"}
_TRANSLATED = (
    "cache_built_engines",
    "disable_tf32",
    "enabled_precisions",
    "offload_module_to_cpu",
    "reuse_cached_engines",
)
# docs/pytorch.md says why each of these has nothing to do.
_UNNECESSARY = (
    "assume_dynamic_shape_support",
    "cpu_memory_budget",
    "debug",
    "enable_resource_partitioning",
    "enable_weight_streaming",
    "hardware_compatible",
    "immutable_weights",
    "ir",
    "lazy_engine_init",
    "optimization_level",
    "pass_through_build_failures",
    "timing_cache_path",
    "truncate_double",
    "truncate_long_and_double",
    "use_explicit_typing",
    "use_fp32_acc",
    "use_python_runtime",
    "version_compatible",
    "workspace_size",
)
# Narrowest first, as TensorRT would choose.
PRECISIONS = {"fp8": torch.float8_e4m3fn, "fp16": torch.float16, "bf16": torch.bfloat16}


@dataclasses.dataclass(frozen=True)
class Options:
    """See docs/pytorch.md."""

    device: torch.device | None = None
    weights: str = "auto"
    state_dict: Any = None
    dynamic_shapes: Any = None
    parts: int = 1
    min_block_size: int = 1
    torch_executed_ops: Collection[Any] = ()
    require_full_compilation: bool = False
    dryrun: bool = False
    engine_cache_size: int | None = None
    engine: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Those of `snugrt.compile`."""


_OWN = {field.name for field in dataclasses.fields(Options)} - {"engine"}


def _precision_among(enabled: Collection[Any]) -> str | None:
    if unknown := set(enabled) - {torch.float32, *PRECISIONS.values()}:
        raise ValueError(f"enabled_precisions cannot hold {unknown.pop()}")
    return next((name for name, dtype in PRECISIONS.items() if dtype in enabled), None)


def _refuse_unknown(names: Collection[str]) -> None:
    known = sorted({*_OWN, *_ENGINE_OPTIONS, *_RENAMED, *_TRANSLATED, *_UNNECESSARY})
    for name in names:
        if name in known:
            continue
        if close := difflib.get_close_matches(name, known, n=1):
            own_name = f", or {_RENAMED[close[0]]!r}" if close[0] in _RENAMED else ""
            raise TypeError(f"unknown option {name!r}; did you mean {close[0]!r}{own_name}?")
        raise TypeError(f"unknown option {name!r}; the options are {', '.join(known)}")


def _device(name: Any) -> torch.device | None:
    if name in (None, "auto"):
        return None
    device = torch.device(name)
    if device.type == "cuda" and device.index is None and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return device


def parse_options(given: Mapping[str, Any]) -> Options:
    _refuse_unknown(given)
    values = {_RENAMED.get(name, name): value for name, value in given.items() if value is not None}
    if not (values.get("cache_built_engines", True) and values.get("reuse_cached_engines", True)):
        values["cache"] = False
    if precision := _precision_among(values.get("enabled_precisions", ())):
        values.setdefault("precision", precision)
    if values.get("disable_tf32"):
        values.setdefault("precision", "fp32")
    if values.get("offload_module_to_cpu"):
        values["weights"] = "take"
    values["device"] = _device(values.get("device"))

    engine = {name: values[name] for name in values.keys() & _ENGINE_OPTIONS}
    make_options("auto", engine)  # Raises now, and not at the first call.
    options = Options(engine=engine, **{name: values[name] for name in values.keys() & _OWN})
    if options.weights not in ("auto", "share", "copy", "take"):
        raise ValueError(f"weights is 'auto', 'share', 'copy' or 'take', not {options.weights!r}")
    if options.weights == "share" and engine.get("precision") == "fp8":
        raise ValueError("fp8 weights are a copy, so weights cannot be 'share'")
    if options.parts < 1:
        raise ValueError(f"parts must be at least 1, not {options.parts}")
    if isinstance(options.torch_executed_ops, str):
        raise TypeError("torch_executed_ops is a collection of operators, not one string")
    for op in options.torch_executed_ops:
        try:
            found = operator.attrgetter(str(op).removeprefix("torch.ops."))(torch.ops)
        except AttributeError:
            found = None
        if not isinstance(found, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            raise ValueError(f"torch_executed_ops holds {op!r}, which is not like 'aten.relu'")
    return options
