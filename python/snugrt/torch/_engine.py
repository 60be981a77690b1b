"""A whole exported program as one engine, which needs no PyTorch to run."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils import _pytree as pytree

import snugrt._core as _core
from snugrt._engine import Engine
from snugrt._functions import make_options
from snugrt.torch._graph import Graph
from snugrt.torch._options import Options
from snugrt.torch._partition import lower, partition
from snugrt.torch._runner import on_host
from snugrt.torch._spill import release_pages
from snugrt.torch._translate import Translation, value_of
from snugrt.torch._weights import Weights, read_state_dict


def track_program(weights: Weights, program: ExportedProgram) -> Weights:
    weights.track(
        {
            name: (holder, name)
            for holder in (program.state_dict, program.constants)
            for name, value in holder.items()
            if isinstance(value, torch.Tensor)
        }
    )
    return weights


def _output_names(structure: Any) -> list[str]:
    """Such as "logits" or "hidden_states.0"; "output" or "output.1" for what has no name."""
    nested = pytree.tree_unflatten(range(structure.num_leaves), structure)
    paths = (pytree.keystr(path) for path, _ in pytree.tree_leaves_with_path(nested))
    names = (".".join(re.findall(r"\w+", path)) for path in paths)
    return [name if name[:1].isalpha() else f"output.{name}".rstrip(".") for name in names]


def build_engine(
    graph: Graph, structure: Any, weights: Weights, device: str, options: Mapping[str, Any]
) -> _core.Engine:
    """Every weight is packed. State that the model updates is an input, updated in place."""
    translation = Translation(graph)
    state = [node for node in graph.mutations if node in graph.weights]
    for node in (*graph.inputs, *state):
        if isinstance(value_of(node), torch.Tensor | torch.SymInt):
            translation.add_input(node)

    ties, needed = weights.ties(), {v for n in graph.calls for v in n.all_input_nodes}
    needed.update(graph.results)
    nodes_of: dict[str, list[Node]] = {}
    for node, name in graph.weights.items():
        if node in needed and node not in state:
            nodes_of.setdefault(ties[name][0], []).append(node)
    for name, tensor in on_host({name: weights[name] for name in nodes_of}).items():
        translation.add_weight(nodes_of[name], name, tensor)
    for node in needed & graph.constants.keys():
        name = f"%{node.name}"
        translation.add_weight([node], name, on_host({name: graph.constants[node]})[name])

    for node in graph.calls:
        translation.add_call(node)
    for name, value in zip(_output_names(structure), graph.outputs, strict=True):
        if isinstance(value, Node):
            translation.add_output(name, value)
    for target, value in graph.mutations.items():
        translation.add_output(translation.port_name(target), value, over=target)
    settings = {**options, "shapes": options.get("shapes") or translation.hints}
    core = translation.program.compile(make_options(device, settings))
    release_pages()
    return core


class ProgramEngine(Engine):
    """Its `refit` takes a whole state dict, with tied and unused weights, or a checkpoint."""

    def __init__(self, core: _core.Engine, weights: Weights) -> None:
        super().__init__(core)
        self._schema = weights.without_values()

    def refit(self, weights: Any) -> None:
        complete = self._schema.checked(read_state_dict(weights))
        super().refit({w.name: complete[w.name] for w in self.weights if w.name in complete})


def compile_program(program: ExportedProgram, device: str, options: Mapping[str, Any]) -> Engine:
    """`snugrt.compile` for an exported program."""
    graph = partition(*lower(program, ()), Options(require_full_compilation=True)).graph
    weights = track_program(Weights(), program)
    core = build_engine(graph, program.call_spec.out_spec, weights, device, options)
    return ProgramEngine(core, weights)
