"""The compiled module."""

from __future__ import annotations

import collections
import dataclasses
import logging
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

import snugrt._core as _core
from snugrt._engine import Engine
from snugrt.torch._engine import build_engine
from snugrt.torch._lora import parse_lora, saved_config
from snugrt.torch._options import PRECISIONS, Options
from snugrt.torch._partition import Fallback, lower, partition, warn_of
from snugrt.torch._runner import Runner
from snugrt.torch._signature import Signature, flatten, summary
from snugrt.torch._sources import ModuleSource, ProgramSource
from snugrt.torch._weights import Weights, read_state_dict

_LOG = logging.getLogger("snugrt.torch")
_REMEMBERED_CALLS = 4096
_SUSPICIOUS_EXPORTS = 8


@dataclasses.dataclass
class _Variant:
    """The model, compiled for one family of calls."""

    signature: Signature
    output_structure: Any
    runner: Runner

    def nested(self, outputs: list[Any]) -> Any:
        structure = self.output_structure
        return outputs[0] if structure.is_leaf() else pytree.tree_unflatten(outputs, structure)


class _CallsUnderWay:
    """Calls run side by side. New weights wait for them, or a call could use some of each."""

    def __init__(self) -> None:
        self._calls: collections.deque[None] = collections.deque()
        self._is_awaited, self._one_left = False, threading.Event()

    def enter(self) -> None:
        self._calls.append(None)

    def leave(self) -> None:
        self._calls.pop()
        if self._is_awaited:
            self._one_left.set()

    def wait(self) -> None:
        """Under the lock that `enter` needs."""
        self._is_awaited = True
        while self._calls:
            self._one_left.wait()
            self._one_left.clear()
        self._is_awaited = False


