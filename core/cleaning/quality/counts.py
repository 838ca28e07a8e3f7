"""Counting, once for each document, all that the quality rules ask about. No count depends on a threshold."""

import re
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tokenmill.arrays.kernels import bare_kernel, helper, read_only, signed, unsigned
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.cleaning.quality import stop_words
from tokenmill.cleaning.quality.characters import (
    BASE64,
    DIGIT,
    ENDS_SENTENCE,
    LETTER,
    SPACE,
    WIDTH_SHIFT,
    character_bits,
)
from tokenmill.cleaning.quality.repeats import Scratch, count_ngrams, count_repeats, mix
from tokenmill.cleaning.quality.words import mark_words

PIECE_BYTES = 1 << 20
"""A longer document is counted in pieces, which bounds the memory. Repeats are then found within each piece."""

SHORT_LINE_WIDTH = 30
BLOB_CHARS = 60

_NAMES = (
    "chars",  # a CR LF is one
    "visible_chars",
    "letters",
    "letter_width",
    "non_ascii_width",  # of letters
    "hashes",
    "ellipses",
    "line_breaks",
    "encoded_chars",
    "generated",
    "lines",
    "longest_line",
    # The others are counted for prose only.
    "filled_lines",  # with any character
    "visible_lines",  # with more than spaces
    "bullet_lines",
    "ellipsis_lines",
    "ended_lines",
    "short_lines",
    "repeated_lines",
    "repeated_line_chars",
    "repeated_visible_line_chars",
    "paragraphs",
    "repeated_paragraphs",
    "repeated_paragraph_chars",
    "tokens",  # words and punctuation
    "words",  # with a letter or a digit
    "word_chars",
    "alphabetic_words",
    "stop_words",  # distinct ones
    "stop_word_uses",
    "other_stop_word_uses",  # of the language that has most, among those with two distinct ones
)
COUNTS = np.dtype([*((name, "<u4") for name in _NAMES), ("ngram_chars", "<u4", (9,))])

_LF, _CR, _HASH, _DOT, _HYPHEN, _ZERO, _BACKSLASH, _X, _U, _A, _F = b"\n\r#.-0\\xuaf"
_ELLIPSIS, _BULLET = map(ord, "…•")
_PADDING = 8
_FNV_BASIS, _FNV_PRIME = 0xCBF29CE484222325 - (1 << 64), 0x100000001B3
_STOP_SLOTS = 1 << 13
_HEAD_BYTES = 1000
_GENERATED = re.compile(  # a notice begins its comment, where a mere mention or a generator's string does not
    rb"""@generated | ^[^a-z"\n]{0,12} (?:note:\ |warning:\ )? (?:
        (?:this\ (?:file|code|module)\ (?:is|was|has\ been)\ )? auto(?:matically)?[-\ ]?generated
        | (?:this\ (?:file|code|module)\ (?:is|was|has\ been)|code)\ generated
        | generated .* do\ not\ (?:edit|modify) | do\ not\ (?:edit|modify) .* generated
    )""",
    re.MULTILINE | re.VERBOSE,
)


class _Text(NamedTuple):
    """One piece, decoded, with spaces after its end; and its lines or words, as hashes and lengths."""

    codes: Array
    bits: Array
    starts: Array
    hashes: Array
    lengths: Array


class _StopWords(NamedTuple):
    """An open hash table, the slots of each language's words (English first), and room to count in."""

    hashes: Array
    slots: Array
    uses: Array


def count_texts(texts: Ragged, *, prose: bool = True, assume_english: bool = False) -> Array:
    """Return a record of `COUNTS` for each text."""
    offsets, rows = _pieces(texts)
    size = int(np.diff(offsets).max(initial=0)) + _PADDING
    text = _Text(*(np.empty(size, dtype) for dtype in (np.int32, np.uint16, np.bool_, np.int64, np.int32)))
    stops = _StopWords(*_stop_word_table(), np.zeros(_STOP_SLOTS, np.int32))
    counts, data, table = np.zeros(len(texts), COUNTS), read_only(texts.data), character_bits(assume_english)
    _count(data, offsets, rows, table, prose, text, Scratch.of(size), stops, counts)
    for row, (start, end) in enumerate(pairwise(texts.offsets.tolist())):
        head = data.data[start : min(end, start + _HEAD_BYTES)].tobytes().lower()
        if b"generated" in head and _GENERATED.search(head):
            counts["generated"][row] = 1
    return counts


def _pieces(texts: Ragged) -> tuple[Array, Array]:
    """Return the pieces' offsets and each one's row. A piece ends after a line, or else between characters."""
    cuts = []
    for row in np.flatnonzero(texts.lengths > PIECE_BYTES):
        at, end = texts.offsets[row : row + 2]
        while end - at > PIECE_BYTES:
            line = texts.data[at : at + PIECE_BYTES].tobytes().rfind(b"\n") + 1
            at += line or PIECE_BYTES
            while texts.data[at] & 0xC0 == 0x80:
                at -= 1
            cuts.append(at)
    offsets = np.sort(np.append(texts.offsets, np.array(cuts, np.int64)))
    return offsets, np.searchsorted(texts.offsets[:-1], offsets[:-1], "right") - 1


