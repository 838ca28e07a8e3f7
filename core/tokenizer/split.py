"""Cutting UTF-8 text into the words of a pattern in `patterns.py`, in one pass and with no backtracking."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tokenmill.ragged import Array, Ragged
from tokenmill.tokenizer.characters import BREAK, LETTER, LOWER, NUMBER, SPACE, SYMBOL, UPPER, character_classes
from tokenmill.tokenizer.memory import BLOCK_WORDS, bare_kernel, helper, read_only

_O200K, _O200K_DIGITS, _GPT2, _GPT2_DIGITS, _CL100K, _LLAMA3 = range(6)
_STYLES = {
    "o200k": _O200K, "o200k-digits": _O200K_DIGITS, "gpt2": _GPT2, "gpt2-digits": _GPT2_DIGITS,
    "cl100k": _CL100K, "llama3": _LLAMA3,
}  # fmt: skip
_BLANK, _QUOTE, _SLASH, _CR, _LF = b" '/\r\n"
_D, _E, _L, _M, _R, _S, _T, _V = b"delmrstv"


def split_words(texts: Ragged, split: str) -> Ragged:
    """Return the words of all texts as rows, sharing their data. No word spans two texts."""
    return Ragged(
        texts.data, np.concatenate([np.zeros(1, np.int64), *(b[1:].copy() for b in word_blocks(texts, split))])
    )


def word_blocks(texts: Ragged, split: str) -> Iterator[Array]:
    """Yield the words' bounds, a block at a time: word i is `bounds[i]:bounds[i + 1]`. The array is used again."""
    data, offsets = read_only(texts.data), read_only(texts.offsets)
    classes = character_classes(newer_digits=split == "gpt2-digits")
    bounds = np.empty(min(len(data), BLOCK_WORDS) + 1, np.int64)
    bounds[0] = 0
    while bounds[0] < len(data):
        row = int(np.searchsorted(offsets, bounds[0], "right"))
        count = _find_words(data, offsets, row, _STYLES[split], classes, bounds)
        yield bounds[: count + 1]
        bounds[0] = bounds[count]


@bare_kernel
def _find_words(data: Array, offsets: Array, row: int, style: int, classes: Array, bounds: Array) -> int:
    """Fill `bounds` with word ends, from `bounds[0]`, whose text ends at `offsets[row]`. Return how many."""
    at, count = bounds[0], 0
    while at < len(data) and count + 1 < len(bounds):
        while offsets[row] <= at:
            row += 1
        end = offsets[row]
        if style <= _O200K_DIGITS:
            at = _o200k_word(data, at, end, classes, style)
        elif style <= _GPT2_DIGITS:
            at = _gpt2_word(data, at, end, classes, style)
        else:
            at = _cl100k_word(data, at, end, classes, style)
        count += 1
        bounds[count] = at
    return count


@helper
def _o200k_word(data: Array, at: int, end: int, classes: Array, style: int) -> int:
    first, second_at = _peek(data, at, end, classes)
    if first & NUMBER:
        return _digits(data, second_at, end, classes) if style == _O200K else second_at
    start = at if first & (LETTER | BREAK) else second_at
    stop, last_lower = start, -1
    bits, after = _peek(data, stop, end, classes)
    while bits & UPPER:
        if bits & LOWER:
            last_lower = after
        stop = after
        bits, after = _peek(data, stop, end, classes)
    if bits & LOWER:
        stop = _run(data, after, end, classes, np.int64(LOWER))
    elif last_lower >= 0:
        stop = last_lower
    elif first & LOWER:  # a mark, which then is a word and not the lead of one
        stop = second_at
    elif stop == start:
        return _symbols_or_spaces(data, at, end, classes, style)
    return _contraction(data, stop, end, style) if style == _O200K else stop


@helper
def _cl100k_word(data: Array, at: int, end: int, classes: Array, style: int) -> int:
    stop = _contraction(data, at, end, style)
    if stop > at:
        return stop
    first, second_at = _peek(data, at, end, classes)
    if first & NUMBER:
        return _digits(data, second_at, end, classes)
    if not first & BREAK:
        stop = _run(data, second_at, end, classes, np.int64(LETTER))
        if first & LETTER or stop > second_at:
            return stop
    return _symbols_or_spaces(data, at, end, classes, style)


