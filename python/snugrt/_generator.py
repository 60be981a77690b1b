"""Text generation: finds a model's folder, and turns text into tokens and back."""

from __future__ import annotations

import json
import operator
import os
import re
import weakref
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self, Unpack, overload

import numpy as np
from numpy.typing import NDArray

import snugrt._core as _core
from snugrt._engine import Path
from snugrt._functions import LoadOptions, make_options

Prompt = str | Sequence[int]

_MODEL_FILES = ["*config.json", "tokenizer.json", "spiece.model", "model*.safetensors*"]


class GeneratorOptions(LoadOptions, total=False):
    precision: str | None
    tuning_seconds: float | None
    dump_dir: Path | None


def _folder_of(model: Path) -> str:
    if os.path.exists(model) or not isinstance(model, str):
        return os.fspath(model)
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model):
        return model
    import huggingface_hub

    try:
        return str(huggingface_hub.snapshot_download(model, allow_patterns=_MODEL_FILES))
    except (OSError, ValueError) as error:
        raise _core.Error(f"'{model}' is not a folder, and the hub says: {error}") from error


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a generation option cannot be {value!r}")


class _JsonTokenizer:
    def __init__(self, path: str) -> None:
        import tokenizers

        try:
            with open(path, encoding="utf-8-sig") as file:
                self._tokenizer = tokenizers.Tokenizer.from_str(file.read())
        except Exception as error:  # The library raises no narrower type.
            raise _core.Error(f"cannot read '{path}': {error}") from error
        # A saved tokenizer may carry the settings of its last use.
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        # As in SentencePiece and transformers, a space before <extra_id_0> is not a token.
        splitters = tokenizers.pre_tokenizers
        if isinstance(splitter := self._tokenizer.pre_tokenizer, splitters.Metaspace):
            self._tokenizer.pre_tokenizer = splitters.Sequence(
                [splitters.WhitespaceSplit(), splitter]
            )

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text).ids

    def decode(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(list(tokens), skip_special_tokens=True)


class Generation:
    """A request under way. Dropping it cancels it.

    Iterating yields tokens, or pieces of text if the prompt was text, as they are produced.
    """

    def __init__(self, generator: Generator, core: _core.Generation, is_text: bool) -> None:
        self._generator = generator
        self._core = core
        self._stream = self._pieces(generator, core) if is_text else iter(core.next, None)
        self._is_text = is_text

    def __iter__(self) -> Iterator[Any]:
        yield from self._stream

    @staticmethod
    def _pieces(generator: Generator, core: _core.Generation) -> Iterator[str]:
        tokens: list[int] = []
        shown = 0
        while (token := core.next()) is not None:
            tokens.append(token)
            # A character may take several tokens.
            text = generator.decode(tokens).rstrip("\ufffd")
            if len(text) > shown:
                yield text[shown:]
                shown = len(text)
        if rest := generator.decode(tokens)[shown:]:
            yield rest

    def result(self) -> Any:
        """Waits for the end. Gives text if the prompt was text, else the new tokens."""
        return self._generator.decode(self.tokens) if self._is_text else self.tokens

    def done(self) -> bool:
        return self._core.done()

    def cancel(self) -> None:
        """Ends the request at the next step, with the tokens so far."""
        self._core.cancel()

    @property
    def tokens(self) -> list[int]:
        return self._core.tokens()

    @property
    def reason(self) -> str:
        """Why it stopped: "end", "length" or "cancelled"."""
        return self._core.reason()

    @property
    def logits(self) -> NDArray[np.float32]:
        """With `output_logits=True`, a row for each token."""
        values = np.frombuffer(self._core.logits(), np.float32)
        return values.reshape(-1, self._generator.vocabulary_size)


class Generator:
    """A T5 or BART model, from a Hugging Face folder or by its name on the hub.

    Requests from any thread share one batch. See docs/generation.md for the options.
    """

    def __init__(
        self,
        model: Path,
        device: str = "auto",
        *,
        tensor_parallel: bool = True,
        **options: Unpack[GeneratorOptions],
    ) -> None:
        settings = make_options(device, options, GeneratorOptions)
        self.folder = _folder_of(model)
        self._core = _core.make_generator(self.folder, settings, tensor_parallel)
        self.device = self._core.device
        self.vocabulary_size = self._core.vocabulary_size
        self.rank = self._core.rank
        self.ranks = self._core.ranks
        # Also at exit, where other ranks must hear of it.
        self._close = weakref.finalize(self, self._core.close)

    @staticmethod
    def device_of_this_rank(device: str = "auto") -> str:
        """Where a generator will go. Under mpirun, each rank takes a GPU of its own."""
        return _core.device_of_this_rank(device)

    @overload
    def generate(self, prompts: Iterable[Sequence[int]], **options: Any) -> list[list[int]]: ...
    @overload
    def generate(self, prompts: str, **options: Any) -> str: ...
    @overload
    def generate(self, prompts: Sequence[int], **options: Any) -> list[int]: ...
    @overload
    def generate(self, prompts: Iterable[str], **options: Any) -> list[str]: ...
    @overload
    def generate(self, prompts: Iterable[Prompt], **options: Any) -> list[str | list[int]]: ...
    def generate(self, prompts: Prompt | Iterable[Prompt], **options: Any) -> Any:
        """Gives a result for each prompt: text for text, and new tokens for tokens.

        The options are those of transformers' `generate`, and default to the model's own.
        """
        listed: Any = prompts if isinstance(prompts, str) else list(prompts)
        if isinstance(listed, str) or (
            listed and np.ndim(listed[0]) == 0 and not isinstance(listed[0], str)
        ):
            return self.generate([listed], **options)[0]
        generations = self._submit(listed, options)
        try:
            return [generation.result() for generation in generations]
        finally:
            for generation in generations:
                generation.cancel()

    def submit(self, prompt: Prompt, **options: Any) -> Generation:
        """Starts one request, and returns at once."""
        return self._submit([prompt], options)[0]

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text)

    def decode(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(tokens)

    def close(self) -> None:
        """Fails the requests under way, and frees the model."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _submit(self, prompts: Sequence[Prompt], options: dict[str, Any]) -> list[Generation]:
        changes = {name: json.dumps(value, default=_plain) for name, value in options.items()}
        started = self._core.submit([self._tokens_of(prompt) for prompt in prompts], changes)
        return [
            Generation(self, core, isinstance(prompt, str))
            for core, prompt in zip(started, prompts, strict=True)
        ]

    def _tokens_of(self, prompt: Prompt) -> list[int]:
        if isinstance(prompt, str):
            return self.encode(prompt)
        return list(map(operator.index, prompt))

    @cached_property
    def _tokenizer(self) -> _core.Tokenizer | _JsonTokenizer:
        path = os.path.join(self.folder, "tokenizer.json")
        return _JsonTokenizer(path) if os.path.exists(path) else _core.open_tokenizer(self.folder)
