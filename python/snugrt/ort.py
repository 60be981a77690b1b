"""SnugRT as an execution provider of ONNX Runtime 1.24 or later."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import snugrt._core as _core

_SPINNING = "session.intra_op.allow_spinning"


def library_path() -> str:
    """The plugin, for `onnxruntime.register_execution_provider_library`."""
    return str(Path(_core.__file__).parent / "lib" / "libsnugrt_ort.so")


def provider_name() -> str:
    return "SnugRTExecutionProvider"


def _offered_devices() -> dict[str, Any]:
    import onnxruntime

    devices = onnxruntime.get_ep_devices()
    return {d.ep_metadata["device"]: d for d in devices if d.ep_name == provider_name()}


def _as_text(value: object) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{name}:{'x'.join(map(str, shape))}" for name, shape in value.items())
    return str(value)


def add_provider(session_options: Any, device: str = "auto", **options: object) -> None:
    """Adds the provider to an `onnxruntime.SessionOptions`, registering the plugin if need be.

    `options` are SnugRT's own or the TensorRT provider's; see docs/onnxruntime.md.
    """
    import onnxruntime

    if not _offered_devices():
        onnxruntime.register_execution_provider_library(provider_name(), library_path())
    if "device_id" in options and device in ("auto", "cuda"):
        device = f"cuda:{options['device_id']}"
    offered = _offered_devices()
    chosen = offered.get({"auto": next(iter(offered)), "cuda": "cuda:0"}.get(device, device))
    if chosen is None:
        raise _core.Error(f"cannot use device {device!r}; the choices are {', '.join(offered)}")
    try:
        session_options.get_session_config_entry(_SPINNING)
    except RuntimeError:  # Not set. ONNX Runtime's idle threads would take the cores from SnugRT's.
        session_options.add_session_config_entry(_SPINNING, "0")
    texts = {name: _as_text(value) for name, value in options.items() if value is not None}
    session_options.add_provider_for_devices([chosen], texts)


def session(
    model: str | os.PathLike[str] | bytes,
    device: str = "auto",
    session_options: Any = None,
    **options: object,
) -> Any:
    """An `onnxruntime.InferenceSession` that runs on SnugRT whatever SnugRT supports."""
    import onnxruntime

    session_options = session_options or onnxruntime.SessionOptions()
    add_provider(session_options, device, **options)
    # On any error, ONNX Runtime would otherwise start again without the provider.
    return onnxruntime.InferenceSession(model, session_options, enable_fallback=False)
