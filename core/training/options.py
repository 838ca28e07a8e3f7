"""The settings that shape a trained tokenizer."""

import os
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from tokenmill.errors import InputError
from tokenmill.options import Count, Flag, Options, Sizes
from tokenmill.tokenizer.layout import Extras, new_merge_model, new_piece_model
from tokenmill.tokenizer.model import Normalization
from tokenmill.tokenizer.text.patterns import PHRASES, SINGLE_DIGITS

MAX_VOCAB_SIZE = 10_000_000
DEFAULT_MODEL_MAX_LENGTH = 16_384
DEFAULT_PATTERN = "o200k"


class TrainOptions(Options):
    vocab_size: Sizes = Field(default=[64_000], min_length=1, max_length=64)
    """The number of ids, special tokens included. Several sizes (16000,32000) give one tokenizer each."""

    model_type: Literal["unigram", "bpe", "byte-bpe"] = "unigram"
    """unigram and bpe are SentencePiece models; byte-bpe is a byte-level BPE with a split pattern."""

    trainer: Literal["native", "sentencepiece"] = "native"
    """Our own trainer, or the slower sentencepiece library."""

    character_coverage: float = Field(default=0.9995, ge=0.98, le=1)
    """The share of the text whose characters get a token of their own (unigram, bpe)."""

    byte_fallback: bool = True
    """Spell other characters as bytes. Off, they become the unknown token (unigram, bpe)."""

    code_fidelity_mode: bool = True
    """Keep text exactly. Off: newlines become spaces, NFKC is applied and runs of spaces collapse (unigram, bpe)."""

    split_by_whitespace: bool = True
    """Keep tokens within words. Off lets them span words, so that text takes fewer."""

    join_only_words: bool = False
    """With --no-split-by-whitespace: join whole words alone, and no punctuation, number or part of a word."""

    split_pattern: Literal["o200k", "code-safe", "gpt2", "cl100k", "llama3", "qwen2"] | None = None
    """How byte-bpe cuts text into words. By default o200k."""

    split_digits: bool = False
    """Give each digit a token of its own."""

    whole_characters: bool = False
    """Make each byte-bpe token whole characters, or the start of one. Those of unigram and bpe always are."""

    user_symbols: Annotated[list[str], Flag(text=True, tokens=True)] = Field(default=[])
    """Further strings that are always one ordinary token."""

    special_tokens: Annotated[list[str], Flag(text=True, tokens=True)] = Field(default=[])
    """Further control tokens, which text never encodes to."""

    bos_token: Annotated[str | None, Flag(text=True)] = None
    """The spelling of the token that starts a document. By default <s>, or <|bos|> for byte-bpe."""

    eos_token: Annotated[str | None, Flag(text=True)] = None
    """The spelling of the token that ends a document. By default <|eos|>."""

    pad_token: Annotated[str | None, Flag(text=True)] = None
    """The spelling of the padding token. By default <|pad|>."""

    reserved_tokens: Count = Field(default=0, ge=0, le=100_000)
    """Spare control tokens to keep for later."""

    deterministic: bool = True
    """Accepted for compatibility: training is always deterministic."""

    model_max_length: Count | None = Field(default=None, ge=1)
    """The context length written for Hugging Face. By default TOKENIZER_MODEL_MAX_LENGTH, or 16384."""

    @field_validator("vocab_size")
    @classmethod
    def _check_sizes(cls, sizes: list[int]) -> list[int]:
        for size in sizes:
            if not 1 <= size <= MAX_VOCAB_SIZE:
                raise ValueError(f"{size} is not between 1 and {MAX_VOCAB_SIZE:,}")
        return list(dict.fromkeys(sizes))

    @model_validator(mode="after")
    def _check_trainer(self) -> Self:
        if self.model_type == "byte-bpe":
            if self.trainer != "native":
                raise ValueError("sentencepiece cannot train byte-bpe; use --trainer native")
            for name in ("byte_fallback", "code_fidelity_mode"):
                if not getattr(self, name):
                    flag = "--no-" + name.replace("_", "-")
                    raise ValueError(f"{flag} does not apply to byte-bpe; leave it out, or use --model-type bpe")
        if self.join_only_words and (self.split_by_whitespace or self.trainer != "native"):
            raise ValueError("--join-only-words needs --no-split-by-whitespace, and --trainer native")
        return self

    @property
    def word_pattern(self) -> str:
        """The key of `PATTERNS` that gives byte-bpe its words."""
        name = self.split_pattern or DEFAULT_PATTERN
        return SINGLE_DIGITS[name] if self.split_digits else name

    @property
    def joins_only_words(self) -> bool:
        """Any other token across words would undo what `code-safe` is chosen for."""
        return self.join_only_words or self.split_pattern == "code-safe"

    @property
    def extras(self) -> Extras:
        roles = self.model_dump(include={"bos_token", "eos_token", "pad_token"}, exclude_none=True)
        return Extras(self.user_symbols, self.special_tokens, self.reserved_tokens, roles)

    def room(self, vocab_size: int) -> int:
        """Return how many ids are left to learn after the fixed tokens, or refuse the size."""
        if self.model_type == "byte-bpe":
            least = fixed = new_merge_model([], split=None, extras=self.extras).vocab_size
        else:
            bare = new_piece_model(
                self.model_type,
                [],
                [],
                byte_fallback=self.byte_fallback,
                normalization=Normalization(),
                extras=self.extras,
            )
            fixed, least = bare.vocab_size, bare.vocab_size + 1  # the space
        if vocab_size < least:
            raise InputError(
                f"A vocabulary of {vocab_size:,} is too small: the special tokens, bytes and symbols alone need "
                f"{least:,} ids. Raise --vocab-size."
            )
        return vocab_size - fixed

    def _check_pattern(self) -> None:
        if self.split_pattern and self.model_type != "byte-bpe":
            raise InputError(
                f"{self.model_type} has no split pattern. With --split-pattern, add --model-type byte-bpe."
            )
        if self.split_digits and (self.split_pattern or DEFAULT_PATTERN) not in SINGLE_DIGITS:
            raise InputError(
                f"{self.split_pattern} keeps digits together. With --split-digits, use --split-pattern qwen2."
            )
        if not self.split_by_whitespace and self.word_pattern not in PHRASES:
            raise InputError(
                f"Under {self.split_pattern}, no token spans words. With --no-split-by-whitespace, use "
                "--split-pattern o200k or code-safe."
            )

    def resolved(self) -> Self:
        """Fold in the environment, so that the recorded settings repeat the run without it."""
        self.room(min(self.vocab_size))  # refused now, and not after the corpus has been sampled
        self._check_pattern()
        settings = super().resolved()
        if settings.split_pattern == DEFAULT_PATTERN:  # naming the default changes no key and no digest
            settings = settings.model_copy(update={"split_pattern": None})
        if settings.model_max_length is not None:
            return settings
        text = os.environ.get("TOKENIZER_MODEL_MAX_LENGTH", "").strip() or str(DEFAULT_MODEL_MAX_LENGTH)
        if not (text.isdecimal() and len(text) < 19 and int(text) > 0):
            raise InputError(f"TOKENIZER_MODEL_MAX_LENGTH is {text!r}. Set it to a positive whole number, or unset it.")
        return settings.model_copy(update={"model_max_length": int(text)})
