"""Describes FX nodes to the ATen importer, which is in C++."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Node

import snugrt._core as _core
from snugrt.torch._graph import Graph, is_in_place, schema_of

_NO_LIMIT = 2**63 - 1
_NUMBER_TYPES = (
    ((bool, torch.SymBool), "bool"),
    ((int, torch.SymInt), "int64"),
    ((float, torch.SymFloat), "float64"),
)
_PLAIN = frozenset({type(None), bool, int, float, str})


def value_of(node: Node) -> Any:
    """The fake tensor or number that PyTorch inferred."""
    return node.meta.get("val")


def hint(size: Any) -> int | None:
    """A size's value in the example, if it does not depend on data."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def is_size(value: Any) -> bool:
    """Whether it is an integer that cannot be negative."""
    if not isinstance(value, torch.SymInt):
        return False
    return bool(value.node.shape_env.bound_sympy(value.node.expr).lower >= 0)


def memory_order(value: Any) -> tuple[int, ...] | None:
    """A tensor's axes from outermost to innermost; None unless it is dense but not row-major."""
    if not isinstance(value, torch.Tensor) or value.dim() < 2:
        return None
    sizes, strides = ([hint(n) or 0 for n in each] for each in (value.shape, value.stride()))
    long_axes = [axis for axis, size in enumerate(sizes) if size != 1]
    order, expected = sorted(long_axes, key=lambda axis: -strides[axis]), 1
    for axis in reversed(order):
        if strides[axis] != expected:
            return None
        expected *= sizes[axis]
    if order == long_axes or expected == 0:
        return None
    return (*(axis for axis, size in enumerate(sizes) if size == 1), *order)


def inverse(order: tuple[int, ...]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def op_name(target: Any) -> str:
    """What the importer calls it."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target.overloadpacket).removeprefix("aten.")
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.__name__}"
    return f"operator.{target.__name__}"


def source_of(node: Node) -> str:
    """The path of the module that made the call, then the node's name."""
    stack = node.meta.get("nn_module_stack")
    path = next(reversed(stack.values()))[0] if stack else ""
    return f"{path}/{node.name}" if path else node.name


@functools.cache
def _defaults(target: Any) -> dict[str, Any]:
    return {argument.name: argument.default_value for argument in target._schema.arguments}


class Translation:
    """Builds one program from some of a graph's nodes."""

    def __init__(self, graph: Graph) -> None:
        self.program = _core.AtenProgram()
        self.hints: dict[str, tuple[int, ...]] = {}
        """The example's shape for each input that varies."""
        self._graph = graph
        self._weight_names = set(graph.weights.values())
        self._names: dict[Node, str] = {}

    def port_name(self, node: Node) -> str:
        if node in self._graph.weights:
            return self._graph.weights[node]
        return f"{node.name}_" if node.name in self._weight_names else node.name

    def add_input(self, node: Node, order: tuple[int, ...] | None = None) -> None:
        """With `order`, the engine takes the tensor with its axes permuted so."""
        name = self._names[node] = self.port_name(node)
        value = value_of(node)
        shape = [value, 0] if is_size(value) else [*getattr(value, "shape", ())]
        shape = [shape[axis] for axis in order] if order else shape
        self.program.add_input(self._variable(name, value, shape))
        example: Any = tuple(map(hint, shape))
        if None not in example and any(isinstance(size, torch.SymInt) for size in shape):
            self.hints[name] = example
        if order:
            self._names[node] = self._permute(node, inverse(order), value.shape)

    def add_weight(self, nodes: Iterable[Node], name: str, tensor: _core.Tensor) -> None:
        self.program.add_weight(name, tensor)
        self._names.update(dict.fromkeys(nodes, name))

    def add_call(self, node: Node) -> None:
        """Raises Error if it involves a type that engines do not have. Takes its getitems too."""
        if node.target is operator.getitem:
            return
        op = op_name(node.target)
        if is_in_place(node):
            op = f"__{op[3:]}" if op.startswith("__i") else op.removesuffix("_")
        if schema_of(node) is None:
            arguments = {str(at): given for at, given in enumerate(node.args)}
        else:
            defaults = _defaults(node.target)
            arguments = defaults | dict(zip(defaults, node.args, strict=False)) | node.kwargs
        converted = {name: self._argument(given) for name, given in arguments.items()}
        self.program.add_node(op, converted, self._results(node), source_of(node))

    def add_output(
        self, name: str, node: Node, order: tuple[int, ...] | None = None, over: Node | None = None
    ) -> None:
        source = self._name(node)
        if order:
            source = self._permute(node, order, [value_of(node).shape[axis] for axis in order])
        target = None if over is None else _core.AtenReference(self.port_name(over))
        self.program.add_output(name, _core.AtenReference(source), target)

    def _name(self, node: Node) -> str:
        if node in self._names:
            return self._names[node]
        if node.target is operator.getitem:
            return f"%{node.args[0].name}.{node.args[1] % len(value_of(node.args[0]))}"
        return f"%{node.name}"

    def _permute(self, node: Node, order: Iterable[int], shape: Any) -> str:
        name = f"{self._name(node)}%permuted"
        arguments = {"self": self._argument(node), "dims": order}
        result = self._variable(name, value_of(node), shape)
        self.program.add_node("permute", arguments, [result], source_of(node))
        return name

    def _results(self, node: Node) -> list[_core.AtenVariable]:
        value = value_of(node)
        if not isinstance(value, list | tuple):
            return [] if value is None else [self._variable(self._name(node), value)]
        used = {user.args[1] % len(value) for user in node.users if user.users}
        return [
            self._variable(f"%{node.name}.{at}" if at in used else "", 0 if each is None else each)
            for at, each in enumerate(value)
        ]

    def _variable(self, name: str, value: Any, shape: Any = None) -> _core.AtenVariable:
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            extents = [*map(self._extent, value.shape if shape is None else shape)]
            return _core.AtenVariable(name, self._argument(value.dtype), extents, False)
        for kinds, dtype in _NUMBER_TYPES:
            if isinstance(value, kinds):
                return _core.AtenVariable(name, dtype, [*map(self._extent, shape or ())], True)
        raise _core.Error("engines hold only dense tensors and real numbers")

    def _extent(self, size: Any) -> int | _core.AtenSymbol:
        if isinstance(size, int):
            return size
        expression = size.node.expr
        if expression.is_number:
            return int(expression)
        bounds = self._graph.ranges.get(expression)
        if bounds is None:
            return _core.AtenSymbol(str(expression), 0, _NO_LIMIT)
        # Export traces with sizes of 2 or more, and takes the result to hold for 0 and 1 as well.
        lowest = int(bounds.lower) if bounds.lower > 2 else 0
        return _core.AtenSymbol(str(expression), lowest, int(min(bounds.upper, _NO_LIMIT)))

    def _argument(self, given: Any) -> Any:
        if type(given) in _PLAIN:
            return given
        if isinstance(given, Node):
            return _core.AtenReference(self._name(given))
        if isinstance(given, list | tuple):
            return [*map(self._argument, given)]
        if isinstance(given, torch.dtype | torch.device | torch.layout | torch.memory_format):
            return str(given).removeprefix("torch.")
        raise _core.Error(f"engines take no {type(given).__name__} as an argument")
