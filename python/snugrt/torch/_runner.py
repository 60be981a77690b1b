"""Runs a partitioned graph: engines, with PyTorch's own calls between them."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from torch.fx.node import map_aggregate

import snugrt._core as _core
from snugrt._arrays import tensor as show
from snugrt._engine import Engine
from snugrt._functions import make_options
from snugrt.torch._graph import Graph
from snugrt.torch._options import Options
from snugrt.torch._partition import Partition
from snugrt.torch._spill import release_pages, spilled
from snugrt.torch._translate import Translation, inverse, is_size, memory_order, value_of
from snugrt.torch._watch import TORCH
from snugrt.torch._weights import Weights

Values = dict[Node, Any]
Placement = Callable[[torch.device], torch.device]


def on_host(tensors: Mapping[str, torch.Tensor]) -> dict[str, _core.Tensor]:
    """Weights for an engine to pack. Those that it cannot read in place go through a file."""
    if absent := [name for name, tensor in tensors.items() if tensor.is_meta]:
        raise _core.Error(f"the weight {absent[0]!r} has no values; give them with state_dict=")
    moved = {name: t for name, t in tensors.items() if not (t.is_cpu and t.is_contiguous())}
    moved = dict(zip(moved, spilled([*moved.values()]), strict=True))
    return {name: show(tensor) for name, tensor in {**tensors, **moved}.items()}


def _in_order(tensor: torch.Tensor, order: tuple[int, ...] | None) -> torch.Tensor:
    return tensor.detach() if order is None else tensor.detach().permute(order)


def _lender(value: Any) -> Callable[[Any], torch.Tensor] | None:
    """What makes an engine's input of a value, unless it is one already."""
    if isinstance(value, torch.Tensor):
        order = memory_order(value)
        return None if order is None else lambda tensor: _in_order(tensor, order)
    if is_size(value):
        return lambda size: torch.empty(size, 0, dtype=torch.int64, device="cpu")
    dtype = torch.float64 if isinstance(value, float | torch.SymFloat) else None
    return lambda number: torch.tensor(number, dtype=dtype, device="cpu")


def _receiver(value: Any, place: Placement) -> Callable[[torch.Tensor], Any]:
    if not isinstance(value, torch.Tensor):
        return torch.Tensor.item
    device, order = place(value.device), memory_order(value)
    if order is None:
        return lambda tensor: tensor if tensor.device == device else tensor.to(device)
    axes = inverse(order)
    return lambda tensor: tensor.to(device).permute(axes)


class _EnginePart:
    """Its inputs are the values that vary, then the shared weights. Other weights are packed."""

    def __init__(self, runner: Runner, calls: list[Node], later: set[Node]) -> None:
        graph = runner.graph
        inside = set(calls)
        needs = dict.fromkeys(v for n in calls for v in n.all_input_nodes if v not in inside)
        self._shared = [node for node in needs if node in runner.shared]
        self._packed = {node: runner.name_of(node) for node in needs if node in runner.packed}
        self.reads = [n for n in needs if n not in runner.shared and n not in runner.packed]
        self._lenders = [(node, _lender(value_of(node))) for node in self.reads]
        results = [node for node in calls if node in later]
        self._receivers = [(node, _receiver(value_of(node), runner.place)) for node in results]

        translation = Translation(graph)
        for node in (*self.reads, *self._shared):
            translation.add_input(node, memory_order(value_of(node)))
        hosted = on_host(self._packed_tensors(runner))
        for node, name in self._packed.items():
            translation.add_weight([node], name, hosted[name])
        for node in calls:
            translation.add_call(node)
        targets = runner.writable_in_place(calls, self.reads)
        for node in results:
            translation.add_output(node.name, node, memory_order(value_of(node)), targets.get(node))
        settings = {"name": runner.name, **runner.options.engine, "shapes": translation.hints}
        self._core = translation.program.compile(make_options(str(runner.device), settings))
        self.engine = Engine(self._core)
        self._bind(runner)

    def _packed_tensors(self, runner: Runner) -> dict[str, torch.Tensor]:
        return {name: runner.tensor_of(node) for node, name in self._packed.items()}

    def _bind(self, runner: Runner) -> None:
        self._weights = [
            _in_order(runner.tensor_of(node), memory_order(value_of(node))) for node in self._shared
        ]
        # One that is not dense has to be copied, and a copy that was kept could fall behind.
        is_dense = all(weight.is_contiguous() for weight in self._weights)
        self._bound = _core.BoundEngine(TORCH, self._core, self._weights if is_dense else [])
        if is_dense:
            self._weights = []

    def load(self, runner: Runner) -> None:
        if any(node in runner.graph.weights for node in self._packed):
            self.engine.refit(self._packed_tensors(runner))
        self._bind(runner)

    def run(self, values: Values) -> None:
        inputs = [lend(values[node]) if lend else values[node] for node, lend in self._lenders]
        outputs = self._bound.run(inputs + self._weights)
        for (node, receive), output in zip(self._receivers, outputs, strict=True):
            values[node] = receive(output)


