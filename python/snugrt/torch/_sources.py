"""What a compiled module comes from: a module, which can be exported again, or one program."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.utils import _pytree as pytree

from snugrt.torch._engine import track_program
from snugrt.torch._graph import Graph
from snugrt.torch._weights import Weights


def _busiest_device(tensors: Sequence[Any]) -> torch.device | None:
    tensors = [tensor for tensor in tensors if isinstance(tensor, torch.Tensor)]
    return max(tensors, key=lambda tensor: tensor.numel()).device if tensors else None


class _Source:
    name: str
    weights: Weights

    def device(self, inputs: Sequence[Any] = ()) -> torch.device:
        """That of the weights; failing those, of the inputs."""
        tensors = [self.weights[name] for name in self.weights]
        found = _busiest_device([t for t in tensors if not t.is_meta]) or _busiest_device(inputs)
        return found or torch.device("cpu")

    def types(self) -> list[Any]:
        """What compiled code assumes about the weights."""
        return [(t.dtype, t.shape, t.device) for t in map(self.weights.own, self.weights)]

    def layout(self) -> list[Any]:
        """Differs if the model is no longer the one that was exported."""
        return []

    def start_again(self) -> None:
        """Finds the model's weights again, after its layout has changed."""

    def adopt(self, graph: Graph, program: ExportedProgram) -> None:
        """Makes `weights` hold each of the graph's weights."""
        for node in graph.mutations.keys() & graph.weights.keys():
            self.weights.allow_writes(graph.weights[node])


class ProgramSource(_Source):
    def __init__(self, program: ExportedProgram) -> None:
        self.name = "program"
        self.weights = track_program(Weights(), program)
        self._traced_inputs = [node.meta.get("val") for node in Graph.of_program(program).inputs]

    def device(self, inputs: Sequence[Any] = ()) -> torch.device:
        return super().device(self._traced_inputs)


class ModuleSource(_Source):
    def __init__(self, module: torch.nn.Module, dynamic_shapes: Any) -> None:
        self.name = type(module).__name__
        self.module = module
        self._dynamic_shapes = dynamic_shapes
        self._shapes_seen: dict[Hashable, list[list[Any]]] = {}
        self.weights = Weights()
        self.start_again()

    def start_again(self) -> None:
        earlier, self.weights = self.weights, Weights()
        self._children = [each._modules for each in self.module.modules() if each._modules]
        for path, owner in self.module.named_modules(remove_duplicate=False):
            for holder in (owner._parameters, owner._buffers):
                for key in (key for key, tensor in holder.items() if tensor is not None):
                    self.weights.track(f"{path}.{key}" if path else key, holder, key)
        self.weights.inherit(earlier)

    def layout(self) -> list[Any]:
        children = itertools.chain.from_iterable(map(dict.values, self._children))
        return [self.module.training, *children]

    def export(
        self, leaves: Sequence[Any], structure: Hashable, is_first: bool
    ) -> tuple[ExportedProgram, int]:
        """A program for this call, and the smallest size that its dynamic axes hold for."""
        home = _busiest_device([*map(self.weights.own, self.weights)])
        # Distinct objects, or export would take one tensor passed twice for one input.
        examples = [
            leaf.detach().to(home if leaf.dim() else None)
            if isinstance(leaf, torch.Tensor)
            else leaf
            for leaf in leaves
        ]
        args, kwargs = pytree.tree_unflatten(examples, structure)
        is_declared = self._dynamic_shapes is not None and is_first
        found = self._axes_that_varied(examples, structure)
        with torch.no_grad(), torch._C._DisableAutocast():
            dynamic_shapes = self._dynamic_shapes if is_declared else found
            program = torch.export.export(self.module, args, kwargs, dynamic_shapes=dynamic_shapes)
        return program, 0 if is_declared else 2

    def _axes_that_varied(self, examples: Sequence[Any], structure: Hashable) -> Any:
        shapes = [getattr(example, "shape", ()) for example in examples]
        earlier = self._shapes_seen.setdefault((structure, *map(len, shapes)), [])
        earlier.append(shapes)
        varied, any_varied = ShapesCollection(), False
        for example, history in zip(examples, zip(*earlier, strict=True), strict=True):
            axes = [
                axis for axis, sizes in enumerate(zip(*history, strict=True)) if len(set(sizes)) > 1
            ]
            if axes:
                varied[example], any_varied = dict.fromkeys(axes, Dim.AUTO), True
        return varied if any_varied else None

    def adopt(self, graph: Graph, program: ExportedProgram) -> None:
        for node, name in list(graph.weights.items()):
            if name in self.weights:
                continue
            path, _, key = name.rpartition(".")
            owner = dict(self.module.named_modules(remove_duplicate=False)).get(path)
            if owner is not None and isinstance(vars(owner).get(key), torch.Tensor):
                self.weights.track(name, vars(owner), key)
            else:
                del graph.weights[node]
                graph.constants[node] = program.constants[name]
        super().adopt(graph, program)
