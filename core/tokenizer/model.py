"""What a tokenizer is, apart from its files: SentencePiece pieces with scores, or byte tokens with merges.

Both kinds are frozen, and the `with_` methods append ids, so that every existing id and setting is kept.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Literal, Self

from tokenmill.errors import InputError

SPACE_MARK = "▁"
"""How SentencePiece writes a space inside a piece."""

SCORE_STEP = 1 / 128
"""Sums of multiples of this are exact in float32 as in float64, so all libraries break ties alike."""

MAX_VOCAB_SIZE = 1 << 24


class Kind(IntEnum):
    """What an id stands for. The numbers are SentencePiece's."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3  # never produced from text
    USER = 4  # one whole token wherever text spells it
    UNUSED = 5
    BYTE = 6


@dataclass(frozen=True)
class Settings:
    """What a tokenizer's files say besides its vocabulary."""

    config: Mapping[str, Any] = field(default_factory=dict)
    """tokenizer_config.json. It names `bos_token`, `eos_token`, `pad_token` and `unk_token`, as strings."""
    chat_template: str | None = None
    pipeline: Mapping[str, Any] = field(default_factory=dict)
    """Entries of an imported tokenizer.json that are written back as found, such as its post-processor."""
    neuro: Mapping[str, Any] = field(default_factory=dict)
    """`vocab_size`, `sources_contributed` and `total_tokens_processed` of an imported NeuroTokenizer file."""
    tool_template: str | None = None
    """The chat template named `tool_use`, for conversations that have tools."""


@dataclass(frozen=True)
class Normalization:
    """What SentencePiece does to text before it encodes it. The default does nothing."""

    name: str = "identity"
    charsmap: bytes = field(default=b"", repr=False)
    add_dummy_prefix: bool = False
    remove_extra_whitespaces: bool = False

    @property
    def lossless(self) -> bool:
        return not self.charsmap and not self.remove_extra_whitespaces


@dataclass(frozen=True)
class PieceModel:
    """A SentencePiece model. Position is id, and a space is written as SPACE_MARK.

    Unigram scores are log-probabilities. Of BPE pieces, the one with the higher score merges first.
    """

    model_type: Literal["unigram", "bpe"]
    pieces: tuple[str, ...] = field(repr=False)
    scores: tuple[float, ...] = field(repr=False)
    kinds: tuple[Kind, ...] = field(repr=False)
    normalization: Normalization = Normalization()
    settings: Settings = Settings()
    specs: bytes = field(default=b"", repr=False)
    """An imported ModelProto without its pieces."""

    @property
    def vocab_size(self) -> int:
        return len(self.pieces)

    @property
    def texts(self) -> list[str]:
        """The pieces, with plain spaces."""
        return [piece.replace(SPACE_MARK, " ") for piece in self.pieces]

    @property
    def byte_fallback(self) -> bool:
        return Kind.BYTE in self.kinds

    @property
    def lossless(self) -> bool:
        """Without a piece for it, a space falls back to the bytes of its mark, and is decoded as that."""
        return self.byte_fallback and self.normalization.lossless and SPACE_MARK in self.pieces

    @property
    def user_symbols(self) -> list[str]:
        """The strings that are always one token. See `symbol_score` for those of a unigram model."""
        unigram = self.model_type == "unigram"
        return [
            piece.replace(SPACE_MARK, " ")
            for piece, score, kind in zip(self.pieces, self.scores, self.kinds, strict=True)
            if kind == Kind.USER or (unigram and kind == Kind.NORMAL and score == symbol_score(piece))
        ]

    def with_pieces(self, pieces: Sequence[str], scores: Iterable[float], kind: Kind = Kind.NORMAL) -> Self:
        """Append pieces, in which a space may be written either way. Unigram scores are rounded to SCORE_STEP."""
        if self.model_type == "unigram":
            scores = (round(float(score) / SCORE_STEP) * SCORE_STEP for score in scores)
        grown = replace(
            self,
            pieces=(*self.pieces, *(piece.replace(" ", SPACE_MARK) for piece in pieces)),
            scores=(*self.scores, *map(float, scores)),
            kinds=self.kinds + (kind,) * len(pieces),
        )
        assert len(grown.scores) == len(grown.pieces)
        refuse_repeats(grown.pieces)
        return grown

    def with_controls(self, names: Sequence[str]) -> Self:
        return self.with_pieces(names, [0.0] * len(names), Kind.CONTROL)

    def with_symbols(self, symbols: Sequence[str]) -> Self:
        if self.model_type == "unigram":
            return self.with_pieces(symbols, map(symbol_score, symbols))
        return self.with_pieces(symbols, [0.0] * len(symbols), Kind.USER)


