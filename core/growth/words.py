"""How a parent cuts text into words. New tokens are learned inside those words, so its encoder can reach them."""

import sys
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tokenmill.arrays.ragged import Ragged, offsets_of
from tokenmill.growth.foreign import library_words, pipeline_of
from tokenmill.io.hashing import fingerprint
from tokenmill.tokenizer.model import SPACE_MARK, ForeignModel, Kind, MergeModel, Model, Normalization, PieceModel
from tokenmill.tokenizer.text import split
from tokenmill.tokenizer.text.normalize import normalize_texts
from tokenmill.tokenizer.text.patterns import LINES, PHRASES, WITH_MARKS
from tokenmill.tokenizer.text.spanning import WHOLE_LINES
from tokenmill.training.counts import WordCounts, add_counts
from tokenmill.training.rules import BYTES_PER_BATCH
from tokenmill.training.words import split_words, without_symbols

_LIBRARY, _NON_WHITESPACE, _PIECES, _PIECES_DIGITS = "library", "non-whitespace", "pieces", "pieces-digits"
_NEVER_IN_A_PIECE = ("\0", SPACE_MARK)
_WORDS_UNDER = {spanning: words for table in (LINES, PHRASES) for words, spanning in table.items()}


@dataclass(frozen=True)
class ParentWords:
    """All that decides a text's word counts. Growth changes none of it, so generations share their counts."""

    style: str
    """A byte-BPE split pattern's name, or one of the styles above. It always keeps marks: see `marks.py`."""
    left_out: tuple[str, ...]
    normalization: Normalization
    pipeline: str | None = None
    """The steps of a foreign tokenizer, which its library runs first."""
    by_line: bool = False
    """Whether words are cut at each line's start too, as for a parent whose tokens span words.

    Such a parent still grows within words. A table of lines would give away text, and few lines repeat.
    """

    @classmethod
    def of(
        cls, model: Model, split_digits: bool | None = None, foreign: ForeignModel | None = None, by_line: bool = False
    ) -> "ParentWords":
        """Where `split_digits` is not on record, the pieces show it. `foreign` is the file that `model` lies in."""
        pipeline = pipeline_of(foreign) if foreign else None
        whole = [token["content"] for token in foreign.description["added_tokens"]] if foreign else model.user_symbols
        if isinstance(model, MergeModel):
            style = _LIBRARY if foreign else model.split or _NON_WHITESPACE
            if style in _WORDS_UNDER:
                return cls(_WORDS_UNDER[style], (*whole,), Normalization(), by_line=True)
            return cls(WITH_MARKS.get(style, style), (*whole,), Normalization(), pipeline)
        style = _PIECES_DIGITS if (_digits_stand_alone(model) if split_digits is None else split_digits) else _PIECES
        return cls(style, (*whole, *_NEVER_IN_A_PIECE), model.normalization, pipeline, by_line)

    def identity(self) -> Any:
        normalization = {**vars(self.normalization), "charsmap": self.normalization.charsmap.hex()}
        return [self.style, fingerprint([self.left_out, normalization, self.pipeline]), *[WHOLE_LINES] * self.by_line]

    def count(self, texts: Ragged) -> WordCounts:
        batches = (self._prepare(texts.slice(*span)) for span in texts.spans(BYTES_PER_BATCH))
        return add_counts([WordCounts.of(self.cut(batch)) for batch in batches])

    def _prepare(self, texts: Ragged) -> Ragged:
        if self.pipeline is None:
            return normalize_texts(texts, self.normalization)
        return library_words(self.pipeline, without_symbols(texts, self.left_out), byte_level=self.style == _LIBRARY)

    def cut(self, texts: Ragged) -> Ragged:
        """Return the words of normalised texts. A word that is cut again stays whole."""
        words = self._words(without_symbols(texts, self.left_out))
        return split.split_words(words, WHOLE_LINES) if self.by_line else words

    def _words(self, texts: Ragged) -> Ragged:
        if self.style == _LIBRARY:
            return texts
        if self.style == _NON_WHITESPACE:
            return _non_whitespace_runs(texts)
        if self.style in (_PIECES, _PIECES_DIGITS):
            return split_words(texts, split_digits=self.style == _PIECES_DIGITS)
        return split.split_words(texts, self.style)


def _digits_stand_alone(model: PieceModel) -> bool:
    learned = (piece for piece, kind in zip(model.pieces, model.kinds, strict=True) if kind == Kind.NORMAL)
    symbols = set(model.user_symbols)
    return not any(len(piece) > 1 and piece not in symbols and set(piece) & set("0123456789") for piece in learned)


@cache
def _wide_spaces() -> list[str]:
    return list(filter(str.isspace, map(chr, range(0x80, sys.maxunicode + 1))))


def _non_whitespace_runs(texts: Ragged) -> Ragged:
    """Do what `str.split` does, which is how NeuroTokenizer's own trainer cuts text."""
    texts = without_symbols(texts, _wide_spaces())
    kept = ~np.array([byte < 0x80 and chr(byte).isspace() for byte in range(256)])[texts.data]
    cuts = np.union1d(texts.offsets, np.flatnonzero(~kept))
    return Ragged(texts.data[kept], np.unique(offsets_of(kept)[cuts]))
