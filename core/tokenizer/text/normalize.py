"""SentencePiece's normaliser as a kernel."""

import numpy as np

from tokenmill.arrays.kernels import bare_kernel, helper, read_only
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.tokenizer.model import Normalization

_BLANK = 0x20


def normalize_texts(texts: Ragged, normalization: Normalization) -> Ragged:
    """Return the texts as SentencePiece's model sees them, with plain spaces."""
    if normalization.lossless and not normalization.add_dummy_prefix:
        return texts
    charsmap = np.frombuffer(normalization.charsmap or bytes(4), np.uint8)
    rules_start = 4 + int(charsmap[:4].view("<u4")[0])
    trie, replacements = charsmap[4:rules_start].view("<u4").astype(np.int64), charsmap[rules_start:]
    data, offsets = read_only(texts.data), read_only(texts.offsets)
    flags = (normalization.add_dummy_prefix, normalization.remove_extra_whitespaces)
    out, out_offsets = np.empty(len(data) + len(texts) + 64, np.uint8), np.zeros(len(offsets), np.int64)
    while not _normalize(data, offsets, trie, replacements, *flags, out, out_offsets):
        out = np.empty(2 * len(out), np.uint8)
    return Ragged(out[: out_offsets[-1]], out_offsets)


@bare_kernel
def _normalize(
    data: Array, offsets: Array, trie: Array, replacements: Array, prefix: bool, squeeze: bool, out: Array, ends: Array
) -> bool:
    """Write each text to `out` and its end to `ends[row + 1]`. Return False if `out` is too small."""
    size = 0
    for row in range(len(offsets) - 1):
        at, end, first = offsets[row], offsets[row + 1], size
        if size == len(out):
            return False
        if prefix and at < end:
            out[size] = _BLANK
            size += 1
        while at < end:
            matched, start = _longest_rule(trie, data, at, end)
            source, stop = replacements, start
            if matched:
                while stop < len(replacements) and replacements[stop]:
                    stop += 1
            else:  # no rule starts inside a character, so bytes can be copied singly
                source, start, stop, matched = data, at, at + 1, 1
            at += matched
            if size + stop - start > len(out):
                return False
            if squeeze and (size == first or out[size - 1] == _BLANK):
                while start < stop and source[start] == _BLANK:
                    start += 1
            for index in range(start, stop):
                out[size] = source[index]
                size += 1
        while squeeze and size > first and out[size - 1] == _BLANK:
            size -= 1
        ends[row + 1] = size
    return True


@helper
def _longest_rule(trie: Array, data: Array, at: int, end: int) -> tuple[int, int]:
    """Walk a darts-clone trie. Return the length of the longest key at `at`, or 0, and where its replacement is."""
    length, value = 0, 0
    node = _children(trie[0]) if len(trie) else 0
    for index in range(at, end):
        node ^= data[index]
        if node >= len(trie) or trie[node] & 0x800000FF != data[index]:
            break
        unit = trie[node]
        node ^= _children(unit)
        if unit & 0x100 and node < len(trie):
            length, value = index + 1 - at, trie[node] & 0x7FFFFFFF
    return length, value


@helper
def _children(unit: int) -> int:
    return (unit >> 10) << ((unit & 0x200) >> 6)