@dataclass(frozen=True)
class MergeModel:
    """A byte-level BPE model. Within each word, the earliest merge that applies goes first, the leftmost on ties."""

    tokens: tuple[bytes, ...] = field(repr=False)
    """Each id's bytes; for a control token, its name."""
    kinds: tuple[Kind, ...] = field(repr=False)
    """NORMAL (single bytes too), CONTROL or USER."""
    merges: tuple[tuple[int, int, int], ...] = field(repr=False)
    """(left id, right id, resulting id), in order of priority."""
    split: str | None
    """A key of `patterns.PATTERNS`. With None, a whole text is one word."""
    whole_words: bool = False
    """Whether a word that is itself a token skips merging, as in tiktoken."""
    settings: Settings = Settings()

    @property
    def model_type(self) -> Literal["byte-bpe"]:
        return "byte-bpe"

    @property
    def vocab_size(self) -> int:
        return len(self.tokens)

    @property
    def byte_ids(self) -> list[int]:
        """The id of each of the 256 bytes, or -1 for one that the model lacks and so drops from text."""
        ids = [-1] * 256
        for token_id, token in enumerate(self.tokens):
            if len(token) == 1 and self.kinds[token_id] != Kind.CONTROL and ids[token[0]] < 0:
                ids[token[0]] = token_id
        return ids

    @property
    def lossless(self) -> bool:
        ids = self.byte_ids
        return -1 not in ids[:0xC0] + ids[0xC2:0xF5]  # UTF-8 never uses the other bytes

    @property
    def user_symbols(self) -> list[str]:
        return [token.decode() for token, kind in zip(self.tokens, self.kinds, strict=True) if kind == Kind.USER]

    def with_merges(self, pairs: Iterable[Sequence[int]]) -> Self:
        """Append merges of (left id, right id). Each gets the next id and the lowest priority so far."""
        tokens, merges = list(self.tokens), list(self.merges)
        for left, right in pairs:
            merges.append((int(left), int(right), len(tokens)))
            tokens.append(tokens[left] + tokens[right])
        kinds = self.kinds + (Kind.NORMAL,) * (len(tokens) - self.vocab_size)
        return replace(self, tokens=tuple(tokens), kinds=kinds, merges=tuple(merges))

    def with_controls(self, names: Sequence[str]) -> Self:
        return self._with_named(names, Kind.CONTROL)

    def with_symbols(self, symbols: Sequence[str]) -> Self:
        """Append user symbols. One that is already a token keeps its id, if tokenizer.json spells the two alike."""
        known = {token: token_id for token_id, token in enumerate(self.tokens) if self.kinds[token_id] == Kind.NORMAL}
        kinds, new = list(self.kinds), []
        for symbol in symbols:
            if symbol.encode() in known and all("!" <= character <= "~" for character in symbol):
                kinds[known[symbol.encode()]] = Kind.USER
            else:
                new.append(symbol)
        return replace(self, kinds=tuple(kinds))._with_named(new, Kind.USER)

    def _with_named(self, names: Sequence[str], kind: Kind) -> Self:
        named = [token.decode() for token, old in zip(self.tokens, self.kinds, strict=True) if old != Kind.NORMAL]
        refuse_repeats([*named, *names])
        tokens = (*self.tokens, *(name.encode() for name in names))
        return replace(self, tokens=tokens, kinds=self.kinds + (kind,) * len(names))


@dataclass(frozen=True)
class ForeignModel:
    """An imported tokenizer.json that fits neither kind above, kept as it came. See `formats/hf_pipeline.py`."""

    description: Mapping[str, Any] = field(repr=False)
    settings: Settings = Settings()


Model = PieceModel | MergeModel


def symbol_score(symbol: str) -> float:
    """Return the score that keeps a user symbol whole in a unigram model, and prefers one long symbol to two short.

    SentencePiece's own user-defined pieces will not do. Their fixed score is small, so ordinary pieces can outbid
    them, and no multiple of SCORE_STEP, so ties in the text after one break differently from library to library.
    """
    return 128.0 * len(symbol) - 64


def fits_ids(highest: int, count: int) -> bool:
    """Tell whether so many tokens may have so high an id. Tables have a row for each unused id too."""
    return highest < min(MAX_VOCAB_SIZE, 2 * count + 65_536)


def refuse_repeats(names: Sequence[str]) -> None:
    if len(set(names)) == len(names):
        return
    seen = set()
    for name in names:
        if name in seen:
            raise InputError(f"The token {name!r} would have two ids. Leave it out, or give it another name.")
        seen.add(name)
