"""Generation with Flan-T5: speed beside transformers and CTranslate2, and memory under a budget."""

from __future__ import annotations

import functools
import shutil
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.measure import MIB, Footprint, relative_error
from bench.models import cache_folder
from bench.processes import Process
from bench.table import print_table

Batch = list[list[int]]
Generate = Callable[[Batch], Batch]

NEW_TOKENS = 64
SECONDS = 1.5
FLAN_T5_XL = {
    "vocab_size": 32128,
    "d_model": 2048,
    "d_ff": 5120,
    "d_kv": 64,
    "num_heads": 32,
    "num_layers": 24,
    "feed_forward_proj": "gated-gelu",
    "tie_word_embeddings": False,
    "decoder_start_token_id": 0,
}


@dataclass(frozen=True)
class Case:
    batch: int
    length: int
    target: int | None = None
    """In tokens a second. None: the best peer's speed."""

    def prompts(self) -> Batch:
        return np.random.default_rng(0).integers(3, 32000, (self.batch, self.length)).tolist()


CASES = {
    "cuda": [Case(1, 128, 650), Case(64, 512, 8000)],
    "cpu": [Case(1, 128), Case(16, 128)],
}
PEERS = {"cuda": ["eager transformers"], "cpu": ["ctranslate2"]}
LARGE_BATCH = {"cuda": (Case(256, 1024), 12 << 30), "cpu": (Case(64, 256), 1536 << 20)}


def _publish(folder: Path, write: Callable[[Path], object]) -> Path:
    if not folder.exists():
        unfinished = folder.with_suffix(".part")
        shutil.rmtree(unfinished, ignore_errors=True)
        write(unfinished)
        unfinished.rename(folder)
    return folder


def _write_random_xl(folder: Path) -> None:
    import torch
    import transformers

    torch.manual_seed(0)
    with torch.device("cuda"):
        config = transformers.T5Config(**FLAN_T5_XL)
        model = transformers.AutoModelForSeq2SeqLM.from_config(config, dtype=torch.bfloat16)
        # As in the real model, the output layer is not the embedding.
        head = torch.randn_like(model.shared.weight) * config.d_model**-0.5
    model.lm_head.weight = torch.nn.Parameter(head)
    model.save_pretrained(folder)


def _prepare(device: str) -> Iterator[Path]:
    """Flan-T5-XL with random weights for the GPU, and the pretrained flan-t5-base for the CPU."""
    if device == "cuda":
        yield _publish(cache_folder() / "flan-t5-xl-random", _write_random_xl)
        return
    import huggingface_hub

    files = ["*.json", "*.safetensors", "spiece.model"]
    yield Path(huggingface_hub.snapshot_download("google/flan-t5-base", allow_patterns=files))


def _open_snugrt(folder: Path, device: str) -> Generate:
    import snugrt

    generator = snugrt.Generator(folder, device)
    return functools.partial(
        generator.generate, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS
    )


def _load_transformers(folder: Path, device: str) -> Any:
    import transformers

    return transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype="auto").to(device)


def _open_transformers(folder: Path, device: str) -> Generate:
    import torch

    model = _load_transformers(folder, device)

    def generate(batch: Batch) -> Batch:
        ids = torch.tensor(batch, device=device)
        lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
        return model.generate(ids, attention_mask=torch.ones_like(ids), **lengths)[:, 1:].tolist()

    return generate


def _open_ctranslate2(folder: Path, device: str) -> Generate:
    import json
    import os

    import ctranslate2

    def convert(to: Path) -> None:
        ctranslate2.converters.TransformersConverter(str(folder)).convert(str(to))

    converted = _publish(cache_folder() / "flan-t5-base-ctranslate2", convert)
    words = json.loads((converted / "shared_vocabulary.json").read_text())
    ids = {word: position for position, word in enumerate(words)}
    threads = len(os.sched_getaffinity(0))
    translator = ctranslate2.Translator(
        str(converted), device, compute_type="float32", intra_threads=threads
    )

    def generate(batch: Batch) -> Batch:
        results = translator.translate_batch(
            [[words[token] for token in prompt] for prompt in batch],
            beam_size=1,
            min_decoding_length=NEW_TOKENS,
            max_decoding_length=NEW_TOKENS,
        )
        return [[ids[word] for word in result.hypotheses[0]] for result in results]

    return generate


RUNNERS = {
    "snugrt": _open_snugrt,
    "eager transformers": _open_transformers,
    "ctranslate2": _open_ctranslate2,
}


