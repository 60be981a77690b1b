"""Finds the first node of an ONNX model at which two devices or precisions part. Needs `onnx`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

import snugrt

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


def first_divergence(
    model: str | os.PathLike[str],
    inputs: Mapping[str, Any],
    reference: Mapping[str, Any],
    candidate: Mapping[str, Any],
    tolerance: float = 1e-2,
) -> Divergence | None:
    """The first node whose relative L2 error is above `tolerance`, or None.

    `reference` and `candidate` are the options of `snugrt.compile` for each side, such as
    {"device": "cpu"} and {"device": "cuda", "precision": "fp16"}. The inputs are NumPy arrays.
    """
    probed = onnx.load(model)
    producers = {name: node for node in probed.graph.node for name in node.output if name}
    names = list(producers)
    for start in range(0, len(names), _TENSORS_AT_ONCE):
        chosen = names[start : start + _TENSORS_AT_ONCE]
        del probed.graph.output[:]
        probed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in chosen)
        expected, actual = (
            snugrt.compile(probed, **{"cache": False, "tuning_seconds": 0, **options}).run(inputs)
            for options in (reference, candidate)
        )
        for name in filter(expected.__contains__, chosen):  # Sequences have other names.
            if (error := _error(actual[name], expected[name])) > tolerance:
                node = producers[name]
                return Divergence(node.name or node.output[0], node.op_type, name, error)
    return None
