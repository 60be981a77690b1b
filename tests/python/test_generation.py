"""Generation gives transformers' tokens and logits."""

import functools
import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import seq2seq
import torch
import transformers
from seq2seq import prompts, tiny

import snugrt

# Across the kernels' blocks of keys, and far past the last position bucket.
MIXED = prompts(1, 7, 300, 65, 2, 33)


@pytest.fixture(scope="module")
def load():
    opened = functools.cache(
        lambda name, device, precision: snugrt.Generator(tiny(name)[1], device, precision=precision)
    )
    yield lambda name, device, precision="fp32": opened(name, device, precision)
    opened.cache_clear()


def error_of(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@pytest.mark.parametrize("name", seq2seq.CONFIGS)
def test_logits_match_those_without_a_cache(load, name, device):
    options = {"min_new_tokens": 70, "max_new_tokens": 70, "do_sample": True, "seed": 1}
    generator = load(name, device)
    generations = [generator.submit(prompt, output_logits=True, **options) for prompt in MIXED]
    for prompt, generation in zip(MIXED, generations, strict=True):
        assert len(set(generation.tokens)) > 10
        expected = seq2seq.logits(tiny(name)[0], prompt, generation.tokens)
        assert error_of(generation.logits, expected) < 2e-5


@pytest.mark.parametrize(
    ("name", "precision"), [("flan", "bf16"), ("bart", "bf16"), ("flan", "fp16")]
)
def test_half_precision_errs_no_more_than_transformers_in_bf16(load, name, precision, device):
    model, folder = tiny(name)
    rounded = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.bfloat16)
    ours, theirs, exact = [], [], []
    for prompt in MIXED:
        generation = load(name, device, precision).submit(prompt, output_logits=True)
        ours += [*generation.logits]
        theirs += [*seq2seq.logits(rounded, prompt, generation.tokens)]
        exact += [*seq2seq.logits(model, prompt, generation.tokens)]
    ours, theirs, exact = map(np.array, (ours, theirs, exact))
    assert 1e-5 < error_of(ours, exact) < error_of(theirs, exact)


def test_fp16_survives_activations_beyond_its_range(tmp_path, device):
    model, folder = tiny("t5")
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    dense = "encoder.block.0.layer.1.DenseReluDense."
    tensors[dense + "wi.weight"] *= 2**17
    tensors[dense + "wo.weight"] /= 2**17
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    generator = snugrt.Generator(tmp_path, device, precision="fp16")
    generation = generator.submit(MIXED[1], output_logits=True)
    assert error_of(generation.logits, seq2seq.logits(model, MIXED[1], generation.tokens)) < 0.02


ENDS = list(range(3, 200, 9))  # So that sequences end at many lengths.
SEARCHES = [
    {},
    {"repetition_penalty": 1.7, "eos_token_id": ENDS, "min_new_tokens": 4},
    {"no_repeat_ngram_size": 1, "suppress_tokens": list(range(50, 150))},
    {"num_beams": 4},
    {"num_beams": 4, "eos_token_id": ENDS, "no_repeat_ngram_size": 2, "length_penalty": 2.0},
    {"num_beams": 3, "eos_token_id": ENDS, "repetition_penalty": 2.0, "early_stopping": True},
    {"num_beams": 2, "eos_token_id": ENDS, "repetition_penalty": 2.0, "early_stopping": "never"},
    {"num_beams": 5, "forced_bos_token_id": 9, "forced_eos_token_id": 11, "length_penalty": -1.0},
]


@pytest.mark.parametrize("options", SEARCHES, ids=lambda options: "-".join(options) or "greedy")
@pytest.mark.parametrize("name", ["flan", "bart"])
def test_searches_give_transformers_tokens(load, name, options, device):
    options = {"max_new_tokens": 14, **options}
    batch = MIXED[:4]
    expected = [seq2seq.new_tokens(tiny(name)[0], prompt, **options) for prompt in batch]
    generator = load(name, device)
    assert generator.generate(batch, **options) == expected
    assert generator.generate(batch[1], **options) == expected[1]


def test_bad_words_are_avoided_as_in_transformers(load, device):
    generator = load("flan", device)
    free = generator.generate(MIXED[1], repetition_penalty=2.0)
    options = {
        "max_new_tokens": 20,
        "repetition_penalty": 2.0,
        "bad_words_ids": [free[1:4], [free[6]]],
    }
    bound = generator.generate(MIXED[1], **options)
    assert bound != free
    assert bound == seq2seq.new_tokens(tiny("flan")[0], MIXED[1], **options)


