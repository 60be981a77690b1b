"""One step of FLUX.1-dev's transformer, with random weights: `python -m bench.flux --help`.

On a GPU it is full size, with 4,096 image and 512 text tokens, and needs 75 GiB; with the stages of
one process, 25. Errors are against float32. Growth is the peak during the build and the first step;
on the host it counts private memory.
"""

from __future__ import annotations

import argparse
import tempfile
import time
import traceback
from collections.abc import Iterator, Sequence

from bench.processes import Process
from bench.table import print_table

FULL_DEPTH = (19, 38)
# Each stage's process, which is also the seed of its weights.
STAGES = {
    "bf16": (0, "SnugRT, bf16"),
    "cached": (1, "The same, with other weights, in a second process"),
    "parts": (1, "SnugRT, bf16, in eight parts"),
    "fp8": (2, "SnugRT, fp8"),
    "streaming": (2, "SnugRT, bf16, streaming under a budget"),
    "eager": (0, "PyTorch, eager"),
    "compiled": (0, "PyTorch, compiled a block at a time"),
}
# The processes of a round work side by side. Whatever has a target for its time runs alone.
ROUNDS = [
    ("build", ["bf16"]),
    ("time", ["bf16"]),
    ("build", ["cached"]),
    ("build", ["eager", "compiled", "parts", "fp8"]),
    *(("time", [stage]) for stage in ("fp8", "compiled", "eager", "parts")),
    ("build", ["streaming"]),
    ("time", ["streaming"]),
]
COLUMNS = ["Step, ms", "Clock, MHz", "Error", "Ready, s", "Engines compiled", "Scratch, MiB"]
COLUMNS += ["Host growth, MiB", "Device growth, MiB", "Copies, ms"]
FAILED = "failed"

Figures = dict[str, dict[str, str]]
Rounds = Sequence[tuple[str, Sequence[str]]]


def _work(seed: int, rounds: Rounds, options: argparse.Namespace) -> Iterator[float | Figures]:
    from bench.flux_trial import Trial

    trial = Trial(options.device, options.depth, seed, options.cache_dir)
    yield trial.export_seconds
    failed: set[str] = set()

    def attempt(action: str, stage: str) -> dict[str, str]:
        try:
            return trial.time(stage, options.profile) if action == "time" else trial.build(stage)
        except Exception:  # The other stages still count.
            traceback.print_exc()
            failed.add(stage)
            return {"Step, ms": FAILED}

    for action, stages in rounds:
        own = [stage for stage in stages if STAGES[stage][0] == seed and stage not in failed]
        yield {stage: attempt(action, stage) for stage in own}


def measure(options: argparse.Namespace) -> Figures:
    start = time.perf_counter()
    rounds = [(action, [s for s in stages if s in options.stages]) for action, stages in ROUNDS]
    seeds = {STAGES[stage][0] for stage in options.stages}
    processes = [Process(_work, seed, rounds, options) for seed in seeds]
    exports = [process.receive() for process in processes]
    print(f"[{time.perf_counter() - start:3.0f} s] An export took {max(exports):.1f} s", flush=True)
    figures: Figures = {stage: {} for stage in STAGES if stage in options.stages}
    for _ in rounds:
        for process in processes:
            process.resume()
        for process in processes:
            for stage, found in process.receive().items():
                figures[stage] |= found
                listed = "; ".join(f"{name}: {figure}" for name, figure in found.items())
                print(f"[{time.perf_counter() - start:3.0f} s] {stage}. {listed}", flush=True)
    for process in processes:
        process.finish()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.flux", description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--depth", type=int, nargs=2, default=FULL_DEPTH, help="double, single")
    parser.add_argument("--cache-dir", help="by default a new, empty one")
    parser.add_argument("--profile", action="store_true", help="list each stage's kernels")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as empty:
        options.cache_dir = options.cache_dir or empty
        figures = measure(options)
    rows = [[STAGES[s][1], *(found.get(c, "") for c in COLUMNS)] for s, found in figures.items()]
    print_table(["", *COLUMNS], rows)
    if any(FAILED in row for row in rows):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
