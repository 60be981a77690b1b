"""Which calls an exported program is valid for."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils import _pytree as pytree

from snugrt.torch._graph import Graph
from snugrt.torch._translate import op_name, value_of

_LEAVES = frozenset({torch.Tensor, torch.nn.Parameter, bool, int, float, str, type(None)})


def flatten(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], Hashable]:
    """A call's leaves and structure, whatever the order of its keywords.

    The structure of a call with nothing nested is just its keywords after its count of arguments.
    """
    names = sorted(kwargs)
    given = [*args, *map(kwargs.get, names)]
    if _LEAVES.issuperset(map(type, given)) or all(map(pytree.tree_is_leaf, given)):
        return given, (len(args), *names)
    return pytree.tree_flatten((tuple(args), {name: kwargs[name] for name in names}))


def unflatten(leaves: Sequence[Any], structure: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if not isinstance(structure, tuple):
        return pytree.tree_unflatten(leaves, structure)
    count, *names = structure
    return tuple(leaves[:count]), dict(zip(names, leaves[count:], strict=True))


def summary(leaves: Sequence[Any]) -> list[Any]:
    """Equal for calls that the same programs accept."""
    return [
        (leaf.shape, leaf.dtype) if isinstance(leaf, torch.Tensor) else (type(leaf), leaf)
        for leaf in leaves
    ]


def _squeezed_sizes(node: Node) -> list[Any]:
    """The sizes that vary, and that the call would remove if they were 1."""
    if op_name(node.target) not in ("squeeze", "squeeze_"):
        return []
    shape = value_of(node.args[0]).shape
    axes = pytree.tree_leaves(node.args[1:]) or range(len(shape))
    sizes = [shape[axis] for axis in axes if shape]
    return [size.node.expr for size in sizes if isinstance(size, torch.SymInt)]


class Signature:
    def __init__(self, program: ExportedProgram, smallest_size: int) -> None:
        graph = Graph.of_program(program)
        inputs = graph.inputs
        positions = pytree.tree_unflatten(range(len(inputs)), program.call_spec.in_spec)
        order, self.structure = flatten(*positions)
        self._leaf_of_input = sorted(range(len(order)), key=order.__getitem__)
        self._expected = [(node.name, value_of(node)) for node in inputs]
        self._ranges = program.range_constraints
        self._smallest_size = smallest_size
        self._squeezed = {size for node in graph.calls for size in _squeezed_sizes(node)}
        self._usage = pytree.tree_map(lambda at: inputs[at].name, positions)

    def ordered(self, leaves: Sequence[Any]) -> list[Any]:
        """A call's leaves in the order of the program's inputs."""
        return [leaves[at] for at in self._leaf_of_input]

    def objection(self, leaves: Sequence[Any], structure: Hashable) -> str | None:
        """Why the program does not hold for this call."""
        if structure != self.structure:
            args, kwargs = self._usage
            return f"the program takes the arguments {list(args)} and the keywords {list(kwargs)}"
        sizes = []
        for (name, expected), given in zip(self._expected, self.ordered(leaves), strict=True):
            if isinstance(expected, torch.Tensor):
                kind = (given.dtype, given.dim()) if isinstance(given, torch.Tensor) else None
                if kind != (expected.dtype, expected.dim()):
                    return f"{name!r} must be a {expected.dtype} tensor of rank {expected.dim()}"
                pairs = enumerate(zip(expected.shape, given.shape, strict=True))
                sizes += [(f"axis {axis} of {name!r}", *pair) for axis, pair in pairs]
            elif isinstance(expected, torch.SymInt) and isinstance(given, int):
                sizes.append((repr(name), expected, given))
            elif type(given) is not type(expected) or given != expected:
                return f"the program was exported for {name}={expected!r}"
        return self._size_objection(sizes)

    def _size_objection(self, sizes: list[tuple[str, Any, int]]) -> str | None:
        bound: dict[Any, Any] = {}
        guards: list[Any] = []
        for what, expected, given in sizes:
            expression = sympy.sympify(
                expected if isinstance(expected, int) else expected.node.expr
            )
            if not isinstance(expected, int):
                guards = expected.node.shape_env.guards
            rest = expression.xreplace(bound)
            if len(rest.free_symbols) == 1:
                # Export allows only a * s + b.
                (symbol,) = rest.free_symbols
                offset = rest.subs(symbol, 0)
                bound[symbol] = sympy.Integer((given - offset) // (rest.subs(symbol, 1) - offset))
            if expression.xreplace(bound) != given:
                return f"{what} is {given}, but the program was exported for {rest}"
            if limits := self._ranges.get(expression):
                lowest = limits.lower if limits.lower > 2 else self._smallest_size
                if not lowest <= given <= limits.upper:
                    return f"{what} is {given}, outside the exported range {limits}"
        if any(size.xreplace(bound) == 1 for size in self._squeezed):
            return "the program was exported for a squeeze that finds this size above 1"
        # What tracing assumed about the sizes. That none is 0 or 1 is not held against them.
        has_small = any(size < 2 for size in bound.values())
        for guard in (guard.expr for guard in guards):
            if guard.xreplace(bound) == sympy.false and not (has_small and guard.func is sympy.Ne):
                return f"the program was exported for sizes at which {guard} holds"
        return None
