"""Checks and times models of many kinds, unedited, beside ONNX Runtime on the CPU.

python -m bench.zoo [--device cuda] [--small] [--check] [NAME...]
"""

from __future__ import annotations

import argparse
import functools
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench import zoo_reference
from bench.measure import median_seconds, relative_error
from bench.models import SIGNATURES, Arrays, Model, Shape, cache_folder, made_once
from bench.runners import onnxruntime_session
from bench.table import print_table

TOLERANCE = 1e-4
ROUNDS = 3


def _noise(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def _images(*shapes: tuple[int, ...]) -> list[Arrays]:
    return [{"image": _noise(*shape)} for shape in shapes]


def _text(batch: int, length: int) -> Arrays:
    inputs = Model("bert").inputs((batch, length))
    inputs["attention_mask"][1:, length // 2 :] = 0
    return inputs


def _inputs_of(name: str, *shapes: Shape) -> list[Arrays]:
    return [Model(name).inputs(shape) for shape in shapes]


def _sentences() -> list[Arrays]:
    return _inputs_of("minilm", (1, 128), (3, 17))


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
    rounds: bool = False
    """It rounds its activations to 8 bits."""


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
    "minilm_int8": Entry(_sentences, downloaded=True, rounds=True),
    "resnet50_qdq": Entry(
        lambda: _inputs_of("resnet50", (1, 3, 224, 224), (2, 3, 224, 224)), rounds=True
    ),
    "minilm_int4": Entry(_sentences, downloaded=True),
    "minilm_fused": Entry(_sentences, downloaded=True),
}

ALL = {n: Entry(functools.partial(_inputs_of, n, s.shape)) for n, s in SIGNATURES.items()} | ZOO
"""With the models of the main benchmark, so that one mean covers them all."""


def onnx_file(name: str, small: bool = False) -> Path:
    """Made first if it is not in the cache."""
    if name in SIGNATURES:
        return Model(name).onnx()
    path = cache_folder() / f"{name}{'-small' if small and not ZOO[name].downloaded else ''}.onnx"

    def write(destination: Path) -> None:
        import torch  # A warm cache does not need it.

        from bench import zoo_files

        torch.manual_seed(0)
        getattr(zoo_files, name)(destination, ZOO[name].inputs()[0], small)

    return made_once(path, write)


def _error(actual: Iterable[Any], expected: Iterable[Any]) -> float:
    pairs = [(a, b) for a, b in zip(actual, expected, strict=True) if not np.array_equal(a, b)]
    return relative_error(*zip(*pairs, strict=True)) if pairs else 0.0


def check(name: str, path: Path, device: str, precision: str | None) -> float:
    """The largest relative L2 error against ONNX Runtime, over all outputs and sets of inputs."""
    import snugrt

    build = functools.partial(snugrt.compile, device=device, precision=precision)
    engine = build(path)
    entry = ALL[name]
    reference = (
        zoo_reference.WithOurTies(path, build) if entry.rounds else zoo_reference.plain(path)
    )
    error = np.max([_error(engine.run(x).values(), reference(x)) for x in entry.inputs()])
    if not error < TOLERANCE:
        raise ValueError(f"the relative error is {error:.1e}")
    return float(error)


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _medians_in_turn(calls: list[Callable[[], object]], seconds: float) -> list[float]:
    """They take turns, so that a busy spell of the machine does not fall on one alone."""
    samples: list[list[float]] = [[] for _ in calls]
    for turn in range(ROUNDS):
        for call, times in zip(calls, samples, strict=True):
            time.sleep(0.1)  # Until the other's threads have stopped spinning.
            if turn == 0:
                call()
            deadline = time.perf_counter() + seconds / ROUNDS
            while time.perf_counter() < deadline:
                times.append(_seconds(call))
    return [statistics.median(times) for times in samples]


def measure(name: str, path: Path, device: str, seconds: float) -> tuple[float, list[str]]:
    """The speed-up over ONNX Runtime, and the table's cells."""
    import snugrt

    start = time.perf_counter()
    engine = snugrt.compile(path, device, cache=False)
    build = time.perf_counter() - start
    inputs, *others = ALL[name].inputs()
    session = onnxruntime_session(path)
    calls: list[Callable[[], object]] = [
        lambda: engine.run(inputs),
        lambda: session.run(None, inputs),
    ]
    ours, theirs = _medians_in_turn(calls, seconds)
    unseen = ""
    if others:
        time.sleep(0.1)
        run = functools.partial(engine.run, others[0])
        unseen = f"{_seconds(run) / median_seconds(run, seconds / 10):.1f}"
    times = [f"{ours * 1e3:.2f}", f"{theirs * 1e3:.2f}", f"{theirs / ours:.2f}x"]
    return theirs / ours, [f"{build:.1f}", *times, unseen]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(ALL))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--small", action="store_true", help="small seeded models; no downloads")
    parser.add_argument("--check", action="store_true", help="check the outputs, and time nothing")
    parser.add_argument("--seconds", type=float, default=1, help="to time each runtime for")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(ALL):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    if not arguments.seconds > 0:
        parser.error("--seconds must be positive")
    if not arguments.names:
        arguments.names = [n for n in ZOO if not ZOO[n].downloaded] if arguments.small else [*ALL]
    return arguments


def main() -> int:
    import snugrt

    arguments = parse_arguments()
    # By default a GPU may use TF32, which the tolerance is too tight for.
    precision = None if arguments.device == "cpu" else "fp32"
    rows, speedups, failures = [], {}, 0
    for name in arguments.names:
        try:
            path = onnx_file(name, arguments.small)
            error = f"{check(name, path, arguments.device, precision):.0e}"
            print(f"{name} matches ONNX Runtime, with an error of {error}", flush=True)
            if not arguments.check:
                speedups[name], cells = measure(name, path, arguments.device, arguments.seconds)
                rows.append([name, error, *cells])
        except (snugrt.Error, ValueError) as failure:
            failures += 1
            print(f"FAILED {name}: {failure}", flush=True)
    if rows:
        print()
        header = ["Model", "Error", "Build, s", "SnugRT, ms", "ONNX Runtime (CPU), ms", "Speed-up"]
        print_table([*header, "First call at a new shape / repeated"], rows)
        mean = statistics.geometric_mean(speedups.values())
        least, worst = min((speedup, name) for name, speedup in speedups.items())
        print(
            f"Geometric mean over {len(rows)} models: {mean:.2f}x. Lowest: {least:.2f}x ({worst})"
        )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
