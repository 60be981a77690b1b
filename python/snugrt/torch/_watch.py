"""Notices changes to a model. Each check runs on every call, so its loops are all in C."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

import torch

import snugrt._core as _core
from snugrt.torch._survey import Survey

TORCH = _core.Torch(torch)


class TensorWatch:
    """Sees a tensor that is replaced, or written to other than through `.data`."""

    def __init__(self, slots: Mapping[str, tuple[Mapping[str, Any], str]]) -> None:
        self._slots = dict(slots)
        self._snapshot = _core.Snapshot([*slots.values()], [], [])
        self._tensors = tensors = [holder[key] for holder, key in slots.values()]
        self._marks = _core.TensorSnapshot(TORCH, tensors)
        # New memory may have the address of memory that was freed.
        self._freed: list[Any] = []
        self._storages = [weakref.ref(t.untyped_storage(), self._freed.append) for t in tensors]

    def is_quiet(self) -> bool:
        return not self._freed and self._snapshot.holds() and not self._marks.changes(self._tensors)

    def changes(self) -> dict[str, bool]:
        """For each tensor that changed, whether it was written in place."""
        marked, found = dict(self._marks.changes(self._tensors)), {}
        for at, (name, (holder, key)) in enumerate(self._slots.items()):
            if holder.get(key) is not self._tensors[at] or self._storages[at]() is None:
                found[name] = False
            elif at in marked:
                found[name] = marked[at]
        return found


def _copy_of(value: Any) -> Any:
    return value.copy() if isinstance(value, set) else value.tobytes()


class ModuleWatch:
    """Sees a change to anything in a module's `Survey`."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        self._look()

    def _is_quiet(self) -> bool:
        return (
            self._snapshot.holds()
            and not self._marks.changes(self._survey.tensors)
            and [*map(_copy_of, self._survey.copied)] == self._copies
        )

    def has_changed(self) -> bool:
        if self._is_quiet():
            return False
        # Other objects need not mean other values.
        before, _held = self._survey, self._snapshot  # Or their ids could be used again.
        self._look()
        return before.state != self._survey.state

    def _look(self) -> None:
        self._survey = survey = Survey(self._module)
        self._snapshot = _core.Snapshot(survey.entries, survey.attributes, survey.containers)
        self._marks = _core.TensorSnapshot(TORCH, survey.tensors)
        self._copies = [*map(_copy_of, survey.copied)]
