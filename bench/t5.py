"""The Flan-T5 models of the generation benchmarks, and what runs them."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.models import cache_folder, made_once
from bench.processes import Process

Batch = list[list[int]]
Generate = Callable[[Batch], Batch]

NEW_TOKENS = 64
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

    def __str__(self) -> str:
        return f"{self.batch} x {self.length}"

    def prompts(self) -> Batch:
        return np.random.default_rng(0).integers(3, 32000, (self.batch, self.length)).tolist()


def _write_random_xl(folder: Path) -> Iterator[None]:
    import torch
    import transformers

    torch.manual_seed(0)
    with torch.device("cuda"):
        config = transformers.T5Config(**FLAN_T5_XL)
        model = transformers.AutoModelForSeq2SeqLM.from_config(config, dtype=torch.bfloat16)
        # As in the real model, the output layer is not the embedding.
        head = torch.randn_like(model.shared.weight) * config.d_model**-0.5
    model.lm_head.weight = torch.nn.Parameter(head)
    yield model.save_pretrained(folder)


def model_folder(device: str) -> Path:
    """Flan-T5-XL with random weights for the GPU, and the pretrained flan-t5-base for the CPU."""
    if device == "cuda":
        folder = cache_folder() / "flan-t5-xl-random"
        return made_once(folder, lambda to: Process(_write_random_xl, to).result())
    import huggingface_hub

    files = ["*.json", "*.safetensors", "spiece.model"]
    return Path(huggingface_hub.snapshot_download("google/flan-t5-base", allow_patterns=files))


def _open_snugrt(folder: Path, device: str) -> Generate:
    import snugrt

    generator = snugrt.Generator(folder, device)
    return functools.partial(
        generator.generate, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS
    )


def load_transformers(folder: Path, device: str) -> Any:
    import transformers

    return transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype="auto").to(device)


def _open_transformers(folder: Path, device: str, **options: str) -> Generate:
    import torch

    model = load_transformers(folder, device)

    def generate(batch: Batch) -> Batch:
        ids = torch.tensor(batch, device=device)
        lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
        tokens = model.generate(ids, attention_mask=torch.ones_like(ids), **lengths, **options)
        return tokens[:, 1:].tolist()

    return generate


def _open_ctranslate2(folder: Path, device: str) -> Generate:
    import ctranslate2

    def convert(to: Path) -> None:
        ctranslate2.converters.TransformersConverter(str(folder)).convert(str(to))

    converted = made_once(cache_folder() / "flan-t5-base-ctranslate2", convert)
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


RUNNERS: dict[str, Callable[[Path, str], Generate]] = {
    "snugrt": _open_snugrt,
    "eager transformers": _open_transformers,
    # A static cache makes transformers compile the decoding step, and replay it as a CUDA graph.
    "compiled transformers": functools.partial(_open_transformers, cache_implementation="static"),
    "ctranslate2": _open_ctranslate2,
}
