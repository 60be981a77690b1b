"""Finds the first node of an ONNX model at which two devices, precisions or runtimes part. Needs `onnx`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx

import snugrt

Side = Mapping[str, Any] | Literal["onnxruntime"]

# Bounds the memory that the intermediate results take.
_TENSORS_AT_ONCE = 256


@dataclass(frozen=True)
class Divergence:
    node: str
    op: str
    output: str
    error: float
    """The relative L2 error; infinite if the shapes differ, or only one side is finite."""


def _error(actual: Any, expected: Any) -> float:
    if actual.shape != expected.shape:
        return np.inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(actual) & np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return np.inf
    distance = np.linalg.norm(actual[finite] - expected[finite])
    return float(distance / max(np.linalg.norm(expected[finite]), np.finfo(np.float32).tiny))


def _run(path: Path, inputs: Mapping[str, Any], side: Side) -> Mapping[str, Any]:
    if isinstance(side, Mapping):
        return snugrt.compile(path, **{"cache": False, **side}).run(inputs)
    if side != "onnxruntime":
        raise ValueError(f"a side is 'onnxruntime' or the options of snugrt.compile, not {side!r}")
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def first_divergence(
    model: str | os.PathLike[str],
    inputs: Mapping[str, Any],
    reference: Side,
    candidate: Side,
    tolerance: float = 1e-2,
) -> Divergence | None:
    """The first node whose relative L2 error is above `tolerance`, or None.

    Each side is "onnxruntime", or the options of `snugrt.compile`, such as {"device": "cuda",
    "precision": "fp16"}. The inputs are NumPy arrays.
    """
    probed = onnx.load(model)
    producers = {name: node for node in probed.graph.node for name in node.output if name}
    names = list(producers)
    with tempfile.TemporaryDirectory() as folder:
        # The weights go to a file of their own, once, so the model may pass protobuf's 2 GiB.
        path = Path(folder, "probed.onnx")
        onnx.save(probed, path, save_as_external_data=True)
        for start in range(0, len(names), _TENSORS_AT_ONCE):
            chosen = names[start : start + _TENSORS_AT_ONCE]
            del probed.graph.output[:]
            probed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in chosen)
            path.write_bytes(probed.SerializeToString())
            expected, actual = (_run(path, inputs, side) for side in (reference, candidate))
            for name in chosen:
                if name not in expected or name not in actual:  # A sequence.
                    continue
                if (error := _error(actual[name], expected[name])) > tolerance:
                    node = producers[name]
                    return Divergence(node.name or node.output[0], node.op_type, name, error)
    return None