@cache
def _stop_word_table() -> tuple[Array, Array]:
    lists = [words.split() for words in (stop_words.ENGLISH, *stop_words.OTHERS.values())]
    hashes, slots = np.zeros(_STOP_SLOTS, np.int64), np.zeros((len(lists), len(lists[0])), np.int64)
    for language, words in enumerate(lists):
        for number, word in enumerate(words):
            slots[language, number] = _add_stop_word(np.array(list(map(ord, word)), np.int32), hashes)
    return hashes, slots


@bare_kernel
def _add_stop_word(codes: Array, hashes: Array) -> int:
    key = _hash(codes, signed(0), len(codes))
    slot = _slot(hashes, key)
    hashes[slot] = key
    return slot


@helper
def _slot(hashes: Array, key: int) -> int:
    slot = key & _STOP_SLOTS - 1
    while hashes[unsigned(slot)] and hashes[unsigned(slot)] != key:
        slot = slot + 1 & _STOP_SLOTS - 1
    return slot


@helper
def _hash(codes: Array, start: int, end: int) -> int:
    state = _FNV_BASIS
    for at in range(start, end):
        state = (state ^ codes[unsigned(at)]) * _FNV_PRIME
    return mix(state, end - start)


@bare_kernel
def _count(
    data: Array,
    offsets: Array,
    rows: Array,
    table: Array,
    prose: bool,
    text: _Text,
    scratch: Scratch,
    stops: _StopWords,
    counts: Array,
) -> None:
    for piece in range(len(rows)):
        found = counts[rows[piece]]
        size = _decode(data, offsets[piece], offsets[piece + 1], table, text)
        _count_characters(text, size, found)
        if prose:
            _count_lines(text, size, scratch, found)
            mark_words(text.codes, text.bits, size, text.starts)
            tokens = _count_words(text, size, stops, found)
            count_ngrams(text.hashes, text.lengths, tokens, scratch, found["ngram_chars"])


@helper
def _decode(data: Array, at: int, end: int, table: Array, text: _Text) -> int:
    """Decode valid UTF-8, with every kind of line end as LF. Return the number of characters."""
    size = 0
    while at < end:
        code = signed(data[unsigned(at)])
        at += 1
        if code >= 0x80:
            more = 1 + (code >= 0xE0) + (code >= 0xF0)
            code &= 0x3F >> more
            for _ in range(min(more, end - at)):  # an excerpt may end within a character
                code, at = code << 6 | data[unsigned(at)] & 0x3F, at + 1
        elif code == _CR:
            code, at = _LF, at + (at < end and data[at] == _LF)
        text.codes[unsigned(size)], text.bits[unsigned(size)] = code, table[unsigned(code)]
        size += 1
    for at in range(size, size + _PADDING):
        text.codes[at], text.bits[at] = _LF, SPACE
    for at in range(size + _PADDING):
        text.starts[at] = False
    return size


@helper
def _count_characters(text: _Text, size: int, found: Any) -> None:
    codes, bits = text.codes, text.bits
    spaces = letters = width = non_ascii_width = hashes = ellipses = 0
    for at in range(size):  # no branches, so that it is vectorized
        letter = signed(bits[at] & LETTER)
        own_width = letter * (bits[at] >> WIDTH_SHIFT)
        spaces, letters = spaces + (bits[at] & SPACE != 0), letters + letter
        width, non_ascii_width = width + own_width, non_ascii_width + own_width * (codes[at] >= 0x80)
        hashes, ellipses = hashes + (codes[at] == _HASH), ellipses + (codes[at] == _ELLIPSIS)
    breaks = line_start = longest = run = after_dots = encoded = 0
    for at in range(size + 1):
        code, in_run = codes[at], bits[at] & BASE64 != 0
        if run >= BLOB_CHARS and not in_run:
            encoded += run * _is_blob(bits, at - run, at)
        run = (run + 1) * in_run
        if code == _LF:
            breaks, longest, line_start = breaks + (at < size), max(longest, at - line_start), at + 1
        elif code == _DOT:
            if at >= after_dots and codes[at + 1] == _DOT and codes[at + 2] == _DOT:
                ellipses, after_dots = ellipses + 1, at + 3
        elif code in (_ZERO, _BACKSLASH):
            encoded += _escape(text, at)
    found["chars"] += size
    found["visible_chars"] += size - spaces
    found["letters"] += letters
    found["letter_width"] += width
    found["non_ascii_width"] += non_ascii_width
    found["hashes"] += hashes
    found["ellipses"] += ellipses
    found["line_breaks"] += breaks
    found["encoded_chars"] += encoded
    found["lines"] += breaks + (size > 0 and codes[size - 1] != _LF)
    found["longest_line"] = max(found["longest_line"], longest)


@helper
def _is_blob(bits: Array, start: int, end: int) -> bool:
    """A long run of the characters of base64 is data if it has letters and digits; else it is a name or a rule."""
    some = 0
    for at in range(start, end):
        some |= bits[at]
    return some & LETTER != 0 and some & DIGIT != 0


