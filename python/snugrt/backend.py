"""SnugRT as an `onnx.backend`: `snugrt.backend.prepare(model, "CPU").run(inputs)`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

import snugrt


def _is_sequence(kind: onnx.TypeProto) -> bool:
    optional = kind.HasField("optional_type")
    return (kind.optional_type.elem_type if optional else kind).HasField("sequence_type")


def _as_array(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _needs_binding(port: onnx.ValueInfoProto) -> bool:
    return not port.type.tensor_type.HasField("shape")


def _elements(name: str, value: Any) -> dict[str, Any]:
    """The tensors that stand for one input."""
    if isinstance(value, list):
        return {f"{name}.{i}": np.asarray(_as_array(x)) for i, x in enumerate(value)}
    return {} if value is None else {name: np.asarray(value)}


def _bind(model: onnx.ModelProto, feeds: Mapping[str, Any]) -> onnx.ModelProto:
    """The model with each sequence, optional and input of unknown rank built from plain tensors."""
    bound = onnx.ModelProto()
    bound.CopyFrom(model)
    graph, make_node = bound.graph, onnx.helper.make_node
    for port in filter(_needs_binding, model.graph.input):
        if port.name not in feeds:
            continue
        graph.input.remove(port)
        value = feeds[port.name]
        tensors = _elements(port.name, value)
        for name, array in tensors.items():
            element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            shape = [None] * array.ndim
            graph.input.append(onnx.helper.make_tensor_value_info(name, element_type, shape))
        if value is None:
            graph.node.insert(0, make_node("Optional", [], [port.name]))
        elif isinstance(value, list) and value:
            graph.node.insert(0, make_node("SequenceConstruct", list(tensors), [port.name]))
        elif isinstance(value, list):
            kind = (
                port.type.optional_type.elem_type if port.type.HasField("optional_type") else None
            )
            dtype = (kind or port.type).sequence_type.elem_type.tensor_type.elem_type
            graph.node.insert(0, make_node("SequenceEmpty", [], [port.name], dtype=dtype))
    return bound


def _gather_sequence(name: str, outputs: Mapping[str, Any]) -> list[Any]:
    if f"{name}.shapes" not in outputs:
        return [outputs[key] for i in range(len(outputs)) if (key := f"{name}.{i}") in outputs]
    shapes = outputs[f"{name}.shapes"].tolist()
    parts = np.split(outputs[f"{name}.values"], np.cumsum([*map(math.prod, shapes)], dtype=int))
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]


class PreparedModel(BackendRep):
    """Engines take only tensors of known rank. A model with other inputs is compiled when it runs,
    once for each arrangement of them."""

    def __init__(self, model: onnx.ModelProto, device: str, options: Mapping[str, Any]) -> None:
        weights = {tensor.name for tensor in model.graph.initializer}
        self._model, self._device, self._options = model, device, options
        self._ports = [port for port in model.graph.input if port.name not in weights]
        self._engines: dict[Any, snugrt.Engine] = {}
        if not any(map(_needs_binding, self._ports)):
            self._engines[()] = snugrt.compile(model, device, **options)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs in the model's order, or by name. A sequence is a list of arrays."""
        if kwargs:
            raise TypeError(f"unknown option {min(kwargs)!r}")
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, Sequence) else [inputs]
            inputs = {port.name: value for port, value in zip(self._ports, values, strict=True)}
        tensors = {name: _as_array(value) for name, value in inputs.items()}
        feeds, arrangement = dict(tensors), []
        for port in filter(_needs_binding, self._ports):
            elements = _elements(port.name, tensors.pop(port.name))
            tensors |= elements
            ranks = tuple(array.ndim for array in elements.values())
            arrangement.append((feeds[port.name] is None, ranks))

        key = tuple(arrangement)
        if key not in self._engines:
            bound = _bind(self._model, feeds)
            self._engines[key] = snugrt.compile(bound, self._device, **self._options)
        outputs = self._engines[key].run(tensors)
        ports = self._model.graph.output
        results = [
            _gather_sequence(port.name, outputs) if _is_sequence(port.type) else outputs[port.name]
            for port in ports
        ]
        return namedtupledict("Outputs", [port.name for port in ports])(*results)


class SnugRTBackend(Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """`device` is "CPU", "CUDA" or "CUDA:1". The options are those of `snugrt.compile`."""
        return PreparedModel(model, device.lower(), kwargs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            snugrt.describe_device(device.lower())
        except snugrt.Error:
            return False
        return True

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        def ports(names: Sequence[str]) -> list[onnx.ValueInfoProto]:
            return [onnx.ValueInfoProto(name=name) for name in names if name]

        graph = onnx.helper.make_graph([node], "node", ports(node.input), ports(node.output))
        opset = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])
        return cls.prepare(model, device, **kwargs).run(inputs)


prepare = SnugRTBackend.prepare
run_model = SnugRTBackend.run_model
run_node = SnugRTBackend.run_node
supports_device = SnugRTBackend.supports_device
is_compatible = SnugRTBackend.is_compatible
