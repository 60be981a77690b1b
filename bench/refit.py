"""The `cache-and-refit` scenario, on FLUX's transformer."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterator

from bench.flux import FULL_DEPTH
from bench.processes import Process
from bench.table import print_table


def _serve(device: str, seed: int, cache_dir: str, refit: bool) -> Iterator[list[list[str]]]:
    import torch

    import snugrt
    from bench import flux_model as flux

    torch.set_grad_enabled(False)
    model = flux.random_flux(device, FULL_DEPTH if device == "cuda" else (2, 4), seed)
    inputs = flux.step_inputs(device)
    program = torch.export.export(model, (), inputs)
    yield []  # The other process may still be exporting.

    def answer(start: float) -> tuple[torch.Tensor, float]:
        return compiled(**inputs).sample.cpu(), time.perf_counter() - start

    def row(name: str, output: torch.Tensor, seconds: float) -> list[str]:
        exact = flux.in_float32(model, inputs)
        errors = (flux.error(y, exact) for y in (output, model(**inputs).sample))
        return [name, f"{seconds:.1f}", *errors]

    start = time.perf_counter()
    compiled = snugrt.torch.compile(program, cache_dir=cache_dir, require_full_compilation=True)
    first = answer(start)
    yield []  # Nothing else may use the GPU until both have answered.

    rows = [
        row(f"Weights {seed}, {'from the cache' if compiled.cache_hit else 'compiled'}", *first)
    ]
    if refit:
        fresh = {name: w.flip(0) for name, w in model.state_dict().items() if ".attn.to_" in name}
        start = time.perf_counter()
        compiled.refit(fresh)
        refitted = answer(start)
        model.load_state_dict(fresh, strict=False)
        rows.append(row(f"After a refit of {len(fresh)} weights", *refitted))
        try:
            snugrt.torch.compile(program, engine_cache=cache_dir)
        except TypeError as error:
            print(f"A misnamed option: {error}\n", flush=True)
    yield rows


def cache_and_refit(device: str, jobs: int) -> None:
    """FLUX in two processes with different weights and one cache, timed from export to answer."""
    rows = []
    with tempfile.TemporaryDirectory() as cache_dir:
        processes = [Process(_serve, device, seed, cache_dir, seed > 0) for seed in (0, 1)]
        for process in processes:
            process.receive()
        for process in processes:
            process.resume()
            process.receive()
        for process in processes:
            process.resume()
        for process in processes:
            rows += process.result()
    print_table(["Process", "Seconds", "Error against float32", "Eager bf16's error"], rows)
