"""Checks and times models of many kinds, unedited, beside ONNX Runtime on the CPU.

python -m bench.zoo [--device cuda] [--small] [NAME...]
"""

from __future__ import annotations

import argparse
import functools
import os
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.measure import median_seconds, relative_error
from bench.models import Arrays, Model, cache_folder
from bench.runners import onnxruntime_session
from bench.table import print_table


def _noise(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def _images(*shapes: tuple[int, ...]) -> list[Arrays]:
    return [{"image": _noise(*shape)} for shape in shapes]


def _text(batch: int, length: int) -> Arrays:
    inputs = Model("bert").inputs((batch, length))
    inputs["attention_mask"][1:, length // 2 :] = 0
    return inputs


def _sentences() -> list[Arrays]:
    return [Model("minilm").inputs(shape) for shape in ((1, 128), (3, 17))]


def _decoder_step(steps: int, past: int) -> Arrays:
    inputs = {
        "input_ids": np.arange(50258, 50258 + steps).reshape(1, steps),
        "encoder_hidden_states": _noise(1, 1500, 384),
        "use_cache_branch": np.array([past > 0]),
    }
    for side, length in (("decoder", past), ("encoder", 1500 if past else 0)):
        for layer in range(4):
            name = f"past_key_values.{layer}.{side}"
            inputs[f"{name}.key"] = _noise(1, 6, length, 64) * (layer + 1) / 4
            inputs[f"{name}.value"] = np.cos(inputs[f"{name}.key"])
    return inputs


def _phonemes(count: int) -> Arrays:
    return {
        "input": np.random.default_rng(count).integers(1, 100, (1, count)),
        "input_lengths": np.array([count]),
        "scales": np.array([0, 1, 0], np.float32),  # Noise, speed and the noise of durations.
    }


def _denoising(batch: int, side: int) -> Arrays:
    step = np.array([500], np.float32)
    return {"latent": _noise(batch, 4, side, side), "step": step, "text": _noise(batch, 77, 64)}


@dataclass(frozen=True)
class Entry:
    inputs: Callable[[], list[Arrays]]
    """Sets of inputs for one engine. The first is exported with, and timed."""
    downloaded: bool = False
    """It has no small form."""
    tolerance: float = 1e-4


ZOO = {
    "whisper_encoder": Entry(lambda: [{"mels": _noise(1, 80, 3000)}]),
    "whisper_decoder": Entry(lambda: [_decoder_step(1, 9), _decoder_step(4, 0)], downloaded=True),
    "gpt2": Entry(lambda: [_text(2, 64), _text(1, 5)]),
    "detr": Entry(lambda: _images((1, 3, 480, 640), (1, 3, 200, 333))),
    "wav2vec2": Entry(lambda: [{"audio": _noise(1, 32000)}, {"audio": _noise(2, 5555)}]),
    "dinov2": Entry(lambda: _images((2, 3, 224, 280), (1, 3, 126, 70))),
    "piper": Entry(lambda: [_phonemes(50), _phonemes(7)], downloaded=True),
    "yolo": Entry(lambda: _images((1, 3, 320, 320), (1, 3, 64, 96))),
    "mask_rcnn": Entry(lambda: _images((3, 200, 260), (3, 150, 120))),
    "unet": Entry(lambda: [_denoising(2, 32), _denoising(1, 16)]),
    "vae": Entry(lambda: _images((1, 3, 64, 96), (1, 3, 32, 32))),
    "lstm_recogniser": Entry(lambda: _images((1, 1, 32, 400), (3, 1, 32, 52))),
    # A last-bit difference before a rounding to 8 bits moves a value by a whole step.
    "minilm_int8": Entry(_sentences, downloaded=True, tolerance=0.1),
    "minilm_int4": Entry(_sentences, downloaded=True),
    "minilm_fused": Entry(_sentences, downloaded=True),
}


def onnx_file(name: str, small: bool = False) -> Path:
    """Made first if it is not in the cache."""
    path = cache_folder() / f"{name}{'-small' if small else ''}.onnx"
    if not path.exists():
        import torch  # A warm cache does not need it.

        from bench import zoo_files

        torch.manual_seed(0)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.partial")
        getattr(zoo_files, name)(partial, ZOO[name].inputs()[0], small)
        partial.replace(path)
    return path


def _error(actual: Iterable[Any], expected: Iterable[Any]) -> float:
    pairs = [(a, b) for a, b in zip(actual, expected, strict=True) if not np.array_equal(a, b)]
    return relative_error(*zip(*pairs, strict=True)) if pairs else 0.0


def largest_error(name: str, engine: Any, path: Path) -> float:
    """The largest relative L2 error against ONNX Runtime, over all outputs and sets of inputs."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Without this its 8-bit sums saturate on processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    errors = [_error(engine.run(x).values(), session.run(None, x)) for x in ZOO[name].inputs()]
    return float(np.max(errors))


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure(name: str, device: str, small: bool, seconds: float) -> list[str]:
    import snugrt

    path = onnx_file(name, small)
    start = time.perf_counter()
    engine = snugrt.compile(path, device, cache=False)
    build = time.perf_counter() - start
    inputs, *others = ZOO[name].inputs()
    ours = median_seconds(functools.partial(engine.run, inputs), seconds)
    unseen = ""
    if others:
        run = functools.partial(engine.run, others[0])
        unseen = f"{_seconds(run) / median_seconds(run, seconds / 10):.1f}"

    # By default a GPU may use TF32, which the tolerances are too tight for.
    strict = engine if device == "cpu" else snugrt.compile(path, device, precision="fp32")
    error = largest_error(name, strict, path)
    if not error < ZOO[name].tolerance:
        raise ValueError(f"the relative error is {error:.1e}")
    theirs = median_seconds(functools.partial(onnxruntime_session(path).run, None, inputs), seconds)
    times = [f"{ours * 1e3:.1f}", f"{theirs * 1e3:.1f}", f"{ours / theirs:.2f}"]
    return [name, f"{error:.0e}", f"{build:.1f}", *times, unseen]


def main() -> int:
    import snugrt

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(ZOO))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--small", action="store_true", help="small seeded models; no downloads")
    parser.add_argument("--seconds", type=float, default=2, help="to time each runtime for")
    arguments = parser.parse_args()
    names = arguments.names or [n for n in ZOO if not (arguments.small and ZOO[n].downloaded)]
    rows = []
    for name in names:
        try:
            rows.append(measure(name, arguments.device, arguments.small, arguments.seconds))
        except (snugrt.Error, ValueError) as error:
            print(f"{name}: {error}", file=sys.stderr)
    header = ["Model", "Error", "Build, s", "SnugRT, ms", "ONNX Runtime (CPU), ms", "Ratio"]
    print_table([*header, "First call at a new shape / repeated"], rows)
    return len(names) - len(rows)


if __name__ == "__main__":
    sys.exit(main())
