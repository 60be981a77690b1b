"""ONNX Runtime's answers for the models of `bench.zoo`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from bench.models import Arrays

TIE = 2e-3
"""A value this many steps or fewer from the middle between two codes may round to either."""


def _session(model: Path | bytes, optimise: bool) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1  # So that several checks can run side by side.
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Without this its 8-bit sums saturate on processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def plain(path: Path) -> Callable[[Arrays], list[Any]]:
    session = _session(path, optimise=True)
    return lambda inputs: session.run(None, inputs)


class WithOurTies:
    """The reference for a model that rounds its activations to 8 bits.

    A last-bit difference at a tie moves a code by a whole step, and each later rounding spreads that,
    until the outputs differ by percents. So ONNX Runtime goes on from SnugRT's codes at each rounding,
    and every one of those codes must be a right rounding of the value that ONNX Runtime got there.
    """

    def __init__(self, path: Path, build: Callable[[bytes], Any]) -> None:
        model = onnx.load(path)
        graph = model.graph
        self.outputs = [port.name for port in graph.output]
        kinds = ("QuantizeLinear", "DynamicQuantizeLinear")
        nodes = [node for node in graph.node if node.op_type in kinds]
        # For each tensor of codes: its real values, its scale and its zero point.
        self.sources = {n.output[0]: [*n.input, *n.output[1:]] for n in nodes}
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in self.sources)
        self.engine = build(model.SerializeToString())
        del graph.output[len(self.outputs) :]

        for node, port in zip(nodes, self.engine.outputs[len(self.outputs) :], strict=True):
            code_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
            graph.input.append(onnx.helper.make_tensor_value_info(port.name, code_type, None))
            node.output[0] += "/unused"
        names = {name for sources in self.sources.values() for name in sources}
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(names))
        self.session = _session(model.SerializeToString(), optimise=False)

    def __call__(self, inputs: Arrays) -> list[Any]:
        ours = self.engine.run(inputs)
        codes = {name: ours[name] for name in self.sources}
        names = [port.name for port in self.session.get_outputs()]
        theirs = dict(zip(names, self.session.run(None, inputs | codes), strict=True))
        for name, code in codes.items():
            real, scale, zero = (theirs[source].astype(float) for source in self.sources[name])
            limits = np.iinfo(code.dtype)
            distance = np.abs(np.clip(real / scale + zero, limits.min, limits.max) - code).max()
            if not distance <= 0.5 + TIE:
                raise ValueError(f"a code of '{name}' lies {distance:.3f} steps from its value")
        return [theirs[name] for name in self.outputs]
