"""Copies of tensors in temporary files, whose pages the system can drop and read again."""

from __future__ import annotations

import itertools
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

_THREADS = 8  # Most of a copy's time goes on page faults, which these take side by side.
_MAPPINGS: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def spilled(tensors: Sequence[torch.Tensor]) -> Iterator[torch.Tensor]:
    """Dense copies on the CPU, in order. The file lasts as long as any of them."""
    if not tensors:
        return
    sizes = [(tensor.nbytes // mmap.PAGESIZE + 1) * mmap.PAGESIZE for tensor in tensors]
    with tempfile.TemporaryFile(dir=os.environ.get("TMPDIR") or "/var/tmp") as file:
        os.posix_fallocate(file.fileno(), 0, sum(sizes))  # A full disk is an error, not a crash.
        mapping = mmap.mmap(file.fileno(), sum(sizes))
    _MAPPINGS.add(mapping)
    for device in {tensor.device for tensor in tensors if tensor.is_cuda}:
        torch.cuda.synchronize(device)  # The threads do not share the caller's stream.

    def copy(tensor: torch.Tensor, start: int, size: int) -> torch.Tensor:
        with torch.inference_mode(tensor.is_inference()):  # So that it can replace the original.
            pages = torch.frombuffer(mapping, dtype=torch.uint8, count=size, offset=start)
            dense = (
                pages[: tensor.nbytes].view(tensor.dtype).view(tensor.shape).copy_(tensor.detach())
            )
        mapping.madvise(mmap.MADV_DONTNEED, start, size)
        return dense

    with ThreadPoolExecutor(_THREADS) as pool:
        yield from pool.map(copy, tensors, itertools.accumulate(sizes, initial=0), sizes)


def release_pages() -> None:
    """Takes every such copy out of the process's resident memory."""
    for mapping in _MAPPINGS:
        mapping.madvise(mmap.MADV_DONTNEED)
