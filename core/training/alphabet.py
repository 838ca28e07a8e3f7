"""The characters that get a piece of their own, and words spelled in them."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tokenmill.arrays.ragged import Array, Ragged, offsets_of

_SPACE = ord(" ")
_NEVER = [0, ord("▁")]  # sentencepiece cannot hold NUL in a piece, and writes U+2581 for a space


def character_counts(words: Ragged, weights: Array) -> Array:
    """Return how often each code point occurs in weighted rows of them."""
    counts = np.zeros(max(int(words.data.max(initial=0)), *_NEVER) + 1, np.int64)
    for start, stop in words.spans(1 << 20):
        block = words.slice(start, stop)
        np.add.at(counts, block.data, np.repeat(weights[start:stop], block.lengths))
    return counts


def covering_characters(words: Ragged, weights: Array, coverage: float) -> list[str]:
    """Return the space, then the fewest characters that make up `coverage` of the text, most frequent first.

    `words` are rows of code points.
    """
    counts = character_counts(words, weights)
    counts[_NEVER] = 0
    seen = np.flatnonzero(counts)
    seen = seen[np.argsort(-counts[seen], kind="stable")]
    covered_before = np.cumsum(counts[seen]) - counts[seen]
    return [" ", *(chr(point) for point in seen[covered_before < coverage * counts.sum()].tolist() if point != _SPACE)]


@dataclass(frozen=True)
class Alphabet:
    """Symbol i is `characters[i]`."""

    characters: Sequence[str]

    def spell(self, words: Ragged, weights: Array) -> tuple[Ragged, Array]:
        """Turn rows of code points into rows of symbols, with their weights. A word is cut at any other character."""
        symbols = self._symbols(words.data)
        gaps = np.flatnonzero(symbols < 0)
        cuts = np.sort(np.concatenate([words.offsets, gaps]), kind="stable")
        offsets = cuts - np.searchsorted(gaps, cuts)
        rows = np.flatnonzero(np.diff(offsets))
        owners = np.searchsorted(words.offsets, cuts[rows], "right") - 1
        return Ragged(np.delete(symbols, gaps), np.append(offsets[rows], offsets[-1])), weights[owners]

    def spell_whole(self, texts: Sequence[str]) -> Ragged:
        """Return as rows of symbols those texts that can be spelled."""
        known = set(self.characters)
        texts = list(filter(known.issuperset, texts))
        points = np.frombuffer("".join(texts).encode("utf-32-le"), "<u4")
        return Ragged(self._symbols(points), offsets_of(list(map(len, texts))))

    def _symbols(self, points: Array) -> Array:
        numbers = np.full(sys.maxunicode + 1, -1, np.int32)
        numbers[list(map(ord, self.characters))] = np.arange(len(self.characters))
        return numbers[points]
