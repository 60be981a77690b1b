"""Semantic search with a pretrained MiniLM: the answer, the time, and planned and real memory."""

import statistics
import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import snugrt

MODEL = "Xenova/all-MiniLM-L6-v2"
QUESTION = "Why did my model crash on the graphics card?"
PASSAGES = [
    "The sourdough needs another hour in the oven.",
    "The network ran out of GPU memory during inference.",
    "Her birthday card arrived two days late.",
    "Trains to the coast leave every twenty minutes.",
]


def mib(count: int) -> str:
    return f"{count / 2**20:7.2f} MiB"


def main() -> None:
    path = hf_hub_download(MODEL, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    texts = tokenizer.encode_batch([QUESTION, *PASSAGES])
    inputs = {
        "input_ids": np.array([text.ids for text in texts]),
        "attention_mask": np.array([text.attention_mask for text in texts]),
        "token_type_ids": np.array([text.type_ids for text in texts]),
    }
    shapes = {name: array.shape for name, array in inputs.items()}
    held_before = snugrt.memory().process_bytes

    start = time.perf_counter()
    engine = snugrt.compile(path, shapes=shapes)
    verb = "Loaded from the cache" if engine.cache_hit else "Compiled"
    print(f"{verb} {MODEL} for {engine.device} in {time.perf_counter() - start:.2f} s")
    plan = engine.plan(shapes)

    times = []
    for _ in range(30):
        start = time.perf_counter()
        engine.run(inputs)
        times.append(time.perf_counter() - start)
    tokens = engine.run(inputs)["last_hidden_state"]

    vectors = (tokens * inputs["attention_mask"][..., None]).sum(axis=1)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    print(f"\n{QUESTION}")
    for score, passage in sorted(zip(vectors[1:] @ vectors[0], PASSAGES, strict=True))[::-1]:
        print(f"  {score:5.2f}  {passage}")

    batch, length = shapes["input_ids"]
    print(f"\n{batch} texts of {length} tokens take {statistics.median(times) * 1e3:.2f} ms\n")
    memory = snugrt.memory()
    print(f"Planned weights         {mib(plan.weights_bytes)}")
    print(f"Planned scratch         {mib(plan.scratch_bytes)}")
    print(f"Planned peak            {mib(plan.peak_bytes)}")
    print(f"Peak in the ledger      {mib(memory.peak_bytes)}")
    print(f"Growth of this process  {mib(memory.process_bytes - held_before)}")


if __name__ == "__main__":
    main()
