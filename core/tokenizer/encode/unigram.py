"""Unigram encoding of words: the best-scoring path, with SentencePiece's rules for ties and unknown characters."""

from dataclasses import dataclass

import numpy as np

from tokenmill.arrays.intrinsics import select
from tokenmill.arrays.kernels import bare_kernel, signed, unsigned
from tokenmill.arrays.ragged import Array
from tokenmill.tokenizer.encode.trie import NO_TOKEN, ROOT, child

_UNREACHED = -(1 << 62)


@dataclass(frozen=True)
class UnigramEncoder:
    trie: Array
    scores: Array
    """int32, by id, in units of SCORE_STEP: whole numbers add up exactly."""
    unknown_score: int
    byte_ids: Array
    """int64 [256]: the id for each byte of an unknown character, or -1 for none."""

    def encode_words(self, data: Array, bounds: Array, words: Array, longest: int, out: Array, ends: Array) -> None:
        best, last = np.empty((2, longest + 1), np.int64)
        _viterbi(data, bounds, words, self.trie, self.scores, self.unknown_score, self.byte_ids, best, last, out, ends)


@bare_kernel
def _viterbi(
    data: Array, bounds: Array, words: Array, trie: Array, scores: Array, unknown_score: int, byte_ids: Array,
    best: Array, last: Array, out: Array, ends: Array,
) -> None:  # fmt: skip
    """`best[i]` is the score of the best path over i bytes, and `last[i]` its last piece: start << 24 | id."""
    size = 0
    for number in range(len(words)):
        first = bounds[words[number]]
        length = bounds[words[number] + 1] - first
        for at in range(length + 1):
            best[at] = _UNREACHED
        best[0] = start = 0
        while start < length:
            after = start + 1
            while after < length and data[unsigned(first + after)] & 0xC0 == 0x80:
                after += 1
            node, known, so_far = signed(ROOT), False, best[unsigned(start)]
            for end in range(start + 1, length + 1):
                node, piece = child(trie, node, signed(data[unsigned(first + end - 1)]))
                if node == ROOT:
                    break
                if piece != NO_TOKEN:
                    known |= end == after
                    score, at_end = so_far + scores[unsigned(piece)], unsigned(end)
                    # Only a better path replaces the holder, so on ties the longest last piece stays.
                    last[at_end] = select(score > best[at_end], start << 24 | piece, last[at_end])
                    best[at_end] = max(score, best[at_end])
            if not known and so_far + unknown_score > best[after]:
                best[after], last[after] = so_far + unknown_score, start << 24 | NO_TOKEN
            start = after
        count, end = 0, length
        while end > 0:  # the path comes out backwards; `best` is free to hold it
            start, piece = last[end] >> 24, last[end] & NO_TOKEN
            if piece == NO_TOKEN:
                start, piece = end - 1, byte_ids[data[first + end - 1]]
                if start > last[end] >> 24:
                    last[start] = last[end]
            if piece >= 0:
                best[count] = piece
                count += 1
            end = start
        for at in range(count):
            out[size + at] = best[count - 1 - at]
        size += count
        ends[number] = size
