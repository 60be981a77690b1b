"""Runs the tests that need a GPU, side by side: as they are, under compute-sanitizer, on mma.sync."""

from __future__ import annotations

import argparse
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import snugrt

PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
SANITIZER = ("compute-sanitizer", "--error-exitcode", "9", "--tool")
USUAL = "gpu and not full_size and not whole_gpu"
SANITIZABLE = f"{USUAL} and not unsanitized and not no_compute_sanitizer"
TESTS_PER_PROCESS = 22
MODELS_PER_PROCESS = 7


@dataclass(frozen=True)
class Check:
    prefix: tuple[str, ...] = ()
    markers: str = USUAL
    side_by_side: bool = True


CHECKS = {
    "memcheck": Check((*SANITIZER, "memcheck"), SANITIZABLE),
    "racecheck": Check((*SANITIZER, "racecheck"), SANITIZABLE),
    "mma": Check(("env", "SNUGRT_CUDA_TARGET=sm_90")),
    "plain": Check(),
    "whole-gpu": Check(markers="gpu and whole_gpu", side_by_side=False),
}


def batches(check: Check, selection: list[str]) -> Iterator[list[str]]:
    """Each holds tests of one file, so that a process imports only what that file needs."""
    command = [*PYTEST, "--collect-only", "-m", check.markers, *selection]
    listing = subprocess.run(command, capture_output=True, text=True)
    if listing.returncode != 0:
        sys.exit(listing.stdout + listing.stderr)
    tests = [line for line in listing.stdout.splitlines() if "::" in line]
    for file, group in itertools.groupby(tests, lambda test: test.partition("::")[0]):
        in_file = list(group)
        size = MODELS_PER_PROCESS if file.endswith("models.py") else TESTS_PER_PROCESS
        count = -(-len(in_file) // size)
        yield from (in_file[start::count] for start in range(count))


def run(check: Check, tests: list[str], log: Path) -> bool:
    start = time.monotonic()
    with log.open("w") as output:
        command = [*check.prefix, *PYTEST, "-m", check.markers, *tests]
        status = subprocess.run(command, stdout=output, stderr=subprocess.STDOUT).returncode
    lines = log.read_text(errors="replace").splitlines()
    summary = [line.strip("= ") for line in lines[-2:] if "SUMMARY" in line or " in " in line]
    verdict = "ok" if status == 0 else "FAILED"
    seconds = time.monotonic() - start
    print(f"{verdict} {log.stem} ({seconds:.0f} s): {'; '.join(summary)}", flush=True)
    return status == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--logs", type=Path, default=Path("build/gpu-logs"), metavar="FOLDER")
    arguments, selection = parser.parse_known_args()
    check = CHECKS[arguments.check]
    print(snugrt.describe_device("cuda"))  # Raises without one, where every test would skip.
    arguments.logs.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs if check.side_by_side else 1) as pool:
        runs = []
        for number, tests in enumerate(batches(check, selection)):
            name = f"{arguments.check}-{number}-{Path(tests[0].partition('::')[0]).stem}"
            runs.append(pool.submit(run, check, tests, arguments.logs / f"{name}.log"))
    failed = sum(not finished.result() for finished in runs)
    print(f"{arguments.check}: {failed} of {len(runs)} batches failed; logs in {arguments.logs}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
