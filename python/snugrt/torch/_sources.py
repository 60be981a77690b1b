"""What a compiled module comes from: a module, which can be exported again, or one program."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch.export import Dim, ExportedProgram, ShapesCollection

from snugrt.torch._engine import track_program
from snugrt.torch._export import export
from snugrt.torch._graph import Graph
from snugrt.torch._signature import unflatten
from snugrt.torch._watch import ModuleWatch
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

    def start_again_if_changed(self) -> bool:
        """Whether the model is no longer the one that was exported."""
        return False

    def adopt(self, graph: Graph, program: ExportedProgram) -> bool:
        """Makes `weights` hold the graph's. Returns whether it is the first to write to one."""
        written = graph.mutations.keys() & graph.weights.keys()
        return self.weights.allow_writes(graph.weights[node] for node in written)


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
        self._watch = ModuleWatch(module)
        self._find_weights()

    def start_again_if_changed(self) -> bool:
        if not self._watch.has_changed():
            return False
        self._find_weights()
        return True

    def _find_weights(self) -> None:
        earlier, self.weights = self.weights, Weights()
        self.weights.track(
            {
                f"{path}.{key}" if path else key: (holder, key)
                for path, owner in self.module.named_modules(remove_duplicate=False)
                for holder in (owner._parameters, owner._buffers)
                for key, tensor in holder.items()
                if tensor is not None
            }
        )
        self.weights.inherit(earlier)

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
        args, kwargs = unflatten(examples, structure)
        is_declared = self._dynamic_shapes is not None and is_first
        found = self._axes_that_varied(examples, structure)
        program = export(self.module, args, kwargs, self._dynamic_shapes if is_declared else found)
        self._watch = ModuleWatch(self.module)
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

    def adopt(self, graph: Graph, program: ExportedProgram) -> bool:
        owners, attributes = dict(self.module.named_modules(remove_duplicate=False)), {}
        for node, name in list(graph.weights.items()):
            if name in self.weights:
                continue
            path, _, key = name.rpartition(".")
            if path in owners and isinstance(vars(owners[path]).get(key), torch.Tensor):
                attributes[name] = vars(owners[path]), key
            else:
                del graph.weights[node]
                graph.constants[node] = program.constants[name]
        self.weights.track(attributes)
        return super().adopt(graph, program)
