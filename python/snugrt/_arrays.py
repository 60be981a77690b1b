"""Passes arrays of any framework to the runtime, and gives results back in the same kind."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

import snugrt._core as _core

_NUMPY_TYPES = frozenset(np.dtype(code) for code in "?bBhHiIlLqQefd")
_DLPACK_CUDA_DEVICES = (2, 13)
_DLPACK_DEFAULT_STREAM = 1


class Framework:
    """How one kind of array travels. This base serves NumPy, and all that NumPy can convert."""

    def lend(self, array: Any) -> Any:
        """Something dense that `_core.Tensor` can show. Copies only an array that is not dense."""
        array = np.asarray(array, order="C")
        if array.dtype in _NUMPY_TYPES:
            return array
        if not array.dtype.isnative:
            return self.lend(array.astype(array.dtype.newbyteorder("=")))
        if array.dtype.type.__module__ == "ml_dtypes":
            return _core.Tensor(array.view(f"u{array.itemsize}")).view(array.dtype.name)
        return array  # The runtime refuses it by name.

    def writable(self, array: Any) -> Any:
        """The array itself if a run can update it in place, else a copy that it can."""
        array = np.asarray(array)
        return np.require(array, array.dtype.newbyteorder("="), ["C", "W"])

    def assign(self, array: Any, values: Any) -> None:
        if isinstance(array, np.ndarray) and array.flags.writeable:
            array[...] = values

    def is_on_gpu(self, array: Any) -> bool:
        return array.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES

    def wait(self, array: Any) -> None:
        """Returns once the work that writes `array` has finished."""

    def run(self, engine: _core.Engine, inputs: dict[str, Any], sample: Any) -> list[Any]:
        """Runs on lent inputs. `sample` is one of the arrays that they came from."""
        return [output.numpy() for output in engine.run(inputs)]


class _Native(Framework):
    def lend(self, array: Any) -> Any:
        return array

    def writable(self, array: Any) -> Any:
        return array

    def run(self, engine: _core.Engine, inputs: dict[str, Any], sample: Any) -> list[Any]:
        return engine.run(inputs)


class PyTorch(Framework):
    """Runs on PyTorch's current stream, into tensors from its allocator, as its own ops do."""

    def __init__(self) -> None:
        self._torch: Any = sys.modules["torch"]
        self.native = _core.Torch(self._torch)
        # Unlike Tensor.__dlpack__, this costs under a microsecond and touches no stream.
        self._to_dlpack = self._torch.utils.dlpack.to_dlpack

    def lend(self, array: Any) -> Any:
        return self._to_dlpack((array.resolve_neg() if array.is_neg() else array).contiguous())

    def writable(self, array: Any) -> Any:
        return array.resolve_neg().contiguous()

    def assign(self, array: Any, values: Any) -> None:
        array.detach().copy_(values)

    def is_on_gpu(self, array: Any) -> bool:
        return array.is_cuda

    def wait(self, array: Any) -> None:
        if array.is_cuda:
            self._torch.cuda.current_stream(array.device).synchronize()

    def run(self, engine: _core.Engine, inputs: dict[str, Any], sample: Any) -> list[Any]:
        stream = None
        if sample.is_cuda:
            if engine.device() == f"cuda:{sample.get_device()}":
                stream = self._torch._C._cuda_getCurrentRawStream(sample.get_device())
            else:
                self.wait(sample)
        outputs = engine.run(inputs, stream, self.native)
        return [self._torch.from_dlpack(x) if type(x) is _core.Tensor else x for x in outputs]


class _DLPack(Framework):
    """CuPy, JAX and the rest. The producer orders its work before the default stream."""

    def writable(self, array: Any) -> Any:
        is_strided = hasattr(array, "flags") and not array.flags.c_contiguous
        return array.copy(order="C") if is_strided else array

    def assign(self, array: Any, values: Any) -> None:
        array[...] = values

    def lend(self, array: Any) -> Any:
        array = self.writable(array)
        on_gpu = self.is_on_gpu(array)
        return array.__dlpack__(stream=_DLPACK_DEFAULT_STREAM) if on_gpu else array.__dlpack__()

    def wait(self, array: Any) -> None:
        if hasattr(array, "block_until_ready"):
            array.block_until_ready()
        elif self.is_on_gpu(array):
            array.device.synchronize()

    def run(self, engine: _core.Engine, inputs: dict[str, Any], sample: Any) -> list[Any]:
        queued = self.is_on_gpu(sample) and engine.device() != "cpu"
        if not queued:
            self.wait(sample)
        outputs = engine.run(inputs, 0 if queued else None)
        engine.synchronize()
        if hasattr(sample, "__array_namespace__"):
            library = sample.__array_namespace__()
        else:
            library = sys.modules[type(sample).__module__.partition(".")[0]]
        return [*map(library.from_dlpack, outputs)] if hasattr(library, "from_dlpack") else outputs


NUMPY = Framework()


def _choose_framework(kind: type) -> Framework:
    if issubclass(kind, np.ndarray | np.generic) or not hasattr(kind, "__dlpack__"):
        return NUMPY
    if kind is _core.Tensor:
        return _Native()
    if "torch" in sys.modules and issubclass(kind, sys.modules["torch"].Tensor):
        return PyTorch()
    return _DLPack()


framework_of: Callable[[type], Framework] = functools.cache(_choose_framework)


def run(engine: _core.Engine, inputs: Mapping[str, Any]) -> list[Any]:
    """The outputs follow the first input on a GPU, or else the first that is not NumPy's."""
    if (outputs := engine.try_run_numpy(inputs, np.ndarray)) is not None:
        return outputs
    first = framework_of(type(next(iter(inputs.values()), None)))
    if type(first) is PyTorch and (outputs := first.native.try_run(engine, inputs)) is not None:
        return outputs
    lent, leader, sample = {}, NUMPY, None
    for name, array in inputs.items():
        framework = framework_of(type(array))
        lent[name] = framework.lend(array)
        if framework is NUMPY:
            continue
        if leader is NUMPY or (not leader.is_on_gpu(sample) and framework.is_on_gpu(array)):
            leader, sample = framework, array
        elif framework is not leader:
            framework.wait(array)
    return leader.run(engine, lent, sample)


def run_updating(
    engine: _core.Engine, inputs: Mapping[str, Any], state: Iterable[str]
) -> list[Any]:
    """`run` for a model that writes to the inputs in `state`, whatever their strides."""
    frameworks = {name: framework_of(type(inputs[name])) for name in state if name in inputs}
    written = {name: framework.writable(inputs[name]) for name, framework in frameworks.items()}
    outputs = run(engine, {**inputs, **written})
    for name, framework in frameworks.items():
        if written[name] is not inputs[name]:
            framework.assign(inputs[name], written[name])
    return outputs


def lend_finished(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """For calls that take no stream."""
    if not hasattr(arrays, "items"):
        raise TypeError(f"expected a dict of arrays by name, not a {type(arrays).__name__}")
    lent = {}
    for name, array in arrays.items():
        framework = framework_of(type(array))
        lent[name] = framework.lend(array)
        framework.wait(array)
    return lent


def read_safetensors(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Maps a safetensors file, or a folder or index of shards, as read-only NumPy arrays."""
    arrays = {name: x.numpy() for name, x in _core.read_safetensors(path).items()}
    for array in arrays.values():
        array.flags.writeable = False
    return arrays


def tensor(array: Any, device: str | None = None) -> _core.Tensor:
    """Shows an array as a `Tensor`. It is copied only to make it dense or to reach `device`."""
    shown = _core.Tensor(lend_finished({"": array})[""])
    return shown.to(device) if device else shown
