"""What the speed benchmark runs on each device, and the speed-up that it aims for."""

from __future__ import annotations

from dataclasses import dataclass

from bench.models import UNTUNED_SIGNATURES, Model, Shape


@dataclass(frozen=True)
class Workload:
    model: Model
    shape: Shape
    target: float
    """The time of the fastest peer divided by the time that SnugRT aims for."""
    group: str = "all"
    """Each group of workloads has its own mean."""

    @property
    def name(self) -> str:
        return f"{self.model.name}-{'x'.join(map(str, self.shape))}"


def _half(name: str, shape: Shape, target: float, group: str = "") -> Workload:
    group = group or ("batch 1" if shape[0] == 1 else "large batches")
    # Random weights, so that a GPU host needs no network.
    return Workload(Model(name, half=True, seed=0), shape, target, group)


WORKLOADS = {
    "cuda": [
        _half("resnet50", (1, 3, 224, 224), 1.6),
        _half("bert", (1, 128), 2.0),
        _half("vit", (1, 3, 224, 224), 1.8),
        _half("lraspp", (1, 3, 512, 512), 3.5),
        _half("deeplabv3", (1, 3, 512, 512), 1.6),
        _half("resnet50", (64, 3, 224, 224), 1.3),
        _half("bert", (32, 384), 1.5),
        _half("vit", (64, 3, 224, 224), 1.4),
    ],
    "cpu": [
        Workload(Model(name), Model(name).shape, 1.2)
        for name in ("resnet50", "bert", "vit", "minilm", "lraspp", "deeplabv3")
    ],
}

UNTUNED = [
    _half(name, UNTUNED_SIGNATURES[name].shape, 1.5, ", ".join(group))
    for group in ([*UNTUNED_SIGNATURES][:4], [*UNTUNED_SIGNATURES][4:])
    for name in group
]
"""They show whether the speed on a GPU carries over to other models."""

TOLERANCE = {"cuda": 1e-2, "cpu": 1e-4}
"""The relative L2 error allowed against the float32 reference."""