def _logits_error(folder: Path, device: str) -> Iterator[tuple[float, float]]:
    """SnugRT's, and that of transformers at the same precision, against transformers in fp32."""
    import torch

    import snugrt

    (prompt,) = Case(1, 200).prompts()
    with snugrt.Generator(folder, device) as generator:
        options = {"min_new_tokens": 16, "max_new_tokens": 16, "do_sample": True, "seed": 0}
        generation = generator.submit(prompt, output_logits=True, **options)
        ours, before = generation.logits, [0, *generation.tokens[:-1]]
    model = _load_transformers(folder, device)

    @torch.no_grad()
    def logits() -> Any:
        ids, decoder_ids = (torch.tensor([row], device=device) for row in (prompt, before))
        return model(ids, decoder_input_ids=decoder_ids).logits[0].float().cpu().numpy()

    theirs = logits()
    model.float()
    exact = logits()
    yield relative_error([ours], [exact]), relative_error([theirs], [exact])


def _time(runner: str, folder: Path, device: str) -> Iterator[Any]:
    generate = RUNNERS[runner](folder, device)
    results = []
    for case in CASES[device]:
        batch = case.prompts()
        times: list[float] = []
        while len(times) < 2 or sum(times[1:]) < SECONDS:  # The first is a warm-up.
            start = time.perf_counter()
            tokens = generate(batch)
            times.append(time.perf_counter() - start)
        results.append((np.size(tokens) / statistics.median(times[1:]), tokens))
    yield results


def speed(device: str, jobs: int) -> None:
    """Flan-T5, greedy, 64 new tokens for each prompt; the time includes the encoder."""
    folder = Process(_prepare, device).result()
    ours, theirs = Process(_logits_error, folder, device).result()
    print(f"Error of the logits against fp32: {ours:.1e}; that of transformers: {theirs:.1e}\n")
    if not ours <= max(theirs, 1e-4):
        raise AssertionError("the logits are wrong")
    names = ["snugrt", *PEERS[device]]
    results = {name: Process(_time, name, folder, device).result() for name in names}
    rows = []
    for at, case in enumerate(CASES[device]):
        rate, tokens = results["snugrt"][at]
        for peer in PEERS[device]:
            peer_rate, peer_tokens = results[peer][at]
            same = np.cumprod(np.equal(tokens, peer_tokens), axis=1).mean()
            target = case.target or peer_rate
            figures = [f"{rate:.1f}", peer, f"{peer_rate:.1f}", f"{rate / peer_rate:.2f}x"]
            verdict = f"{target:.0f}, {'met' if rate >= target else 'missed'}"
            rows.append([f"{case.batch} x {case.length}", *figures, verdict, f"{same:.0%}"])
    print_table(
        ["Prompts", "Tokens/s", "Peer", "Its tokens/s", "Ratio", "Target", "Same tokens"], rows
    )


def _peaks_during(work: Callable[[], object], device: str) -> dict[str, float]:
    """In MiB, sampled every 5 ms: the process's footprint, and the ledger's rows by purpose."""
    import snugrt

    peaks = dict.fromkeys(["process", "scratch", "KV pages"], 0.0)
    worker = threading.Thread(target=work)
    worker.start()
    while worker.is_alive():
        peaks["process"] = max(peaks["process"], Footprint.now(device).on(device))
        rows = snugrt.memory(device).rows
        for purpose in ("scratch", "KV pages"):
            held = sum(row.bytes for row in rows if row.purpose == purpose) / MIB
            peaks[purpose] = max(peaks[purpose], held)
        worker.join(0.005)
    return peaks


def _under_budget(folder: Path, device: str) -> Iterator[list[list[str]]]:
    import snugrt

    large, budget = LARGE_BATCH[device]
    snugrt.set_budget(budget, device)
    base = Footprint.now(device).on(device)
    generate = _open_snugrt(folder, device)
    loaded = snugrt.memory(device).used_bytes / MIB
    rows = [
        [
            "loaded",
            "",
            f"{loaded:.0f}",
            "",
            "",
            "",
            f"{Footprint.now(device).on(device) - base:.0f}",
        ]
    ]
    for case in (Case(1, 128), large, Case(1, 128)):
        snugrt.reset_peak(device)
        results: Batch = []
        start = time.perf_counter()
        work = functools.partial(
            lambda to, batch: to.extend(generate(batch)), results, case.prompts()
        )
        peaks = _peaks_during(work, device)
        seconds = time.perf_counter() - start
        if np.shape(results) != (case.batch, NEW_TOKENS):
            raise AssertionError("the requests did not complete")
        after = Footprint.now(device).on(device)
        figures = [snugrt.memory(device).peak_bytes / MIB, peaks["scratch"], peaks["KV pages"]]
        figures += [peaks["process"] - base, after - base]
        rows.append(
            [f"{case.batch} x {case.length}", f"{seconds:.2f}", *(f"{x:.0f}" for x in figures)]
        )
    yield rows


def large_batch_t5(device: str, jobs: int) -> None:
    """Flan-T5 on many long prompts under a budget, between two short requests."""
    rows = Process(_under_budget, Process(_prepare, device).result(), device).result()
    print(f"The budget is {LARGE_BATCH[device][1] // MIB} MiB.\n")
    header = [
        "Prompts",
        "Seconds",
        "Ledger's peak",
        "Scratch",
        "KV pages",
        "Process's peak",
        "Afterwards",
    ]
    print_table(header, rows)
