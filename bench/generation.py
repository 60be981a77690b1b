"""The speed of generation with Flan-T5, beside transformers and CTranslate2."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bench.measure import relative_error
from bench.processes import Process
from bench.t5 import RUNNERS, Case, load_transformers, model_folder
from bench.table import print_table, verdict

SECONDS = 1.5
CASES = {
    "cuda": [Case(1, 128, 650), Case(64, 512, 8000)],
    "cpu": [Case(1, 128), Case(16, 128)],
}
PEER = {"cuda": "eager transformers", "cpu": "ctranslate2"}


def _logits_error(folder: Path, device: str) -> Iterator[tuple[float, float]]:
    """SnugRT's, and that of transformers at the same precision, against transformers in fp32."""
    import torch

    import snugrt

    (prompt,) = Case(1, 200).prompts()
    with snugrt.Generator(folder, device) as generator:
        options = {"min_new_tokens": 16, "max_new_tokens": 16, "do_sample": True, "seed": 0}
        generation = generator.submit(prompt, output_logits=True, **options)
        ours, before = generation.logits, [0, *generation.tokens[:-1]]
    model = load_transformers(folder, device)

    @torch.no_grad()
    def logits() -> Any:
        ids, decoder_ids = (torch.tensor([row], device=device) for row in (prompt, before))
        return model(ids, decoder_input_ids=decoder_ids).logits[0].float().cpu().numpy()

    theirs = logits()
    model.float()
    exact = logits()
    yield relative_error([ours], [exact]), relative_error([theirs], [exact])


def _time(runner: str, folder: Path, device: str, cases: list[Case]) -> Iterator[Any]:
    """It pauses once warm, so that the runners load side by side and are timed alone."""
    generate = RUNNERS[runner](folder, device)
    for case in cases:
        generate(case.prompts())
    yield None
    results = []
    for case in cases:
        batch = case.prompts()
        times: list[float] = []
        while len(times) < 2 or sum(times) < SECONDS:
            start = time.perf_counter()
            tokens = generate(batch)
            times.append(time.perf_counter() - start)
        results.append((np.size(tokens) / statistics.median(times), tokens))
    yield results


def _compare(peer: str, cases: list[Case], device: str) -> None:
    folder = model_folder(device)
    logits = Process(_logits_error, folder, device)
    runners = [Process(_time, name, folder, device, cases) for name in ("snugrt", peer)]
    try:
        ours, theirs = logits.result()
        print(f"Error of the logits against fp32: {ours:.1e}; that of transformers: {theirs:.1e}\n")
        if not ours <= max(theirs, 1e-4):
            raise AssertionError("the logits are wrong")
        for runner in runners:
            runner.receive()
        results = []
        for runner in runners:
            runner.resume()
            results.append(runner.result())
    finally:
        for runner in runners:
            runner.stop()
    rows = []
    for case, (rate, tokens), (peer_rate, peer_tokens) in zip(cases, *results, strict=True):
        same = np.cumprod(np.equal(tokens, peer_tokens), axis=1).mean()
        target = case.target or peer_rate
        figures = [f"{rate:.1f}", peer, f"{peer_rate:.1f}", f"{rate / peer_rate:.2f}x"]
        rows.append(
            [str(case), *figures, f"{target:.0f}, {verdict(rate >= target)}", f"{same:.0%}"]
        )
    print_table(
        ["Prompts", "Tokens/s", "Peer", "Its tokens/s", "Ratio", "Target", "Same tokens"], rows
    )


def speed(device: str, jobs: int) -> None:
    """Flan-T5, greedy, 64 new tokens for each prompt; the time includes the encoder."""
    _compare(PEER[device], CASES[device], device)


def beside_compiled(device: str, jobs: int) -> None:
    """One prompt, beside transformers compiled with a static cache, which needs a GPU."""
    if device == "cuda":
        _compare("compiled transformers", CASES[device][:1], device)
