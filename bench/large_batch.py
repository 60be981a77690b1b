"""The memory of generation: many long prompts under a budget, between two short requests."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.measure import MIB, Footprint, sampling
from bench.processes import Process
from bench.t5 import NEW_TOKENS, RUNNERS, Case, model_folder
from bench.table import print_table

LARGE_BATCH = {"cuda": (Case(256, 1024), 12 << 30), "cpu": (Case(64, 256), 1536 << 20)}


def _under_budget(folder: Path, device: str) -> Iterator[tuple[float, list[list[str]]]]:
    import snugrt

    large, budget = LARGE_BATCH[device]
    snugrt.set_budget(budget, device)
    base = Footprint.now(device).on(device)
    generate = RUNNERS["snugrt"](folder, device)
    weights = snugrt.memory(device).used_bytes / MIB

    def in_use() -> list[float]:
        ledger = snugrt.memory(device).rows
        held = [sum(r.bytes for r in ledger if r.purpose == p) for p in ("scratch", "KV pages")]
        return [*(size / MIB for size in held), Footprint.now(device).on(device) - base]

    rows = []
    for case in (Case(1, 128), large, Case(1, 128)):
        snugrt.reset_peak(device)
        prompts = case.prompts()
        with sampling(in_use, 0.005) as samples:
            start = time.perf_counter()
            results = generate(prompts)
            seconds = time.perf_counter() - start
        if np.shape(results) != (case.batch, NEW_TOKENS):
            raise AssertionError("the requests did not complete")
        figures = [snugrt.memory(device).peak_bytes / MIB, *np.max(samples, 0), samples[-1][-1]]
        rows.append([str(case), f"{seconds:.2f}", *(f"{figure:.0f}" for figure in figures)])
    yield weights, rows


def large_batch_t5(device: str, jobs: int) -> None:
    """Flan-T5 on many long prompts under a budget, between two short requests."""
    weights, rows = Process(_under_budget, model_folder(device), device).result()
    print(
        f"The budget is {LARGE_BATCH[device][1] // MIB} MiB, and the weights take {weights:.0f}.\n"
    )
    peaks = ["Ledger's peak", "Scratch", "KV pages", "Process's peak"]
    print_table(["Prompts", "Seconds", *peaks, "Afterwards"], rows)
