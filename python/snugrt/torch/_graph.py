"""An FX graph of ATen calls, with the roles of its placeholders and results."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

_aten = torch.ops.aten
# Engines check their inputs' types and every size that they use, so these would add nothing.
_REDUNDANT_CHECKS = (
    _aten._assert_tensor_metadata.default,
    _aten.sym_constrain_range.default,
    _aten.sym_constrain_range_for_size.default,
)


@dataclasses.dataclass
class Graph:
    calls: list[Node]
    """In order, without those whose results nothing needs."""
    inputs: list[Node]
    outputs: list[Any]
    """Nodes and plain values."""
    weights: dict[Node, str] = dataclasses.field(default_factory=dict)
    """The model's own names."""
    constants: dict[Node, Any] = dataclasses.field(default_factory=dict)
    """The bodies of control flow, and tensors that are not the model's."""
    mutations: dict[Node, Node] = dataclasses.field(default_factory=dict)
    """Each input or weight that is written to, with its new value."""
    ranges: dict[Any, Any] = dataclasses.field(default_factory=dict)

    @staticmethod
    def of_module(module: torch.fx.GraphModule) -> Graph:
        """Every placeholder is an input, and every result an output."""
        nodes = module.graph.nodes
        attributes = (node for node in nodes if node.op == "get_attr")
        return Graph(
            calls=_needed_calls(module.graph),
            inputs=[node for node in nodes if node.op == "placeholder"],
            outputs=list(module.graph.output_node().args[0]),
            constants={node: operator.attrgetter(node.target)(module) for node in attributes},
        )

    @staticmethod
    def of_program(program: ExportedProgram) -> Graph:
        whole = Graph.of_module(program.graph_module)
        graph = Graph(whole.calls, [], [], {}, whole.constants, {}, program.range_constraints)
        by_target = {}
        for node, spec in zip(whole.inputs, program.graph_signature.input_specs, strict=True):
            by_target[spec.kind == InputKind.USER_INPUT, spec.target or node.name] = node
            if spec.kind == InputKind.USER_INPUT:
                graph.inputs.append(node)
            elif spec.kind == InputKind.TOKEN:
                graph.constants[node] = torch.empty(0)
            elif spec.kind == InputKind.CUSTOM_OBJ:
                graph.constants[node] = program.constants[spec.target]
            else:
                graph.weights[node] = spec.target
        for value, spec in zip(whole.outputs, program.graph_signature.output_specs, strict=True):
            if spec.kind == OutputKind.USER_OUTPUT:
                graph.outputs.append(value)
            elif spec.kind != OutputKind.TOKEN:
                is_input = spec.kind == OutputKind.USER_INPUT_MUTATION
                graph.mutations[by_target[is_input, spec.target]] = value
        return graph

    @property
    def results(self) -> list[Node]:
        """All that must be known when a call ends."""
        outputs = [value for value in self.outputs if isinstance(value, Node)]
        return [*outputs, *self.mutations.values(), *self.mutations]


def _needed_calls(graph: torch.fx.Graph) -> list[Node]:
    needed = set(graph.output_node().all_input_nodes)
    calls = []
    for node in reversed(graph.nodes):
        if node.op != "call_function" or node.target in _REDUNDANT_CHECKS:
            continue
        if node in needed or node.is_impure():
            needed.update(node.all_input_nodes)
            calls.append(node)
    return calls[::-1]


def schema_of(node: Node) -> Any:
    """None for Python's operators and for control flow."""
    return node.target._schema if isinstance(node.target, torch._ops.OpOverload) else None


def is_in_place(node: Node) -> bool:
    """Whether it writes to its first argument, and to no other."""
    schema = schema_of(node)
    if schema is None or not schema.is_mutable or not isinstance(node.args[0], Node):
        return False
    return not any(argument.is_write for argument in schema.arguments[1:])


def hides_view(node: Node) -> bool:
    """Whether it may return a view although its schema does not say so."""
    schema = schema_of(node)
    if schema is None:
        return False
    if schema.name == "aten::einsum":
        return len(node.args[1]) == 1
    if schema.name in ("aten::meshgrid", "aten::sum_to_size", "aten::type_as"):
        return True
    # Batch norm has this tag because it may update its statistics, but returns new memory.
    return torch.Tag.maybe_aliasing_or_mutating in node.target.tags and "_norm" not in schema.name


def viewed_by(node: Node) -> list[Node]:
    """The arguments that its result may share memory with."""
    schema = schema_of(node)
    if schema is None:
        return node.all_input_nodes
    if any(result.alias_info for result in schema.returns):
        return node.all_input_nodes[:1]
    return node.all_input_nodes if hides_view(node) else []


def has_visible_writes(graph: Graph) -> bool:
    """False if each in-place call could return a new tensor instead, and nothing would notice.

    Making a graph functional costs as much as exporting it, and most models only do `x += y`.
    """
    last_use = {value: at for at, node in enumerate(graph.calls) for value in node.all_input_nodes}
    last_use.update(dict.fromkeys(graph.results, len(graph.calls)))
    owners: dict[Node, set[Node]] = {}
    read_until: dict[Node, int] = {}
    for at, node in enumerate(graph.calls):
        viewed = (owners.get(value, {value}) for value in viewed_by(node))
        owners[node] = set().union(*viewed) or {node}
        schema = schema_of(node)
        if schema is not None and schema.is_mutable:
            seen = (o.op != "call_function" or read_until.get(o, 0) > at for o in owners[node])
            if not is_in_place(node) or not schema.returns or any(seen):
                return True
        for owner in owners[node]:
            read_until[owner] = max(read_until.get(owner, 0), last_use.get(node, 0))
    return False
