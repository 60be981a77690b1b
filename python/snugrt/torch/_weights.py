"""A model's weights as they are now: the module's own, under any refit and any LoRA."""

from __future__ import annotations

import contextlib
import difflib
import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch

import snugrt._core as _core
from snugrt.torch._lora import Lora
from snugrt.torch._spill import spilled
from snugrt.torch._watch import TensorWatch

_LOG = logging.getLogger("snugrt.torch")


def read_state_dict(source: Any) -> dict[str, torch.Tensor]:
    """From a module, tensors or arrays by name, or a safetensors checkpoint, which is mapped."""
    if isinstance(source, torch.nn.Module):
        source = source.state_dict()
    elif isinstance(source, str | os.PathLike):
        source = _core.read_safetensors(source)
    return {
        name: torch.from_dlpack(array) if type(array) is _core.Tensor else torch.as_tensor(array)
        for name, array in source.items()
    }


def _describe(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype} {list(tensor.shape)}"


class Weights:
    def __init__(self) -> None:
        self.generation = 0
        """Grows whenever any weight may have changed."""
        self._slots: dict[str, tuple[Mapping[str, Any], str]] = {}
        self.written: set[str] = set()
        """State that calls update, and so must read afresh."""
        self._watch = TensorWatch({})
        self._replaced: dict[str, torch.Tensor] = {}
        self._loras: list[Lora] = []
        self._merged: dict[str, torch.Tensor] = {}
        self._in_files = False

    def track(self, slots: Mapping[str, tuple[Mapping[str, Any], str]]) -> None:
        """Each weight is whatever `holder[key]` is at the time."""
        self.poll()
        self._slots = {**self._slots, **slots}
        self._watch_again()

    def allow_writes(self, names: Iterable[str]) -> bool:
        """Returns whether any was not in `written` yet."""
        ties = self.ties()
        new = {tied for name in names for tied in ties[name]} - self.written
        if new:
            self.poll()
            # They may be mapped from a file.
            copies = {id(t): t.clone() for name, t in self._replaced.items() if name in new}
            self._replaced = {name: copies.get(id(t), t) for name, t in self._replaced.items()}
            self.written |= new
            self._watch_again()
        return bool(new)

    def _watch_again(self) -> None:
        # Calls write to a refit's copy of the state, so a change to the module's is the user's.
        unwatched = self.written - self._replaced.keys()
        self._watch = TensorWatch({n: at for n, at in self._slots.items() if n not in unwatched})

    def __iter__(self) -> Iterator[str]:
        return iter(self._slots)

    def __contains__(self, name: str) -> bool:
        return name in self._slots

    def own(self, name: str) -> torch.Tensor:
        holder, key = self._slots[name]
        return holder[key]

    def _find(self, name: str) -> torch.Tensor | None:
        holder, key = self._slots[name]
        return holder.get(key)

    def __getitem__(self, name: str) -> torch.Tensor:
        return self._merged[name] if name in self._merged else self._unmerged(name)

    def _unmerged(self, name: str) -> torch.Tensor:
        return self._replaced[name] if name in self._replaced else self.own(name)

    def ties(self) -> dict[str, list[str]]:
        """For each name, all the names of the same tensor."""
        groups: dict[int, list[str]] = {}
        for name in self._slots:
            groups.setdefault(id(self.own(name)), []).append(name)
        return {name: group for group in groups.values() for name in group}

    def without_values(self) -> Weights:
        """The same names, types and ties, holding no memory."""
        hollow = Weights()
        holder: dict[str, torch.Tensor] = {}
        for name, names in self.ties().items():
            holder[name] = holder[names[0]] if names[0] in holder else self.own(name).to("meta")
        hollow.track({name: (holder, name) for name in holder})
        return hollow

    def poll(self) -> None:
        """Notices changes to the module's tensors. One that changed overrides an earlier refit."""
        if self._watch.is_quiet():
            return
        changes = self._watch.changes()
        overridden = changes.keys() & self._replaced.keys()
        if moved := [name for name in overridden if not changes[name]]:
            _LOG.warning("The module has a new %r, which takes the place of its refit.", min(moved))
        for name in overridden:
            del self._replaced[name]
        self.changed()

    def changed(self) -> None:
        self._watch_again()
        self.generation += 1
        self._merged = {}
        ties = self.ties()
        for name in {ties[name][0] for lora in self._loras for name in lora.factors}:
            base = self._unmerged(name)
            total = base.detach().to(torch.promote_types(base.dtype, torch.float32), copy=True)
            for lora, tied in itertools.product(self._loras, ties[name]):
                lora.add_to(tied, total)
            self._merged.update(dict.fromkeys(ties[name], total.to(base.dtype)))

    @contextlib.contextmanager
    def converting(self, convert: Callable[[torch.Tensor], torch.Tensor]) -> Iterator[None]:
        """While the module's tensors change their type or device. Refits change with them."""
        self.poll()
        yield
        converted = {id(tensor): convert(tensor) for tensor in self._replaced.values()}
        self._replaced = {name: converted[id(tensor)] for name, tensor in self._replaced.items()}
        if not self._watch.is_quiet():
            self.changed()

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        self.poll()
        before = dict(self._replaced), list(self._loras)
        try:
            yield
        except BaseException:
            self._replaced, self._loras = before
            self.changed()
            raise

    def checked(self, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """`tensors` under every name that each has. Raises Error for any that does not fit."""
        ties = self.ties()
        complete: dict[str, torch.Tensor] = {}
        for name, tensor in tensors.items():
            if name not in self:
                close = difflib.get_close_matches(name, self, n=1)
                advice = f"; did you mean {close[0]!r}?" if close else ""
                raise _core.Error(f"cannot refit {name!r}: the model has no such weight{advice}")
            if _describe(tensor) != _describe(self.own(name)):
                was, now = _describe(self.own(name)), _describe(tensor)
                raise _core.Error(f"cannot refit {name!r}: it is {was}, but the new one is {now}")
            if name in complete and not torch.equal(complete[name].to(tensor.device), tensor):
                raise _core.Error(f"cannot refit {name!r}: it is tied to one with other values")
            complete.update(dict.fromkeys(ties[name], tensor.detach()))
        return complete

    def borrow(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """Uses the tensors themselves, which may be mapped from a file."""
        self._replaced.update(self.checked(tensors))
        self._in_files = True
        self.changed()

    def replace(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """Uses copies, each kept where the weight that it replaces was."""
        complete, ties = self.checked(tensors), self.ties()
        names = [name for name in complete if name == ties[name][0]]
        filed = [name for name in names if self._in_files and self[name].is_cpu]
        copies = dict(zip(filed, spilled([complete[name] for name in filed]), strict=True))
        for name in names:
            if name not in copies:
                copies[name] = torch.empty_like(self[name]).copy_(complete[name])
            self._replaced.update(dict.fromkeys(ties[name], copies[name]))
        self.changed()

    def inherit(self, earlier: Weights) -> None:
        """Keeps the refits and LoRAs of the weights that both have."""
        changes = earlier._watch.changes()
        kept = {name for name in earlier if name in self and self.own(name) is earlier._find(name)}
        if lost := (earlier._replaced.keys() | earlier._merged.keys()) - kept:
            _LOG.warning("The module no longer has %r, so its refit or LoRA is gone.", min(lost))
        unchanged = kept - changes.keys()
        self._replaced = {name: t for name, t in earlier._replaced.items() if name in unchanged}
        self._loras = [
            Lora({n: lora.factors[n] for n in lora.factors.keys() & kept})
            for lora in earlier._loras
        ]
        self._in_files = earlier._in_files
        self.changed()

    def merge(self, lora: Lora) -> None:
        self._loras.append(lora)
        self.changed()

    def remove_loras(self) -> None:
        self._loras = []
        self.changed()

    def take_over(self) -> None:
        """Moves the module's tensors into a file, one at a time, so that their memory is freed."""
        self.poll()
        fixed = (self.own(name) for name in self if name not in self.written)
        tensors = [*{id(t): t for t in fixed if not t.is_meta}.values()]
        for tensor, copy in zip(tensors, spilled(tensors), strict=True):
            tensor.data = copy
        torch.cuda.empty_cache()
        self._in_files = True
        self.changed()