def test_presence_and_frequency_penalties_lower_the_logits(load, device):
    options = {"presence_penalty": 0.4, "frequency_penalty": 0.1, "max_new_tokens": 40}
    generation = load("flan", device).submit(MIXED[1], output_logits=True, **options)
    tokens = generation.tokens
    assert tokens != generation.logits.argmax(1).tolist()
    for step, logits in enumerate(generation.logits):
        counts = np.bincount(np.array(tokens[:step], int), minlength=len(logits))
        assert tokens[step] == np.argmax(logits - 0.4 * (counts > 0) - 0.1 * counts)


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 1.5, "top_k": 0},
        {"temperature": 2.0, "top_k": 5},
        {"temperature": 1.3, "top_k": 100, "top_p": 0.5},
        {"top_k": 30, "min_p": 0.2},
    ],
)
def test_samples_follow_transformers_distribution(load, options, device):
    options = {"do_sample": True, "max_new_tokens": 1, **options}
    prompt, draws = MIXED[4], 2000
    scored = tiny("flan")[0].generate(
        torch.tensor([prompt]), output_scores=True, return_dict_in_generate=True, **options
    )
    expected = scored.scores[0][0].softmax(0).numpy() * draws
    generator = load("flan", device)
    generations = [generator.submit(prompt, seed=seed, **options) for seed in range(draws)]
    counts = np.bincount([g.tokens[0] for g in generations], minlength=len(expected))
    assert not counts[expected == 0].any()
    assert (expected > 0).sum() > 2
    assert (abs(counts - expected) <= 4.5 * np.sqrt(expected) + 2).all()


def test_a_seed_fixes_the_sample_whatever_else_runs(load, device):
    generator = load("flan", device)
    options = {"do_sample": True, "min_new_tokens": 20}
    alone = generator.generate(MIXED[1], seed=5, **options)
    others = [
        generator.submit(MIXED[2], num_beams=3, min_new_tokens=200, max_new_tokens=200),
        generator.submit(MIXED[3], do_sample=True, top_k=0, min_new_tokens=200, max_new_tokens=200),
    ]
    assert generator.generate(MIXED[1], seed=5, **options) == alone
    assert generator.generate(MIXED[1], seed=6, **options) != alone
    first, second = generator.generate(2 * [MIXED[1]], **options)
    assert first != second
    assert [len(other.tokens) for other in others] == [200, 200]


def test_bart_saved_without_its_head_loads_as_in_transformers(tmp_path):
    tiny("bart")[0].model.save_pretrained(tmp_path)
    model = transformers.BartForConditionalGeneration.from_pretrained(tmp_path)
    generation = snugrt.Generator(tmp_path, "cpu").submit(MIXED[1], output_logits=True)
    assert error_of(generation.logits, seq2seq.logits(model, MIXED[1], generation.tokens)) < 2e-5


def edited_copy(name, folder, file, **changes):
    shutil.copytree(tiny(name)[1], folder, dirs_exist_ok=True)
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    return folder


def test_the_models_generation_config_is_the_default(tmp_path):
    options = {"num_beams": 3, "max_length": 9, "no_repeat_ngram_size": 1}
    generator = snugrt.Generator(edited_copy("t5", tmp_path, "generation_config.json", **options))
    assert generator.generate(MIXED[1]) == generator.generate(MIXED[1], **options)
    assert len(set(generator.generate(MIXED[1]))) == 8


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"model_type": "whisper"}, "architecture 'whisper'"),
        ("config.json", {"num_decoder_layers": 3}, "lacks the tensor 'decoder.block.2.layer.1"),
        ("config.json", {"d_ff": 51}, r"DenseReluDense.wi.weight' has shape \[50, 40\]"),
        ("config.json", {"d_model": "wide"}, "d_model"),
        ("config.json", {"num_heads": None}, 'lacks "num_heads"'),
        ("config.json", {"feed_forward_proj": "gated-sine"}, "activation 'sine'"),
        ("generation_config.json", {"typical_p": 0.5}, "typical_p = 0.5 is not supported"),
    ],
)
def test_what_is_wrong_with_a_model_is_named(tmp_path, file, changes, message):
    with pytest.raises(snugrt.Error, match=message):
        snugrt.Generator(edited_copy("t5", tmp_path, file, **changes), "cpu")