class _TorchPart:
    def __init__(self, runner: Runner, call: Node) -> None:
        self._call, self._place = call, runner.place
        self.reads = [node for node in call.all_input_nodes if node not in runner.packed]
        self.load(runner)

    def load(self, runner: Runner) -> None:
        # Copied when the engines' weights are, so that both are always of one moment.
        self._held: Values = {}
        for node in self._call.all_input_nodes:
            if node in runner.shared or node in runner.packed:
                device = self._place(value_of(node).device)
                self._held[node] = runner.tensor_of(node).to(device, copy=node in runner.packed)

    def run(self, values: Values) -> None:
        def resolve(given: Any) -> Any:
            if isinstance(given, Node):
                return self._held[given] if given in self._held else values[given]
            return self._place(given) if isinstance(given, torch.device) else given

        args, kwargs = map_aggregate((self._call.args, self._call.kwargs), resolve)
        with torch.no_grad(), torch._C._DisableAutocast():
            values[self._call] = self._call.target(*args, **kwargs)


def _overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Of two views of one storage. NumPy works it out on stand-ins, which it never reads."""
    origin = np.empty(1, np.uint8)

    def stand_in(tensor: torch.Tensor) -> Any:
        size = tensor.element_size()
        shape = (2, *tensor.shape, size)
        strides = (tensor.storage_offset() * size, *(n * size for n in tensor.stride()), 1)
        return np.lib.stride_tricks.as_strided(origin, shape, strides)[1]

    return np.shares_memory(stand_in(a), stand_in(b))


def _refuse_shared_memory(graph: Graph, given: Values) -> None:
    """The graph was traced for distinct tensors, so one would not show a write to the other."""
    by_storage: dict[int, list[Node]] = {}
    for node, value in given.items():
        if node.users and isinstance(value, torch.Tensor) and value.numel():
            by_storage.setdefault(value.untyped_storage().data_ptr(), []).append(node)
    for nodes in by_storage.values():
        for written, other in itertools.permutations(nodes, 2):
            if written in graph.mutations and _overlap(given[written], given[other]):
                raise _core.Error(
                    f"the model writes to {written.name!r}, which shares memory with {other.name!r}"
                )


def home_device(graph: Graph) -> torch.device:
    """Where the graph was traced: a GPU if any of its tensors is on one."""
    values = map(value_of, (*graph.weights, *graph.inputs, *graph.calls))
    devices = dict.fromkeys(value.device for value in values if isinstance(value, torch.Tensor))
    return next((device for device in devices if device.type != "cpu"), torch.device("cpu"))


class Runner:
    """Takes a graph's inputs as a flat list, and returns its outputs as one."""

    def __init__(
        self,
        partition: Partition,
        weights: Weights,
        device: torch.device,
        share: bool,
        name: str,
        options: Options,
    ) -> None:
        self.graph = graph = partition.graph
        self.fallbacks = partition.fallbacks
        self.device, self.name, self.options = device, name, options
        self._home, self._weights, self._generation = (
            home_device(graph),
            weights,
            weights.generation,
        )

        self._state = [node for node, name in graph.weights.items() if name in weights.written]
        fixed = [node for node, name in graph.weights.items() if name not in weights.written]
        self.shared = {node for node in fixed if share and self.tensor_of(node).device == device}
        tensors = (n for n, value in graph.constants.items() if isinstance(value, torch.Tensor))
        self.packed = {*fixed, *tensors} - self.shared
        stored = self.shared | self.packed
        self._objects = {n: value for n, value in graph.constants.items() if n not in stored}
        self._returned_weights = [node for node in graph.results if node in stored]

        # From the end, so that each part knows what later ones read, and what it can drop.
        self._steps: list[tuple[_EnginePart | _TorchPart, list[Node]]] = []
        later = set(graph.results)
        for is_engine, calls in reversed(partition.parts):
            runs = [calls] if is_engine and not options.dryrun else [[c] for c in reversed(calls)]
            for run in runs:
                compiled = run is calls
                part = _EnginePart(self, run, later) if compiled else _TorchPart(self, run[0])
                reads = [node for node in part.reads if node not in stored]
                self._steps.insert(0, (part, [node for node in reads if node not in later]))
                later.update(reads)
        self.engines = [part.engine for part, _ in self._steps if isinstance(part, _EnginePart)]
        self.engine_count = sum(is_engine for is_engine, _ in partition.parts)
        release_pages()
        if options.engine_cache_size is not None:
            _core.prune_cache(
                options.engine_cache_size, os.path.expanduser(options.engine.get("cache_dir", ""))
            )

    def place(self, device: torch.device) -> torch.device:
        """Where a tensor lives that was on `device` when the graph was traced."""
        return self.device if device == self._home else device

    def name_of(self, node: Node) -> str:
        return self.graph.weights.get(node, f"%{node.name}")

    def tensor_of(self, node: Node) -> torch.Tensor:
        if node in self.graph.constants:
            return self.graph.constants[node]
        return self._weights[self.graph.weights[node]]

    def writable_in_place(self, calls: list[Node], reads: list[Node]) -> dict[Node, Node]:
        """The results of `calls` that may overwrite the state whose new values they are."""
        inside = set(calls)
        return {
            value: target
            for target, value in self.graph.mutations.items()
            if target in reads
            and value not in self.graph.outputs
            and all(user in inside or user.op == "output" for user in (*target.users, *value.users))
            and target not in (*self.graph.outputs, *self.graph.mutations.values())
            and memory_order(value_of(target)) == memory_order(value_of(value))
        }

    def update(self) -> None:
        """Brings every part to the present weights. After an error, the next call tries again."""
        if self._generation != self._weights.generation:
            for part, _ in self._steps:
                part.load(self)
            self._generation = self._weights.generation
            release_pages()

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        originals = dict(zip(self.graph.inputs, inputs, strict=True))
        for node in self._state:
            originals[node] = self.tensor_of(node)
        if self.graph.mutations:
            _refuse_shared_memory(self.graph, originals)
        values = self._objects | originals
        for node, given in originals.items():
            if isinstance(given, torch.Tensor) and given.device != self.device:
                values[node] = given.to(self.place(value_of(node).device))
        for node in self._returned_weights:
            values[node] = self.tensor_of(node).detach()

        for part, finished in self._steps:
            part.run(values)
            for node in finished:
                del values[node]

        for target, value in self.graph.mutations.items():
            if values[value].data_ptr() != originals[target].data_ptr():
                originals[target].detach().copy_(values[value])
            else:  # So that other compiled modules, and autograd, see the write.
                torch.autograd.graph.increment_version(originals[target])
        return [values[o] if isinstance(o, Node) else o for o in self.graph.outputs]
