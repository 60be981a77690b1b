"""Tiny T5 and BART models with random weights, and transformers' answers for them."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

VOCABULARY = 203  # Not a multiple of anything that a kernel works in.

_T5 = {
    "vocab_size": VOCABULARY,
    "d_model": 40,
    "num_layers": 2,
    "decoder_start_token_id": 0,
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 12,
}
CONFIGS = {
    "t5": lambda: transformers.T5Config(**_T5, d_kv=10, num_heads=4, d_ff=50),
    "flan": lambda: transformers.T5Config(
        **_T5 | {"num_layers": 4},
        d_kv=64,
        num_heads=6,
        d_ff=72,
        num_decoder_layers=3,
        feed_forward_proj="gated-gelu",
        tie_word_embeddings=False,
    ),
    "mt5": lambda: transformers.MT5Config(**_T5, d_kv=16, num_heads=2, d_ff=48),
    "bart": lambda: transformers.BartConfig(
        vocab_size=VOCABULARY,
        d_model=64,
        encoder_layers=2,
        decoder_layers=2,
        encoder_attention_heads=8,
        decoder_attention_heads=4,
        encoder_ffn_dim=80,
        decoder_ffn_dim=96,
        max_position_embeddings=400,
        scale_embedding=True,
    ),
}

_FOLDERS = tempfile.TemporaryDirectory()


def prompts(*lengths, seed=0):
    random = np.random.default_rng(seed)
    return [random.integers(3, VOCABULARY, length).tolist() for length in lengths]


def new_tokens(model, prompt, **options):
    """What transformers generates for one prompt."""
    ids = torch.tensor([prompt])
    return model.generate(ids, attention_mask=torch.ones_like(ids), **options)[0, 1:].tolist()


@torch.no_grad()
def logits(model, prompt, tokens):
    """The logits from which each of `tokens` was chosen, computed with no cache."""
    before = [model.generation_config.decoder_start_token_id, *tokens[:-1]]
    output = model(
        torch.tensor([prompt]), decoder_input_ids=torch.tensor([before]), use_cache=False
    )
    return output.logits[0].float().numpy()


@functools.cache
@torch.no_grad()
def tiny(name):
    """The model and its folder. The default initialisation would repeat one token for ever."""
    torch.manual_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(CONFIGS[name]()).eval()
    for key, weight in model.state_dict().items():
        if "norm" in key:
            weight.normal_(1 if key.endswith("weight") else 0, 0.2)
        elif key.endswith(".q.weight"):
            weight.normal_(0, (weight.shape[1] * model.config.d_kv) ** -0.5)
        elif "relative_attention_bias" in key:
            weight.normal_(0, 1)
        else:
            weight.normal_(0, 1.5 * weight.shape[-1] ** -0.5)
    if name == "flan":
        model.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn(VOCABULARY, 40))
    folder = Path(_FOLDERS.name, name)
    model.save_pretrained(folder, max_shard_size="200KB" if name == "flan" else "1GB")
    return model, folder
