"""Notices changes to a model. Each check runs on every call, so its loops are all in C."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Mapping
from typing import Any

import torch

import snugrt._core as _core

_VERSION = operator.attrgetter("_version")
_PLAIN = (bool, int, float, str, type(None), torch.dtype, torch.device)
_FORWARD_TABLES = ("_modules", "_forward_hooks", "_forward_pre_hooks")
_BOOKKEEPING = frozenset(vars(torch.nn.Module())) - {"training"}
_DEEPEST = 2
_MOST_ENTRIES = 256  # Of a longer container, such as a vocabulary, only the length is watched.


def _places_of(tensors: list[torch.Tensor]) -> list[Any]:
    readers = torch.Tensor.data_ptr, torch.Tensor.stride, torch.Tensor.numel
    return [*zip(*(map(read, tensors) for read in readers), strict=True)]


class TensorWatch:
    """Sees a tensor that is replaced, or written to other than through `.data`."""

    def __init__(self, slots: Mapping[str, tuple[Mapping[str, Any], str]]) -> None:
        self._slots = dict(slots)
        self._snapshot = _core.Snapshot([*slots.values()], [])
        self._tensors = tensors = [holder[key] for holder, key in slots.values()]
        self._places = _places_of(tensors)
        self._versioned = [tensor for tensor in tensors if not tensor.is_inference()]
        self._versions = [*map(_VERSION, self._versioned)]
        # New memory may have the address of memory that was freed.
        self._freed: list[Any] = []
        self._storages = [weakref.ref(t.untyped_storage(), self._freed.append) for t in tensors]

    def is_quiet(self) -> bool:
        return (
            not self._freed
            and self._snapshot.holds()
            and _places_of(self._tensors) == self._places
            and [*map(_VERSION, self._versioned)] == self._versions
        )

    def changes(self) -> dict[str, bool]:
        """For each tensor that changed, whether it was written in place."""
        versions = dict(zip(map(id, self._versioned), self._versions, strict=True))
        before = zip(self._tensors, self._places, self._storages, strict=True)
        found = {}
        for (name, (holder, key)), (tensor, place, storage) in zip(
            self._slots.items(), before, strict=True
        ):
            has_moved = _places_of([tensor]) != [place] or storage() is None
            is_replaced = holder.get(key) is not tensor
            if has_moved or is_replaced:
                found[name] = False
            elif id(tensor) in versions and tensor._version != versions[id(tensor)]:
                found[name] = True
        return found


class ModuleWatch:
    """Sees what `forward` could depend on but for the weights' values: layers, hooks and attributes."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        self._state = self._look()

    def has_changed(self) -> bool:
        if self._snapshot.holds() and [*map(_VERSION, self._constants)] == self._versions:
            return False
        # An export puts copies of the attributes back, so other objects need not mean other values.
        before, _held = self._state, self._snapshot  # Or their ids could be used again.
        self._state = self._look()
        return before != self._state

    def _look(self) -> list[Any]:
        containers: list[Any] = []
        self._constants: list[torch.Tensor] = []
        slots: list[tuple[Any, Any]] = []

        def describe(value: Any, depth: int, most: float = _MOST_ENTRIES) -> Any:
            if isinstance(value, _PLAIN):
                return repr(value)
            if isinstance(value, torch.Tensor):
                if depth == 0:  # If the model uses it, it counts as a weight.
                    return torch.Tensor
                if not value.is_inference():
                    self._constants.append(value)
                    return id(value), value._version
            if not isinstance(value, dict | list | tuple):
                return id(value)
            containers.append(value)
            if depth == _DEEPEST or len(value) > most:
                return len(value)
            keys = list(value) if isinstance(value, dict) else range(len(value))
            slots.extend((value, key) for key in keys)
            return [(key, describe(value[key], depth + 1)) for key in keys]

        state = []
        for module in self._module.modules():
            attributes, tables = vars(module), (module._parameters, module._buffers)
            own = [key for key in attributes if key not in _BOOKKEEPING]
            containers += [attributes, *tables]
            slots += [(attributes, key) for key in own]
            slots += [(table, key) for table in tables for key in table]
            state.append([(key, describe(attributes[key], 0)) for key in own])
            state.append([describe(attributes[key], 0, math.inf) for key in _FORWARD_TABLES])
            state.append([(key, t is None) for table in tables for key, t in table.items()])
        self._snapshot = _core.Snapshot(slots, containers)
        self._versions = [*map(_VERSION, self._constants)]
        return state
