"""Runs each measurement in a fresh process, so that none inherits another's memory or threads."""

from __future__ import annotations

import multiprocessing
import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from bench.models import Model

T = TypeVar("T")
_CONTEXT = multiprocessing.get_context("forkserver")


class Failed(Exception):
    """The job raised an exception, or its process died."""


def preload_pytorch() -> None:
    """Imports PyTorch and the model libraries once, for every process started afterwards."""
    # Libraries ask whether there is a GPU as they load. Asked through CUDA, that would spoil forks.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    # Each of the builds that run side by side would start a worker for every core.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    models = [f"transformers.models.{name}.modeling_{name}" for name in ("bert", "vit")]
    _CONTEXT.set_forkserver_preload(["bench.networks", "torchvision", *models])


def _serve(pipe: Connection, job: Callable[..., Iterator[Any]], arguments: tuple[Any, ...]) -> None:
    try:
        for value in job(*arguments):
            pipe.send(value)
            if not pipe.recv():
                break
    except Exception as error:
        traceback.print_exc()
        pipe.send(Failed(f"{type(error).__name__}: {error}"))


class Process:
    """A generator in a child process. It starts at once, and pauses at each `yield`."""

    def __init__(self, job: Callable[..., Iterator[Any]], *arguments: Any) -> None:
        self._pipe, theirs = _CONTEXT.Pipe()
        self._process = _CONTEXT.Process(target=_serve, args=(theirs, job, arguments))
        self._process.start()
        theirs.close()

    def receive(self) -> Any:
        """Waits for the next value that the job yields."""
        try:
            value = self._pipe.recv()
        except EOFError:
            value = Failed("the process died")
        if isinstance(value, Failed):
            self._process.join()
            raise value
        return value

    def resume(self) -> None:
        self._pipe.send(True)

    def finish(self) -> None:
        self._pipe.send(False)
        self._process.join()

    def stop(self) -> None:
        """Ends the process wherever it is, unless it has ended."""
        self._process.terminate()
        self._process.join()

    def result(self) -> Any:
        """The value of a job that yields only once."""
        value = self.receive()
        self.finish()
        return value


def side_by_side(calls: Sequence[tuple[Any, ...]], jobs: int) -> list[Any]:
    """The results of these jobs, each followed by its arguments, with `jobs` processes at a time."""
    with ThreadPoolExecutor(jobs) as pool:
        return list(pool.map(lambda call: Process(*call).result(), calls))


def waves(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _export(model: Model) -> Iterator[object]:
    yield model.onnx()


def export_all(models: Sequence[Model], jobs: int) -> None:
    missing = [model for model in dict.fromkeys(models) if not model.path.exists()]
    for wave in waves(missing, jobs):
        print(f"Preparing {', '.join(model.path.name for model in wave)}", flush=True)
        for export in [Process(_export, model) for model in wave]:
            export.result()