@helper
def _escape(text: _Text, at: int) -> int:
    """The length of a byte or a code point in hexadecimal (0x1f, and the escapes x and u), or 0."""
    codes, escaped = text.codes, text.codes[at] == _BACKSLASH
    length = 4 if codes[at + 1] == _X else 6 if escaped and codes[at + 1] == _U else 0
    for index in range(at + 2, at + length):
        if not (text.bits[index] & DIGIT or _A <= codes[index] | 0x20 <= _F):
            return 0
    return length if escaped or not text.bits[at + length] & (LETTER | DIGIT) else 0


@helper
def _count_lines(text: _Text, size: int, scratch: Scratch, found: Any) -> None:
    codes, bits = text.codes, text.bits
    lines = paragraphs = start = signed(0)
    while start < size:
        end = start
        while codes[unsigned(end)] != _LF:
            end += 1
        if end > start:
            key, visible = _hash(codes, start, end), _count_line(codes, bits, start, end, found)
            text.hashes[lines], text.lengths[lines] = key, (end - start) * (1 if visible else -1)
            if not lines or codes[start - 2] == _LF:
                scratch.keys[paragraphs], scratch.places[paragraphs] = 0, -1
                paragraphs += 1
            scratch.keys[paragraphs - 1] = mix(scratch.keys[paragraphs - 1], key)
            scratch.places[paragraphs - 1] += end - start + 1
            lines += 1
        start = end + 1
    repeats, chars = count_repeats(scratch.keys, scratch.places, paragraphs, scratch)
    found["paragraphs"] += paragraphs
    found["repeated_paragraphs"] += repeats
    found["repeated_paragraph_chars"] += chars
    found["filled_lines"] += lines
    found["repeated_lines"] += count_repeats(text.hashes, text.lengths, lines, scratch)[0]
    for line in range(lines):
        if scratch.firsts[line] != line:
            found["repeated_line_chars"] += abs(text.lengths[line])
            found["repeated_visible_line_chars"] += max(text.lengths[line], 0)


@helper
def _count_line(codes: Array, bits: Array, start: int, end: int, found: Any) -> bool:
    """Count a line, unless it has only spaces. Tell whether it has more."""
    first, last, width = start, end - 1, 0
    while first < end and bits[unsigned(first)] & SPACE:
        first += 1
    if first == end:
        return False
    while bits[last] & SPACE:
        last -= 1
    for at in range(start, min(end, start + 2 * SHORT_LINE_WIDTH)):
        width += bits[unsigned(at)] >> WIDTH_SHIFT
    dots = last - first >= 2 and codes[last] == _DOT and codes[last - 1] == _DOT and codes[last - 2] == _DOT
    found["visible_lines"] += 1
    found["bullet_lines"] += codes[first] in (_BULLET, _HYPHEN)
    found["ellipsis_lines"] += dots or codes[last] == _ELLIPSIS
    found["ended_lines"] += bits[end - 1] & ENDS_SENTENCE != 0
    found["short_lines"] += width <= SHORT_LINE_WIDTH
    return True


@helper
def _count_words(text: _Text, size: int, stops: _StopWords, found: Any) -> int:
    """Leave the tokens' hashes and the running sum of their lengths in `text`, and return their number."""
    codes, bits, starts, hashes, ends = text
    tokens = words = word_chars = alphabetic = at = ends[0] = signed(0)
    while at < size:
        if bits[unsigned(at)] & SPACE:
            at += 1
            continue
        start, some, key = at, 0, _FNV_BASIS
        while (at == start) | (not starts[unsigned(at)]) & (bits[unsigned(at)] & SPACE == 0):
            some, key, at = some | bits[unsigned(at)], (key ^ codes[unsigned(at)]) * _FNV_PRIME, at + 1
        key = mix(key, at - start)
        hashes[unsigned(tokens)], ends[unsigned(tokens + 1)] = key, ends[unsigned(tokens)] + at - start
        is_word = some & (LETTER | DIGIT) != 0
        tokens, words, word_chars = tokens + 1, words + is_word, word_chars + (at - start) * is_word
        alphabetic += some & LETTER
        stops.uses[unsigned(_slot(stops.hashes, key))] += 1
    found["tokens"] += tokens
    found["words"] += words
    found["word_chars"] += word_chars
    found["alphabetic_words"] += alphabetic
    _count_stop_words(stops, found)
    return tokens


@helper
def _count_stop_words(stops: _StopWords, found: Any) -> None:
    most = 0
    for language in range(len(stops.slots)):
        distinct = uses = 0
        for slot in stops.slots[language]:
            distinct, uses = distinct + (stops.uses[slot] > 0), uses + stops.uses[slot]
        if language == 0:
            found["stop_words"] = max(found["stop_words"], distinct)
            found["stop_word_uses"] += uses
        elif distinct >= 2:
            most = max(most, uses)
    found["other_stop_word_uses"] += most
    for slot in stops.slots.flat:
        stops.uses[slot] = 0
