"""Exports a module, leaves it as it was, and refuses one that keeps state outside its buffers."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils import _pytree as pytree

import snugrt._core as _core
from snugrt.torch._graph import Graph, is_in_place, viewed_by
from snugrt.torch._survey import PLAIN, Survey

_ABSENT = object()


def _entries(container: Any) -> dict[Any, Any]:
    return dict(dict.items(container) if isinstance(container, dict) else enumerate(container))


class _Contents:
    """What a module's attributes hold now, and the dicts, lists and objects among them."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._saved = [(container, _entries(container)) for container in Survey(module).owned]

    def changes(self) -> Iterator[tuple[Any, Any, Any, Any]]:
        """Each as a container, a key, the old value and the new."""
        for container, before in self._saved:
            now = _entries(container)
            for key in before | now:
                old, new = before.get(key, _ABSENT), now.get(key, _ABSENT)
                if old is not new:
                    yield container, key, old, new

    def restore(self) -> None:
        saved = {id(container): before for container, before in self._saved}
        for container, key, old, _ in [*self.changes()]:
            if isinstance(container, list):
                container[:] = saved[id(container)].values()
            elif old is _ABSENT:
                del container[key]
            else:
                container[key] = old


@contextlib.contextmanager
def _unchanged(module: torch.nn.Module) -> Iterator[_Contents]:
    """An export alone leaves fake tensors behind, and copies in the place of shared containers."""
    contents = _Contents(module)
    try:
        with torch.no_grad(), torch._C._DisableAutocast(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The tensor attributes? .* assigned during export")
            yield contents
    finally:
        contents.restore()


class _TwoCalls(torch.nn.Module):
    """Returns the old and new value of each tensor that the second call replaces, then its result."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, first: Any, second: Any) -> Any:
        self.module(*first[0], **first[1])
        between = _Contents(self.module)
        result = self.module(*second[0], **second[1])
        replaced = []
        for container, key, old, new in between.changes():
            if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor):
                replaced.append((old, new))
            elif old is _ABSENT or (isinstance(old, PLAIN) and repr(old) != repr(new)):
                _refuse("a list" if isinstance(container, list) else repr(key))
        return replaced, result


def _refuse(what: str) -> None:
    raise _core.Error(
        f"forward changes {what} from one call to the next, which an export cannot follow; "
        "keep such state in a buffer, or use torch.compile"
    )


def _base_of(node: Node) -> Node:
    while node.op == "call_function" and (viewed := viewed_by(node)):
        node = viewed[0]
    return node


def _ancestors(results: Iterable[Any]) -> set[Node]:
    """It stops at a write to a buffer, since a compiled module repeats those."""
    found = {result for result in results if isinstance(result, Node)}
    pending = [*found]
    while pending:
        node = pending.pop()
        if not (is_in_place(node) and _base_of(node).op == "placeholder"):
            pending += [value for value in node.all_input_nodes if value not in found]
            found.update(node.all_input_nodes)
    return found


def _refuse_hidden_state(module: torch.nn.Module, call: Any, assigned: Any) -> None:
    """Tables that are made once, and records that nothing reads, do no harm."""
    again = pytree.tree_map_only(torch.Tensor, torch.clone, call)
    with _unchanged(module):
        program = torch.export.export(_TwoCalls(module), (call, again))
    graph = Graph.of_program(program)
    replaced, result = pytree.tree_unflatten(graph.outputs, program.call_spec.out_spec)
    read = _ancestors(pytree.tree_leaves(result))
    if not read.isdisjoint(graph.inputs[: len(graph.inputs) // 2]) or any(
        old in read and _base_of(old) is not _base_of(new) for old, new in replaced
    ):
        _refuse(f"its attributes, such as {assigned!r},")


def export(module: torch.nn.Module, args: Any, kwargs: Any, shapes: Any) -> ExportedProgram:
    assigned: list[Any] = []

    def note_assignments(*_: Any) -> None:
        assigned.extend(key for _, key, _, _ in contents.changes())

    with module.register_forward_hook(note_assignments), _unchanged(module) as contents:
        program = torch.export.export(module, args, kwargs, dynamic_shapes=shapes)
    if assigned:
        _refuse_hidden_state(module, (args, kwargs), assigned[0])
    return program