class CompiledModule(torch.nn.Module):
    """Called like the original, whose parameters and attributes it shows. See docs/pytorch.md."""

    def __init__(self, model: torch.nn.Module | ExportedProgram, options: Options) -> None:
        super().__init__()
        self.training = False
        self._options = options
        self._lock, self._calls = threading.RLock(), _CallsUnderWay()
        self._variants: list[_Variant] = []
        self._variant_by_call: dict[Hashable, _Variant] = {}
        self._source: ModuleSource | ProgramSource
        if isinstance(model, ExportedProgram):
            self._source = ProgramSource(model)
        else:
            self._source = ModuleSource(model, options.dynamic_shapes)
            for table in ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set"):
                self.__dict__[table] = model.__dict__[table]
        if options.state_dict is not None:
            self._source.weights.borrow(read_state_dict(options.state_dict))
        self._generation, self._exports = -1, 0
        self._types: list[Any] = []
        self._device = options.device
        if isinstance(model, ExportedProgram):
            with self._lock:
                self._refresh()
                self._add_variant(model, smallest_size=0, inputs=[])

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if isinstance(source := self.__dict__.get("_source"), ModuleSource):
                return getattr(source.module, name)
            raise

    def __setattr__(self, name: str, value: Any) -> None:
        source = self.__dict__.get("_source")
        is_own = name in self.__dict__ or hasattr(type(self), name)
        if isinstance(source, ModuleSource) and not is_own and hasattr(source.module, name):
            setattr(source.module, name, value)
        else:
            super().__setattr__(name, value)

    def __getstate__(self) -> Any:
        raise TypeError("a compiled module cannot be pickled or copied; use its save()")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            variant, leaves = self._prepare(args, kwargs)
            self._calls.enter()
        try:
            outputs = variant.runner(variant.signature.ordered(leaves))
        finally:
            self._calls.leave()
        devices = [leaf.device for leaf in leaves if isinstance(leaf, torch.Tensor)]
        if devices and variant.runner.device not in devices:
            outputs = [o.to(devices[0]) if isinstance(o, torch.Tensor) else o for o in outputs]
        return variant.nested(outputs)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """What `to`, `half` and `cuda` call."""
        if isinstance(self._source, ProgramSource):
            return self
        with self._lock:
            self._follow_layout()
            self._calls.wait()
            with self._source.weights.converting(fn):
                self._source.module._apply(fn, recurse)
        return self

    def train(self, mode: bool = True) -> CompiledModule:
        if isinstance(self._source, ModuleSource):
            self._source.module.train(mode)
        return super().train(mode)

    def prepare(self, *args: Any, **kwargs: Any) -> None:
        """Compiles whatever this call would need, and runs nothing."""
        with self._lock:
            self._prepare(args, kwargs)

    @property
    def device(self) -> torch.device:
        """Where the engines run."""
        return self._device or self._source.device()

    @property
    def engines(self) -> list[Engine]:
        return [engine for variant in self._variants for engine in variant.runner.engines]

    @property
    def fallbacks(self) -> list[Fallback]:
        """The calls that run in PyTorch, and why."""
        return [entry for variant in self._variants for entry in variant.runner.fallbacks]

    @property
    def cache_hit(self) -> bool:
        """True if there are engines, and none had to be compiled."""
        return bool(self.engines) and all(engine.cache_hit for engine in self.engines)

    def report(self) -> str:
        engines = sum(variant.runner.engine_count for variant in self._variants)
        counts = f"engines: {engines}; calls left to PyTorch: {len(self.fallbacks)}"
        return "\n  ".join([counts, *map(str, self.fallbacks)])

    def refit(self, weights: Any = None) -> None:
        """Replaces weights: all of them or, on an error, none. The original module keeps its own.

        Takes tensors or arrays by name, a module, or the path of a safetensors checkpoint. With
        nothing, it reads the module's weights again.
        """
        tensors = read_state_dict({} if weights is None else weights)
        self._change(lambda current: current.replace(tensors))

    def merge_lora(self, lora: Any, scale: float = 1.0, prefix: str = "") -> None:
        """Adds a LoRA to the weights: tensors by name, or a path. Only keys with `prefix` count."""
        if isinstance(lora, str | os.PathLike) and (Path(lora) / "adapter_config.json").exists():
            lora = Path(lora) / "adapter_model.safetensors"
        tensors = {key: t for key, t in read_state_dict(lora).items() if key.startswith(prefix)}
        config = saved_config(Path(lora)) if isinstance(lora, str | os.PathLike) else {}

        def merge(weights: Weights) -> None:
            shapes = {name: weights.own(name).shape for name in weights}
            weights.merge(parse_lora(tensors, config, shapes, scale))

        self._change(merge)

    def remove_lora(self) -> None:
        """Removes every merged LoRA. The results have the same bits as before."""
        self._change(Weights.remove_loras)

    def save(self, path: str | os.PathLike[str], *, weights: bool = True) -> None:
        """Writes the latest compilation as one engine, for `snugrt.load` or C++."""
        with self._lock:
            self._refresh()
            if not self._variants or not self._variants[-1].runner.engines:
                raise _core.Error("there is no engine to save yet; call the module first")
            variant = self._variants[-1]
            if variant.runner.fallbacks:
                raise _core.Error(f"a saved engine cannot call PyTorch; {self.report()}")
            # With a target, the engine allocates nothing.
            target = variant.runner.engines[0].target
            options = {"name": self._source.name, **self._options.engine, "target": target}
            graph, structure = variant.runner.graph, variant.output_structure
            core = build_engine(graph, structure, self._source.weights, "auto", options)
            Engine(core).save(path, weights=weights)

    def _change(self, action: Callable[[Weights], None]) -> None:
        with self._lock:
            self._follow_layout()
            self._calls.wait()
            with self._source.weights.all_or_nothing():
                action(self._source.weights)
                self._refresh()

    def _follow_layout(self) -> None:
        if self._source.start_again_if_changed():
            self._forget_variants()
            self._generation = -1

    def _refresh(self) -> None:
        """Follows whatever has happened to the model since the last call."""
        source = self._source
        self._follow_layout()
        source.weights.poll()
        if source.weights.generation == self._generation:
            return
        if (types := source.types()) != self._types and self._variants:
            self._forget_variants()
        self._types = types
        self._calls.wait()
        for variant in self._variants:
            variant.runner.update()
        self._generation = source.weights.generation

    def _forget_variants(self) -> None:
        if isinstance(self._source, ProgramSource):
            raise _core.Error(
                "a weight's type, shape or device has changed; export the model again"
            )
        self._variants, self._variant_by_call = [], {}
        self._device = self._options.device

    def _prepare(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[_Variant, list[Any]]:
        leaves, structure = flatten(args, kwargs)
        call = structure, *summary(leaves)
        self._refresh()
        if (variant := self._variant_by_call.get(call)) is None:
            if len(self._variant_by_call) >= _REMEMBERED_CALLS:
                self._variant_by_call.clear()
            variant = self._variant_for(leaves, structure)
            self._variant_by_call[call] = variant
        return variant, leaves

    def _variant_for(self, leaves: list[Any], structure: Hashable) -> _Variant:
        objection = None
        for variant in self._variants:
            if (objection := variant.signature.objection(leaves, structure)) is None:
                return variant
        if isinstance(self._source, ProgramSource):
            raise _core.Error(objection)
        self._exports += 1
        if self._exports == _SUSPICIOUS_EXPORTS:
            _LOG.warning(
                "%s is being exported for the %dth time, now because %s. Pass numbers that vary as "
                "tensors.",
                self._source.name,
                self._exports,
                objection or "its layers, attributes or types have changed",
            )
        program, smallest_size = self._source.export(leaves, structure, not self._variants)
        return self._add_variant(program, smallest_size, leaves)

    def _add_variant(
        self, program: ExportedProgram, smallest_size: int, inputs: list[Any]
    ) -> _Variant:
        options, source = self._options, self._source
        parts = partition(*lower(program, options.torch_executed_ops), options)
        is_first = not self._variants
        if source.adopt(parts.graph, program):
            self._variants, self._variant_by_call = [], {}  # They may hold a copy of that state.
        self._device = self._device or source.device(inputs)
        if options.weights == "take" and is_first:
            source.weights.take_over()
            self._options = dataclasses.replace(options, device=self._device)
        runner = Runner(parts, source.weights, self._device, self._shares(), source.name, options)
        self._types = source.types()
        variant = _Variant(Signature(program, smallest_size), program.call_spec.out_spec, runner)
        self._variants.append(variant)
        warn_of(parts.fallbacks)
        return variant

    def _shares(self) -> bool:
        """Whether engines read the weights in place. "auto" does unless they need converting."""
        options, weights = self._options, self._source.weights
        tensors = [weights[name] for name in weights if weights[name].dim() > 1]
        elsewhere = any(tensor.device != self._device for tensor in tensors)
        if options.weights == "share" and elsewhere:
            raise _core.Error(f"weights='share' needs the weights to be on {self._device}")
        if options.weights != "auto":
            return options.weights == "share"
        precision = options.engine.get("precision")
        wanted = PRECISIONS.get(precision or "", torch.float32)
        converted = precision and any(t.is_floating_point() and t.dtype != wanted for t in tensors)
        # Filters are packed, with their batch norms folded in, which is no work for every run.
        filters = sum(tensor.nbytes for tensor in tensors if tensor.dim() > 2)
        convolutional = 2 * filters > sum(tensor.nbytes for tensor in tensors)
        streamed = "resident_weight_bytes" in options.engine
        return not (elsewhere or converted or convolutional or streamed)
