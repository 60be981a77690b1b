"""Notices changes to a model. Each check runs on every call, so its loops are all in C."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import torch

_VERSION = operator.attrgetter("_version")
_PLAIN = (bool, int, float, str, type(None), torch.dtype, torch.device)
_FORWARD_TABLES = ("_modules", "_forward_hooks", "_forward_pre_hooks")
_BOOKKEEPING = frozenset(vars(torch.nn.Module())) - {"training", *_FORWARD_TABLES}
_DEEPEST = 2


class _Entries:
    """Whether some dicts and lists still hold the very same objects."""

    def __init__(self, slots: Iterable[tuple[Any, Any]]) -> None:
        slots = list(slots)
        self._holders, self._keys = [h for h, _ in slots], [key for _, key in slots]
        self.values: list[Any] = [*map(operator.getitem, self._holders, self._keys)]

    def hold(self) -> bool:
        try:
            now = map(operator.getitem, self._holders, self._keys)
            return all(map(operator.is_, now, self.values))
        except LookupError:
            return False


class TensorWatch:
    """Sees a tensor that is replaced, or written to other than through `.data`."""

    def __init__(self, slots: Mapping[str, tuple[Mapping[str, Any], str]]) -> None:
        self._slots = dict(slots)
        self._entries = _Entries(slots.values())
        tensors = self._entries.values
        self._addresses = [*map(torch.Tensor.data_ptr, tensors)]
        self._versioned = [tensor for tensor in tensors if not tensor.is_inference()]
        self._versions = [*map(_VERSION, self._versioned)]
        # New memory may have the address of memory that was freed.
        self._freed: list[Any] = []
        self._storages = [weakref.ref(t.untyped_storage(), self._freed.append) for t in tensors]

    def is_quiet(self) -> bool:
        return (
            not self._freed
            and self._entries.hold()
            and [*map(torch.Tensor.data_ptr, self._entries.values)] == self._addresses
            and [*map(_VERSION, self._versioned)] == self._versions
        )

    def changes(self) -> dict[str, bool]:
        """For each tensor that changed, whether it was written in place."""
        versions = dict(zip(map(id, self._versioned), self._versions, strict=True))
        before = zip(self._entries.values, self._addresses, self._storages, strict=True)
        found = {}
        for (name, (holder, key)), (tensor, address, storage) in zip(
            self._slots.items(), before, strict=True
        ):
            if holder.get(key) is not tensor or tensor.data_ptr() != address or storage() is None:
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
        if (
            self._entries.hold()
            and [*map(len, self._containers)] == self._lengths
            and [*map(_VERSION, self._constants)] == self._versions
        ):
            return False
        # An export puts copies of the attributes back, so other objects need not mean other values.
        before, _held = self._state, self._entries  # Or their ids could be used again.
        self._state = self._look()
        return before != self._state

    def _look(self) -> list[Any]:
        self._containers: list[Any] = []
        self._constants: list[torch.Tensor] = []
        slots: list[tuple[Any, Any]] = []

        def describe(value: Any, depth: int) -> Any:
            if isinstance(value, _PLAIN):
                return repr(value)
            if isinstance(value, torch.Tensor):
                if depth == 0:  # If the model uses it, it counts as a weight.
                    return torch.Tensor
                if not value.is_inference():
                    self._constants.append(value)
                    return id(value), value._version
            if depth < _DEEPEST and isinstance(value, dict):
                self._containers.append(value)
                slots.extend((value, key) for key in value)
                return {key: describe(entry, depth + 1) for key, entry in value.items()}
            if depth < _DEEPEST and isinstance(value, list | tuple):
                self._containers.append(value)
                slots.extend((value, at) for at in range(len(value)))
                return [describe(entry, depth + 1) for entry in value]
            return type(value) if isinstance(value, dict | list | tuple) else id(value)

        state = []
        for module in self._module.modules():
            attributes, tables = vars(module), (module._parameters, module._buffers)
            own = [key for key in attributes if key not in _BOOKKEEPING]
            self._containers += [attributes, *tables]
            slots += [(attributes, key) for key in own if key not in _FORWARD_TABLES]
            slots += [(table, key) for table in tables for key in table]
            state.append([(key, describe(attributes[key], 0)) for key in own])
            state.append([(key, t is None) for table in tables for key, t in table.items()])
        self._entries, self._lengths = _Entries(slots), [*map(len, self._containers)]
        self._versions = [*map(_VERSION, self._constants)]
        return state
