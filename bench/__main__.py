"""The benchmark's command line."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

from bench import (
    features,
    generation,
    interfaces,
    large_batch,
    memory_rules,
    processes,
    runners,
    scenarios,
    serving,
    speed,
)
from bench.refit import cache_and_refit
from bench.saved_engines import saved_engines
from bench.scaling import build_scaling
from bench.workloads import UNTUNED, WORKLOADS

SCENARIOS: dict[str, Callable[[str, int], None]] = {
    "chained-engines": scenarios.chained_engines,
    "build-residue": scenarios.build_residue,
    "cache-and-refit": cache_and_refit,
    "ten-models": scenarios.ten_models,
    "large-batch-t5": large_batch.large_batch_t5,
    "generation": generation.speed,
    "interfaces": interfaces.interfaces,
    "features": features.features,
    "large-build": memory_rules.large_build,
    "build-scaling": build_scaling,
    "plan-accuracy": memory_rules.plan_accuracy,
    "streaming": memory_rules.streaming,
    "compiled-generation": generation.beside_compiled,
    "saved-engines": saved_engines,
    "serving": serving.serving,
}

PRELOADING_PYTORCH = {"cache-and-refit", "features"}
"""In the others, only peers import the model libraries, so SnugRT's processes hold none of them."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "./dev bench",
        description="SnugRT beside its peers. Memory is in MiB, as the OS and the driver see it.",
        epilog="`python -m bench.flux` times FLUX, and `python -m bench.zoo` many ONNX models.",
    )
    names = f"workloads (default: all) or scenarios ({', '.join(SCENARIOS)}); a beginning will do"
    parser.add_argument("names", nargs="*", help=names)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    untuned = "take the workloads from eight architectures that nothing was tuned on (GPU only)"
    parser.add_argument("--untuned", action="store_true", help=untuned)
    peers = "; ".join(f"{device}: {', '.join(names)}" for device, names in runners.PEERS.items())
    parser.add_argument("--peers", nargs="*", metavar="PEER", help=peers)
    static = "also time SnugRT with every shape fixed in the model"
    parser.add_argument("--static", action="store_true", help=static)
    pause = (
        "wait for a line of input between building and timing, so that builds can share the host"
    )
    parser.add_argument("--pause", action="store_true", help=pause)
    parser.add_argument("--duration", type=float, default=2.0, help="seconds to time each runner")
    parser.add_argument("--jobs", type=int, help="peers to build side by side")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()

    if arguments.peers is None:
        arguments.peers = runners.DEFAULT_PEERS[arguments.device]
    if unknown := set(arguments.peers) - set(runners.PEERS[arguments.device]):
        parser.error(f"no such peer on {arguments.device}: {', '.join(sorted(unknown))}")
    if arguments.untuned and arguments.device != "cuda":
        parser.error("--untuned needs --device cuda")
    arguments.workloads = UNTUNED if arguments.untuned else WORKLOADS[arguments.device]
    known = [workload.name for workload in arguments.workloads] + [*SCENARIOS]
    for name in arguments.names:
        if not any(candidate.startswith(name) for candidate in known):
            parser.error(f"'{name}' begins none of: {', '.join(known)}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    on_gpu = arguments.device == "cuda"
    beginnings = tuple(arguments.names) or ""
    workloads = [w for w in arguments.workloads if w.name.startswith(beginnings)]
    jobs = arguments.jobs or (len(os.sched_getaffinity(0)) if on_gpu else 1)
    chosen = {name for name in SCENARIOS if name.startswith(tuple(arguments.names))}
    if on_gpu and (workloads or chosen & PRELOADING_PYTORCH):
        processes.preload_pytorch()

    for name, scenario in SCENARIOS.items():
        if name in chosen:
            print(f"{name}: {scenario.__doc__}\n", flush=True)
            scenario(arguments.device, jobs)
    if not workloads:
        return 0

    ours = list(runners.OURS) if arguments.static else ["snugrt"]
    benchmark = speed.Benchmark(arguments.device, ours, arguments.peers, jobs, arguments.duration)
    benchmark.run(workloads, arguments.pause)
    benchmark.report(workloads)
    if arguments.json:
        arguments.json.write_text(
            json.dumps([*map(dataclasses.asdict, benchmark.results)], indent=1)
        )
    return 1 if benchmark.failures else 0


if __name__ == "__main__":
    sys.exit(main())
