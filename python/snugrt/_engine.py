"""The engine, as Python sees it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import snugrt._arrays as _arrays
import snugrt._core as _core

Path = str | os.PathLike[str]
Shapes = Mapping[str, Sequence[int]]


class Engine:
    """A compiled model on a device, from `compile` or `load`. Every method is thread-safe."""

    def __init__(self, core: _core.Engine) -> None:
        if not isinstance(core, _core.Engine):
            raise TypeError("an Engine comes from snugrt.compile or snugrt.load")
        self._core = core
        self._output_names = [port.name for port in core.outputs()]
        self._state = {port.name for port in core.inputs()}.intersection(self._output_names)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Returns new outputs by name, in the model's order, as the same kind of array as `inputs`.

        With PyTorch tensors on the GPU the run is queued on the current stream, and this returns
        at once. Otherwise it returns when the run has finished.
        """
        if not hasattr(inputs, "items"):
            names = ", ".join(repr(port.name) for port in self.inputs)
            raise TypeError(f"run takes a dict of arrays by name, and this model's are: {names}")
        if self._state:
            outputs = _arrays.run_updating(self._core, inputs, self._state)
        else:
            outputs = _arrays.run(self._core, inputs)
        return dict(zip(self._output_names, outputs, strict=False))

    def synchronize(self) -> None:
        """Waits for queued runs, and raises Error if one of them met an index out of range."""
        self._core.synchronize()

    def plan(self, shapes: Shapes | None = None) -> _core.Plan:
        """The memory that a run at these input shapes needs. Allocates nothing."""
        try:
            return self._core.plan(dict(shapes or {}))
        except TypeError:
            raise TypeError("plan takes shapes by name, such as {'x': (1, 16)}") from None

    def profile(self, inputs: Mapping[str, Any]) -> list[_core.KernelTime]:
        """Runs once, and says what each kernel took."""
        return self._core.profile(_arrays.lend_finished(inputs))

    def refit(self, weights: Mapping[str, Any] | Path) -> None:
        """Replaces weights by the model's own names: all of them or, on an error, none.

        `weights` is a dict of arrays, or a path for `read_safetensors`.
        """
        if isinstance(weights, str | os.PathLike):
            weights = _arrays.read_safetensors(weights)
        self._core.refit(_arrays.lend_finished(weights))

    def sleep(self) -> None:
        """Gives the engine's device memory back. A run is an error until `wake`."""
        self._core.sleep()

    def wake(self) -> None:
        """Packs the weights onto the device again."""
        self._core.wake()

    def save(self, path: Path, *, weights: bool = True) -> None:
        """Writes a file for `load`. One without weights runs only after a `refit` with them."""
        self._core.save(os.path.expanduser(path), weights)

    @property
    def name(self) -> str:
        return self._core.name()

    @property
    def device(self) -> str:
        """Such as "cpu" or "cuda:0"."""
        return self._core.device()

    @property
    def target(self) -> str:
        """What it was compiled for, such as "cpu" or "sm_90a"."""
        return self._core.target()

    @property
    def precision(self) -> str | None:
        return self._core.precision() or None

    @property
    def cache_hit(self) -> bool:
        """True if nothing had to be compiled."""
        return self._core.cache_hit()

    @property
    def cache_miss_reason(self) -> str | None:
        return self._core.cache_miss_reason() or None

    @property
    def rows_are_independent(self) -> bool:
        """Whether the compiler proved that runs may be joined along the first axis."""
        return self._core.rows_are_independent()

    @property
    def row_obstacle(self) -> str | None:
        """If it did not, what stood in the way."""
        return self._core.row_obstacle() or None

    @property
    def asleep(self) -> bool:
        return self._core.asleep()

    @property
    def inputs(self) -> list[_core.Port]:
        return self._core.inputs()

    @property
    def outputs(self) -> list[_core.Port]:
        return self._core.outputs()

    @property
    def weights(self) -> list[_core.Weight]:
        return self._core.weights()

    @property
    def steps(self) -> list[_core.Step]:
        return self._core.steps()

    def __repr__(self) -> str:
        return f"<snugrt.Engine {self.name!r} on {self.device}>"
