"""The benchmark's models: their inputs, and their ONNX files, exported once and cached."""

from __future__ import annotations

import fcntl
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
Shape = tuple[int, ...]

BERT_VOCABULARY = 30522


@dataclass(frozen=True)
class Signature:
    """What a model takes and gives. `shape` is the usual shape of every input."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    shape: Shape
    dynamic_axes: tuple[str, ...] = ("batch",)
    has_pretrained_weights: bool = True


SIGNATURES = {
    "resnet50": Signature(("x",), ("logits",), (1, 3, 224, 224)),
    "vit": Signature(("x",), ("logits",), (1, 3, 224, 224)),
    "lraspp": Signature(("x",), ("logits",), (1, 3, 512, 512), has_pretrained_weights=False),
    "deeplabv3": Signature(("x",), ("logits",), (1, 3, 512, 512), has_pretrained_weights=False),
    "bert": Signature(
        ("input_ids", "attention_mask"),
        ("last_hidden_state", "pooler_output"),
        (1, 128),
        ("batch", "length"),
    ),
    "minilm": Signature(
        ("input_ids", "attention_mask", "token_type_ids"),
        ("last_hidden_state",),
        (1, 128),
        ("batch", "length"),
    ),
}

_CLASSIFIER = Signature(("x",), ("logits",), (1, 3, 224, 224), has_pretrained_weights=False)
_ENCODER = ("last_hidden_state",)

UNTUNED_SIGNATURES = {
    "convnext": _CLASSIFIER,
    "unet": replace(_CLASSIFIER, shape=(1, 3, 256, 256)),
    "roberta": Signature(
        ("input_ids", "attention_mask"), _ENCODER, (3, 77), ("batch", "length"), False
    ),
    "whisper": Signature(("x",), _ENCODER, (1, 80, 3000), has_pretrained_weights=False),
    "efficientnet": _CLASSIFIER,
    "regnet": _CLASSIFIER,
    "swin": _CLASSIFIER,
    "googlenet": _CLASSIFIER,
}
"""Architectures that the kernels and the cost model were not fitted to."""


def parse_graph(graph: str) -> Any:
    """The model of a graph in ONNX's text syntax."""
    import onnx.parser

    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> {graph}')


def shape_flags(shapes: dict[str, Shape]) -> list[str]:
    """The inputs' shapes as the `snugrt` executable takes them."""
    return [f"--shape={name}={'x'.join(map(str, shape))}" for name, shape in shapes.items()]


def cache_folder() -> Path:
    """Where exported models are kept: $SNUGRT_MODELS_DIR, else the XDG cache folder."""
    if chosen := os.environ.get("SNUGRT_MODELS_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "snugrt-models"


def made_once(path: Path, write: Callable[[Path], object]) -> Path:
    """A file or folder that `write` makes if it is missing, whole or not at all."""
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f".{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Others that want it wait, rather than make it too.
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                write(Path(folder, path.name))
                Path(folder, path.name).replace(path)
    return path


def _rescale(source: Path, factor: float, destination: Path) -> None:
    import onnx

    model = onnx.load(source)
    for weight in model.graph.initializer:
        values = onnx.numpy_helper.to_array(weight)
        if (
            values.dtype.kind == "f" and values.size > 4
        ):  # Smaller ones are settings, such as scales.
            weight.raw_data = (values * factor).tobytes()
    destination.write_bytes(model.SerializeToString())


@dataclass(frozen=True)
class Model:
    """One variant of an architecture in `SIGNATURES` or `UNTUNED_SIGNATURES`."""

    name: str
    half: bool = False
    seed: int | None = None
    """Seeds random weights. None takes the pretrained ones, or seed 0 where there are none."""
    tiny: bool = False
    """The same kinds of layers, but few and narrow, with random weights: for quick tests."""
    variant: int = 0
    """Variants' files differ in every weight, as fine-tuned copies do, and are quick to make."""

    @property
    def signature(self) -> Signature:
        return (SIGNATURES | UNTUNED_SIGNATURES)[self.name]

    @property
    def shape(self) -> Shape:
        """The usual shape of every input."""
        usual = self.signature.shape
        tiny = (1, 3, 64, 64) if len(usual) == 4 else (1, 16)
        return tiny if self.tiny else usual

    @property
    def pretrained(self) -> bool:
        return self.seed is None and not self.tiny and self.signature.has_pretrained_weights

    @property
    def path(self) -> Path:
        parts = [self.name]
        if self.tiny:
            parts.append("tiny")
        if self.half:
            parts.append("fp16")
        if self.seed is not None:
            parts.append(f"seed{self.seed}")
        if self.variant:
            parts.append(f"variant{self.variant}")
        return cache_folder() / ("-".join(parts) + ".onnx")

    def onnx(self) -> Path:
        """The ONNX file, made first if it is not in the cache."""
        return made_once(self.path, self._write)

    def _write(self, path: Path) -> None:
        if self.variant:
            _rescale(replace(self, variant=0).onnx(), 1 + self.variant / 500, path)
        elif self.name == "minilm":
            from huggingface_hub import hf_hub_download

            path.symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
        else:
            from bench import networks  # Imports PyTorch, which a warm cache does not need.

            networks.export(self, path)

    def inputs(self, shape: Shape | None = None, seed: int = 0) -> Arrays:
        """Seeded inputs: normalised noise for images, unpadded random tokens for text."""
        shape = shape or self.shape
        random = np.random.default_rng(seed)
        if self.signature.inputs == ("x",):
            image = random.standard_normal(shape, dtype=np.float32)
            return {"x": image.astype(np.float16) if self.half else image}
        text = {
            "input_ids": random.integers(1000, BERT_VOCABULARY, shape),
            "attention_mask": np.ones(shape, np.int64),
            "token_type_ids": np.zeros(shape, np.int64),
        }
        return {name: text[name] for name in self.signature.inputs}
