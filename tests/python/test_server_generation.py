"""Text generation through `snugrt serve`, against transformers."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import sentencepiece
import seq2seq
from serving import install, wait_until
from stack import Stack

TEXTS = ["Write an engine", "the memory of a run", "ledger"]


@pytest.fixture
def expected(repository):
    """Installs a tiny T5, and gives what transformers generates with it."""
    model, source = seq2seq.tiny("t5")
    folder = shutil.copytree(source, repository / "t5/1")
    sentencepiece.SentencePieceTrainer.train(
        input=Path(__file__).parents[2] / "LICENSE", model_prefix=folder / "spiece", minloglevel=2,
        vocab_size=seq2seq.VOCABULARY, pad_id=0, eos_id=1, unk_id=2, bos_id=-1,
    )  # fmt: skip
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model"))
    settings = {"suppress_tokens": [0, 1, 2], "decoder_start_token_id": 0}  # So that there is text.
    (folder / "generation_config.json").write_text(json.dumps(settings))

    def generate(text, **options):
        prompt = [*pieces.encode(text), 1]
        return pieces.decode(seq2seq.new_tokens(model, prompt, **settings, **options))

    return generate


def test_text_comes_whole_or_as_a_stream(expected, serve, device):
    with serve("--precision", "fp32", device=device) as server:

        def ask(text, path="generate", **fields):
            return server.request(f"/v2/models/t5/{path}", {"text_input": text, **fields})

        with ThreadPoolExecutor(3) as pool:
            answers = pool.map(lambda text: ask(text, parameters={"max_new_tokens": 12}), TEXTS)
        for text, (_, body) in zip(TEXTS, answers, strict=True):
            assert json.loads(body)["text_output"] == expected(text, max_new_tokens=12)
        beams = json.loads(ask(TEXTS[0], max_tokens=6, num_beams=3)[1])["text_output"]
        assert beams == expected(TEXTS[0], max_new_tokens=6, num_beams=3)

        stream = ask(TEXTS[0], "generate_stream", max_new_tokens=12, id="7")[1]
        events = [json.loads(event.removeprefix(b"data: ")) for event in stream.split(b"\n\n")[:-1]]
        assert len(events) > 2 and events[-1]["finish_reason"] and events[0]["id"] == "7"
        assert "".join(e["text_output"] for e in events) == expected(TEXTS[0], max_new_tokens=12)

        status, body = ask(TEXTS[0], "generate_stream", max_nu_tokens=3)
        assert (status, b"max_nu_tokens" in body) == (400, True)
        assert ask(TEXTS[0], "infer", inputs=[])[0] == 400


@pytest.mark.parametrize("path", ["generate", "generate_stream"])
def test_generation_stops_when_its_client_leaves(path, expected, serve):
    endless = {"text_input": TEXTS[0], "min_new_tokens": 50_000, "max_new_tokens": 50_000}
    with serve() as server:
        connection = server.send(f"/v2/models/t5/{path}", endless)
        wait_until(lambda: server.metric("snugrt_memory_bytes", purpose="KV pages") > 0)
        connection.close()
        wait_until(lambda: server.metric("snugrt_open_requests") == 1)
        assert server.metric("nv_inference_request_success") == 0


def test_an_idle_engine_sleeps_to_make_room_for_generation(expected, repository, serve, tmp_path):
    for seed in range(
        2
    ):  # One alone would nearly fill the budget, and so would stream its weights.
        install(repository, f"stack{seed}", Stack(tmp_path, seed, width=1024, layers=2).path)
    with serve() as server:
        weights = server.metric("snugrt_memory_used_bytes")
    with serve("--budget", weights + 200_000) as server:
        assert server.metric("snugrt_model_awake") == 3
        request = {"text_input": 200 * "memory ", "max_new_tokens": 4}
        body = server.request("/v2/models/t5/generate", request)[1]
        assert json.loads(body)["text_output"] == expected(request["text_input"], max_new_tokens=4)
        assert server.metric("snugrt_model_awake") == 2
