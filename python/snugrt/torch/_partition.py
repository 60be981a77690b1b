"""Decides which calls run in engines, and which are left to PyTorch."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import logging
import operator
from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

import snugrt._core as _core
from snugrt.torch._graph import Graph, has_visible_writes, hides_view, schema_of, viewed_by
from snugrt.torch._options import Options
from snugrt.torch._translate import Translation, op_name, source_of, value_of

_LOG = logging.getLogger("snugrt.torch")
_SUPPORTED = frozenset(_core.supported_aten_ops())
_INLINED_BY_DECOMPOSING = (
    "higher_order.wrap_with_autocast",
    "higher_order.wrap_with_set_grad_enabled",
)


@dataclasses.dataclass(frozen=True)
class Fallback:
    """A call that runs in PyTorch."""

    node: str
    op: str
    reason: str

    def __str__(self) -> str:
        return f"{self.node} ({self.op}): {self.reason}"


@dataclasses.dataclass
class Partition:
    graph: Graph
    parts: list[tuple[bool, list[Node]]]
    """Runs of calls in order, each with whether it is an engine."""
    fallbacks: list[Fallback]


def _is_kept(target: Any, kept: Collection[Any]) -> bool:
    names = {str(op).removeprefix("torch.ops.") for op in kept}
    return str(target) in names or str(getattr(target, "overloadpacket", "")) in names


def decompositions(table: Any, kept: Collection[Any], failed: Collection[Any] = ()) -> Any:
    """`table`, less the operators that are better left whole."""
    for target in list(table):
        if _is_kept(target, kept) or (op_name(target) in _SUPPORTED and target not in failed):
            table.pop(target)
    return table


def find_unsupported(graph: Graph, kept: Collection[Any]) -> dict[Node, str]:
    translation = Translation(graph)
    for node in (*graph.inputs, *graph.weights, *graph.constants):
        with contextlib.suppress(_core.Error):  # The calls that use it will be reported.
            translation.add_input(node)

    reasons: dict[Node, str] = {}
    added = []
    for node in graph.calls:
        try:
            if kept and _is_kept(node.target, kept):
                raise _core.Error("it is in torch_executed_ops")
            if node.target is not operator.getitem:
                translation.add_call(node)
                added.append(node)
        except _core.Error as error:
            reasons[node] = str(error)
            picked = [user for user in node.users if user.target is operator.getitem]
            for result in picked or [node]:
                with contextlib.suppress(_core.Error):
                    translation.add_input(result)
    reasons.update((added[at], why) for at, why in translation.program.find_unsupported())

    # These see the memory under a view, so PyTorch has to make the view too.
    pending = [node for node in reasons if "as_strided" in op_name(node.target)]
    while pending:
        for base in viewed_by(pending.pop()):
            if base.op == "call_function" and any(viewed_by(base)):
                reasons.setdefault(base, "as_strided reads the memory under this view")
                pending.append(base)
    return reasons


def lower(program: ExportedProgram, kept: Collection[Any]) -> tuple[Graph, dict[Node, str]]:
    """The program's graph and its unsupported calls. It is traced again only if that can help."""
    graph = Graph.of_program(program)
    reasons = find_unsupported(graph, kept)
    writes = has_visible_writes(graph)
    if not reasons and not writes:
        return graph, reasons
    failed = {node.target for node in reasons}
    if writes:  # Left whole, these would count as copies, and a write through one would be lost.
        failed |= {node.target for node in graph.calls if hides_view(node)}
    table = decompositions(torch.export.default_decompositions(), kept, failed)
    if writes or any(op in table or op_name(op) in _INLINED_BY_DECOMPOSING for op in failed):
        graph = Graph.of_program(program.run_decompositions(table))
        reasons = find_unsupported(graph, kept)
    return graph, reasons


def _cut(calls: list[Node], count: int) -> Iterable[list[Node]]:
    """`count` runs of similar length, cut where few values cross."""
    position = {node: at for at, node in enumerate(calls)}
    change = [0] * (len(calls) + 1)
    for at, node in enumerate(calls):
        last = max((position.get(user, len(calls) - 1) for user in node.users), default=at)
        # Results that are a list must stay with the getitems that take it apart.
        cost = len(calls) if isinstance(value_of(node), list | tuple) else 1
        change[at + 1] += cost
        change[last + 1] -= cost
    crossing = list(itertools.accumulate(change))
    length = len(calls) / count
    cuts = {0, len(calls)}
    for part in range(1, count):
        near = range(int((part - 0.25) * length), int((part + 0.25) * length) + 1)
        best = min(near, key=crossing.__getitem__)
        if crossing[best] < len(calls):
            cuts.add(best)
    return (calls[start:end] for start, end in itertools.pairwise(sorted(cuts)))


def partition(graph: Graph, unsupported: dict[Node, str], options: Options) -> Partition:
    """Keeps the order of calls, so random numbers and side effects are as in eager PyTorch."""
    picks: dict[Node, list[Node]] = {}
    for node in graph.calls:
        if node.target is operator.getitem:
            picks.setdefault(node.args[0], []).append(node)

    def with_picks(nodes: Iterable[Node]) -> list[Node]:
        return [n for node in nodes for n in (node, *with_picks(picks.get(node, ())))]

    reasons, parts = dict(unsupported), []
    calls = [n for n in graph.calls if n.target is not operator.getitem or n.args[0].op != n.op]
    for supported, group in itertools.groupby(calls, lambda node: node not in unsupported):
        run = list(group)
        if supported and unsupported and len(run) < options.min_block_size:
            reasons.update(dict.fromkeys(run, "its run of calls is shorter than min_block_size"))
            supported = False
        nodes = with_picks(run)
        for part in _cut(nodes, options.parts) if supported else [nodes]:
            # Arithmetic on sizes alone is quicker in Python.
            has_tensors = any(isinstance(value_of(node), torch.Tensor) for node in part)
            parts.append((supported and has_tensors, part))

    fallbacks = [
        Fallback(
            source_of(node),
            str(node.target) if schema_of(node) else op_name(node.target),
            reasons[node],
        )
        for node in graph.calls
        if node in reasons
    ]
    if fallbacks and options.require_full_compilation:
        raise _core.Error("\n  ".join(["these calls cannot be compiled:", *map(str, fallbacks)]))
    return Partition(graph, parts, fallbacks)


def warn_of(fallbacks: list[Fallback]) -> None:
    if fallbacks:
        _LOG.warning("\n  ".join(["SnugRT leaves these to PyTorch:", *map(str, fallbacks)]))