@helper
def _gpt2_word(data: Array, at: int, end: int, classes: Array, style: int) -> int:
    stop = _contraction(data, at, end, style)
    if stop > at:
        return stop
    blank = 1 if data[at] == _BLANK else 0
    bits, after = _peek(data, at + blank, end, classes)
    if bits & NUMBER and style == _GPT2_DIGITS:
        return at + 1 if blank else after
    if bits & (LETTER | NUMBER | SYMBOL):
        return _run(data, after, end, classes, bits & (LETTER | NUMBER | SYMBOL))
    return _spaces(data, at, end, classes, style)


@helper
def _symbols_or_spaces(data: Array, at: int, end: int, classes: Array, style: int) -> int:
    start = at + 1 if data[at] == _BLANK else at
    stop = _run(data, start, end, classes, np.int64(SYMBOL))
    if stop == start:
        return _spaces(data, at, end, classes, style)
    while stop < end and (data[stop] == _LF or data[stop] == _CR or (data[stop] == _SLASH and style <= _O200K_DIGITS)):
        stop += 1
    return stop


@helper
def _spaces(data: Array, at: int, end: int, classes: Array, style: int) -> int:
    """Take white space through its last line break, or else all but the character that leads the next word."""
    stop, last, last_break = at, at, -1
    bits, after = _peek(data, at, end, classes)
    while bits & SPACE:
        if bits & BREAK:
            last_break = after
        last, stop = stop, after
        bits, after = _peek(data, stop, end, classes)
    if last_break >= 0 and style != _GPT2 and style != _GPT2_DIGITS and not (style == _CL100K and stop == end):
        return last_break
    return stop if stop == end or last == at or (style == _GPT2_DIGITS and bits & NUMBER) else last


@helper
def _digits(data: Array, second_at: int, end: int, classes: Array) -> int:
    """Take up to two more digits."""
    stop = second_at
    for _ in range(2):
        bits, after = _peek(data, stop, end, classes)
        if not bits & NUMBER:
            break
        stop = after
    return stop


@helper
def _contraction(data: Array, at: int, end: int, style: int) -> int:
    """Return the end of 's, 't, 'm, 'd, 're, 've or 'll, with its quote at `at`; `at` itself if there is none."""
    if at + 1 < end and data[np.uint64(at)] == _QUOTE:
        fold = 0 if style == _GPT2 or style == _GPT2_DIGITS else 0x20  # noqa: SIM109
        one = data[at + 1] | fold
        if one == _S or one == _T or one == _M or one == _D:  # noqa: SIM109
            return at + 2
        if at + 2 < end:
            two = data[at + 2] | fold
            long_s = fold > 0 and data[at + 1] == 0xC5 and data[at + 2] == 0xBF  # U+017F folds to s
            if long_s or (two == _E and (one == _R or one == _V)) or (one == _L and two == _L):  # noqa: SIM109
                return at + 3
    return at


@helper
def _run(data: Array, at: int, end: int, classes: Array, wanted: Any) -> int:
    """Skip the characters that have one of the `wanted` bits."""
    while True:
        bits, after = _peek(data, at, end, classes)
        if not bits & wanted:
            return at
        at = after


@helper
def _peek(data: Array, at: int, end: int, classes: Array) -> tuple[int, int]:
    """Return the bits of the character at `at`, 0 at the end, and where the next one starts."""
    if at >= end:
        return 0, at
    lead = np.int64(data[np.uint64(at)])
    if lead < 0x80:
        return np.int64(classes[lead]), at + 1
    size = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    if at + size > end:
        return SYMBOL, end
    point = lead & (0x7F >> size)
    for step in range(1, size):
        point = point << 6 | np.int64(data[np.uint64(at + step)]) & 0x3F
    return np.int64(classes[min(point, 0x10FFFF)]), at + size