def test_damaged_weights_are_an_error_and_not_nonsense(tmp_path, device):
    shutil.copytree(tiny("t5")[1], tmp_path, dirs_exist_ok=True)
    tensors = safetensors.torch.load_file(tmp_path / "model.safetensors")
    tensors["decoder.final_layer_norm.weight"][3] = np.nan
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(snugrt.Error, match="not finite"):
        snugrt.Generator(tmp_path, device, precision="fp32").generate(MIXED[1])


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ([], {}, "no tokens"),
        ([5, 203], {}, "token 203"),
        ([-1], {}, "token -1"),
        (401 * [5], {}, "401 tokens.*400 positions"),
        ([5], {"max_new_tokens": 401}, "400 positions"),
        ([5], {"max_tokens": 4}, "unknown generation option 'max_tokens'"),
        ([5], {"num_beams": 1.5}, "num_beams takes an integer"),
        ([5], {"num_beams": 2, "do_sample": True}, "sampling with beams"),
        ([5], {"do_sample": True, "temperature": 0}, "temperature"),
        ([5], {"top_p": float("nan")}, "top_p"),
        ([5], {"suppress_tokens": [999]}, "suppress_tokens"),
        ([5], {"suppress_tokens": list(range(203))}, "ban every token"),
    ],
)
def test_a_bad_request_is_refused(load, prompt, options, message):
    with pytest.raises(snugrt.Error, match=message):
        load("bart", "cpu").generate([prompt], **options)


def test_the_command_line_takes_ids(cli, load):
    folder, words = tiny("bart")[1], [" ".join(map(str, prompt)) for prompt in MIXED[:2]]
    expected = load("bart", "cpu").generate(MIXED[:2], num_beams=2, max_new_tokens=6)
    flags = ["--ids", "--device", "cpu", "--num-beams", 2, "--max-new-tokens", 6]
    lines = cli("generate", folder, *words, *flags).stdout.splitlines()
    assert [list(map(int, line.split())) for line in lines] == expected
    assert "spiece.model" in cli.error("generate", folder, "Hello")
    assert "integers" in cli.error("generate", folder, "Hello", "--ids", status=2)
    assert "top_k" in cli.error("generate", folder, "1", "--ids", "--top-k", "many", status=2)


TEXTS = [
    "translate English to German: The house is wonderful, and its garden is large.",
    "The <extra_id_0> walks in <extra_id_1> park.",
    "summarize: The tower is 324 metres tall, about the same height as an 81-storey building, and "
    "the tallest structure in Paris. Its base is square, measuring 125 metres on each side. During "
    "its construction it surpassed the Washington Monument to become the tallest structure in the "
    "world, a title it held for 41 years, until the Chrysler Building was finished in 1930.",
]


@pytest.mark.parametrize(
    "name",
    [
        "google/flan-t5-small",
        pytest.param("google-t5/t5-small", marks=pytest.mark.full_size),
        pytest.param("google/flan-t5-base", marks=pytest.mark.full_size),
        pytest.param("facebook/bart-large-cnn", marks=pytest.mark.full_size),
    ],
)
def test_pretrained_models_give_transformers_text(name, cli):
    generator = snugrt.Generator(name, "cpu")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(generator.folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(generator.folder)
    batch = tokenizer(TEXTS).input_ids
    assert [generator.encode(text) for text in TEXTS] == batch
    for beams in (4, 1):
        options = {"num_beams": beams, "max_new_tokens": 24}
        expected = [seq2seq.new_tokens(model, prompt, **options) for prompt in batch]
        assert generator.generate(batch, **options) == expected
        assert generator.generate(batch[0], **options) == expected[0]

    texts = tokenizer.batch_decode(
        expected, skip_special_tokens=True, clean_up_tokenization_spaces=False
    )
    assert generator.generate(TEXTS, **options) == texts
    assert "".join(generator.submit(TEXTS[0], **options)) == texts[0]
    if "t5" in name:
        native = cli.json("generate", generator.folder, *TEXTS, "-d", "cpu", "--max-new-tokens", 24)
        assert [result["tokens"] for result in native["results"]] == expected
        assert [result["text"] for result in native["results"]] == texts


@pytest.mark.parametrize("name", seq2seq.CONFIGS)
def test_padding_in_a_batch_is_ignored(load, name, device):
    pad = tiny(name)[0].config.pad_token_id
    long, short = prompts(9, 3)
    batch = np.array([long, short + [pad] * 6, [pad] * 6 + short])
    expected = [
        seq2seq.new_tokens(tiny(name)[0], p, max_new_tokens=8) for p in (long, short, short)
    ]
    assert load(name, device).generate(batch, max_new_tokens=8) == expected
