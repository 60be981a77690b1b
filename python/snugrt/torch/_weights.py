"""A model's weights as they are now: the module's own, under any refit and any LoRA."""

from __future__ import annotations

import contextlib
import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

import snugrt._core as _core
from snugrt.torch._lora import Lora

_ALIGNMENT = 64


def read_state_dict(source: Any) -> dict[str, torch.Tensor]:
    """From a module, tensors or arrays by name, or a safetensors checkpoint, which is mapped."""
    if isinstance(source, torch.nn.Module):
        source = source.state_dict()
    elif isinstance(source, str | os.PathLike):
        source = _core.read_safetensors(os.fspath(source))
    return {
        name: torch.from_dlpack(array) if type(array) is _core.Tensor else torch.as_tensor(array)
        for name, array in source.items()
    }


class Spill:
    """Copies of tensors in a temporary file, whose pages the system can drop and read again."""

    def __init__(self, originals: Iterable[torch.Tensor]) -> None:
        size = sum(tensor.nbytes + _ALIGNMENT for tensor in originals) + _ALIGNMENT
        with tempfile.TemporaryFile(dir=os.environ.get("TMPDIR", "/var/tmp")) as file:
            os.posix_fallocate(file.fileno(), 0, size)  # A full disk is an error here, not a crash.
            self._mapping = mmap.mmap(file.fileno(), size)
        self._end = 0

    def add(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.numel() == 0:
            return torch.empty(tensor.shape, dtype=tensor.dtype)
        start, self._end = self._end, -(-(self._end + tensor.nbytes) // _ALIGNMENT) * _ALIGNMENT
        flat = torch.frombuffer(
            self._mapping, dtype=tensor.dtype, count=tensor.numel(), offset=start
        )
        copy = flat.view(tensor.shape).copy_(tensor.detach())
        self.release_pages()
        return copy

    def release_pages(self) -> None:
        self._mapping.madvise(mmap.MADV_DONTNEED)


def _stamp(tensor: torch.Tensor) -> tuple[int, int]:
    """Changes when the tensor is replaced, or written to other than through `.data`."""
    return tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version


def _describe(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype} {list(tensor.shape)}"


class Weights:
    def __init__(self) -> None:
        self.generation = 0
        """Grows whenever any weight may have changed."""
        self._slots: dict[str, tuple[Mapping[str, Any], str]] = {}
        self._watched: dict[str, tuple[Mapping[str, Any], str]] = {}
        self._stamps: list[tuple[int, int]] = []
        self._replaced: dict[str, torch.Tensor] = {}
        self._loras: list[Lora] = []
        self._merged: dict[str, torch.Tensor] = {}
        self._spills: list[Spill] = []

    def track(self, name: str, holder: Mapping[str, Any], key: str) -> None:
        """The weight is whatever `holder[key]` is at the time."""
        if name not in self._slots:
            self._slots[name] = self._watched[name] = holder, key
            self._stamps.append(_stamp(holder[key]))

    def allow_writes(self, name: str) -> None:
        """For state that each call updates, and so reads afresh."""
        if name in self._watched:
            if name in self._replaced:  # It may be a mapped file.
                self._replaced[name] = self._replaced[name].clone()
            del self._stamps[list(self._watched).index(name)], self._watched[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._slots)

    def __contains__(self, name: str) -> bool:
        return name in self._slots

    def own(self, name: str) -> torch.Tensor:
        holder, key = self._slots[name]
        return holder[key]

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
        hollow, holder = Weights(), {}
        for name, names in self.ties().items():
            holder[name] = holder[names[0]] if names[0] in holder else self.own(name).to("meta")
            hollow.track(name, holder, name)
        return hollow

    def poll(self) -> None:
        """Notices changes to the module's tensors. One that changed overrides an earlier refit."""
        stamps = [_stamp(holder[key]) for holder, key in self._watched.values()]
        if stamps == self._stamps:
            return
        for name, before, now in zip(self._watched, self._stamps, stamps, strict=True):
            if before != now and name in self._replaced:
                del self._replaced[name]
        self._stamps = stamps
        self.changed()

    def changed(self) -> None:
        self.generation += 1
        self._merged = {}
        ties = self.ties()
        for name in {name for lora in self._loras for name in lora.factors}:
            base = self._unmerged(name)
            total = base.detach().to(torch.promote_types(base.dtype, torch.float32), copy=True)
            for lora in self._loras:
                lora.add_to(name, total)
            self._merged.update(dict.fromkeys(ties[name], total.to(base.dtype)))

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
        ties, complete = self.ties(), {}
        for name, tensor in tensors.items():
            if name not in self:
                raise _core.Error(f"cannot refit {name!r}: the model has no such weight")
            if _describe(tensor) != _describe(self.own(name)):
                was, now = _describe(self.own(name)), _describe(tensor)
                raise _core.Error(f"cannot refit {name!r}: it is {was}, but the new one is {now}")
            if name in complete and not torch.equal(complete[name].to(tensor.device), tensor):
                raise _core.Error(f"cannot refit {name!r}: it is tied to one with other values")
            complete.update(dict.fromkeys(ties[name], tensor.detach()))
        return complete

    def replace(self, tensors: Mapping[str, torch.Tensor], copy: bool) -> None:
        complete = self.checked(tensors)
        if copy:
            distinct = {id(tensor): (name, tensor) for name, tensor in complete.items()}
            copies = {
                key: torch.empty_like(self[name]).copy_(tensor)
                for key, (name, tensor) in distinct.items()
            }
            complete = {name: copies[id(tensor)] for name, tensor in complete.items()}
        self._replaced.update(complete)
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
        tensors = {id(t): t for t in map(self.own, self._watched) if not t.is_meta}.values()
        self._spills.append(Spill(tensors))
        devices = {tensor.device for tensor in tensors}
        for tensor in tensors:
            tensor.data = self._spills[-1].add(tensor)
        if any(device.type == "cuda" for device in devices):
            torch.cuda.empty_cache()
        self._stamps = [_stamp(holder[key]) for holder, key in self._watched.values()]
        self.changed()

    def release_pages(self) -> None:
        for spill in self._spills:
            spill.release_pages()
