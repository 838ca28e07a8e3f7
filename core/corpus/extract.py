"""A kernel that takes a few top-level fields out of JSON lines, without the interpreter lock.

It vouches only for lines that are strict JSON in valid UTF-8. Every other line is left to the Python parser, which
alone decides what is repaired and what is refused, so the two cannot disagree about a bad line.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.gather import gather
from tokenmill.arrays.intrinsics import load_eight, sixteen_within, store_eight, trailing_zeros
from tokenmill.arrays.kernels import bare_kernel, helper, unsigned
from tokenmill.arrays.ragged import Array, Ragged

ABSENT, STRING, INTEGER, OTHER = range(4)

_MAX_DEPTH = 60  # the open brackets are the bits of one integer
_STRIDE = 32  # bytes of a string that are copied at once
_MARGIN = 2 * _STRIDE  # the last copy may start just past its stride
_NEWLINE, _QUOTE, _BACKSLASH, _COMMA, _COLON, _MINUS, _PLUS, _DOT, _ZERO = b'\n"\\,:-+.0'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY, _LETTER_U, _LETTER_E = b"{}[]ue"
_WORDS = np.frombuffer(b"true\0\0false\0null\0\0", np.uint8).reshape(3, 6)
_PLAIN = np.array([32 <= byte < 128 and byte not in b'"\\' for byte in range(256)])
_ESCAPED = np.zeros(256, np.uint8)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX = np.array([int(chr(byte), 16) if byte in b"0123456789abcdefABCDEF" else -1 for byte in range(256)])


class Extracted(NamedTuple):
    """For each line: where it starts, whether it is vouched for, and each field's kind and span in `values`."""

    line_offsets: Array
    vouched: Array
    kinds: Array
    spans: Array
    values: Array

    def column(self, rows: Array, fields: Array | int) -> Ragged:
        """Return one field of each of these lines: a string's text, an integer's digits, and else nothing."""
        return gather(self.values, *self.spans[rows, fields].T)


def extract(data: bytes, lines: int, names: Sequence[str]) -> Extracted:
    """Scan `data`, which holds `lines` lines and ends in a line break. Names match in any ASCII letter case."""
    assert data.endswith(b"\n")
    wanted = Ragged.of_bytes([name.encode().lower() for name in names])
    result = Extracted(
        np.zeros(lines + 1, np.int64),
        np.zeros(lines, np.bool_),
        np.zeros((lines, len(names)), np.uint8),
        np.zeros((lines, len(names), 2), np.int64),
        np.empty(len(data), np.uint8),
    )
    _scan_lines(np.frombuffer(data, np.uint8), wanted.data, wanted.offsets, *result)
    return result


@helper
def _skip_space(data: Array, at: int) -> int:
    while data[at] == 32 or data[at] == 9 or data[at] == 13:
        at += 1
    return at


@helper
def _skip_digits(data: Array, at: int) -> int:
    while _ZERO <= data[at] <= _ZERO + 9:
        at += 1
    return at


@helper
def _plain_bytes(data: Array, at: int) -> int:
    """Set a bit for each of sixteen bytes that stands for itself in a string."""
    special = sixteen_within(data, at, _QUOTE, _QUOTE) | sixteen_within(data, at, _BACKSLASH, _BACKSLASH)
    return sixteen_within(data, at, 32, 127) & ~special


@helper
def _copy_stride(data: Array, at: int, out: Array, end: int) -> None:
    """What follows the bytes that were wanted is overwritten, or never looked at."""
    for step in range(0, _STRIDE, 8):
        store_eight(out, end + step, load_eight(data, at + step))


@helper
def _copy_ascii(data: Array, at: int, out: Array, end: int) -> tuple[int, int]:
    """Copy plain bytes and short escapes, up to any other byte or to near the end of `data`. Return both positions.

    One comparison finds all the escapes in a stride, so that none waits for the one before it.
    """
    while at + _MARGIN < len(data):
        start = at
        others = ~(_plain_bytes(data, at) | _plain_bytes(data, at + 16) << 16) & 0xFFFFFFFF
        while others:
            _copy_stride(data, at, out, end)
            size = start + trailing_zeros(others) - at
            at, end = at + size, end + size
            escaped = _ESCAPED[data[unsigned(at + 1)]]
            if data[unsigned(at)] != _BACKSLASH or not escaped:
                return at, end
            out[unsigned(end)] = escaped
            at, end = at + 2, end + 1
            others &= -1 << at - start
        _copy_stride(data, at, out, end)
        size = max(start + _STRIDE - at, 0)
        at, end = at + size, end + size
    return at, end


@helper
def _code_unit(data: Array, at: int) -> int:
    """Return the value of the \\uXXXX at `at`, or -1."""
    if data[at] != _BACKSLASH or data[at + 1] != _LETTER_U:
        return -1
    value = 0
    for index in range(at + 2, at + 6):
        if _HEX[data[index]] < 0:
            return -1
        value = value * 16 + _HEX[data[index]]
    return value


@helper
def _copy_string(data: Array, at: int, out: Array, end: int) -> tuple[int, int]:
    """Append the string whose quote is at `at` to `out[:end]`. Return both new positions, the first -1 on a fault."""
    at += 1
    while True:
        byte = data[unsigned(at)]
        if _PLAIN[byte] and at + _MARGIN < len(data):
            at, end = _copy_ascii(data, at, out, end)
        elif _PLAIN[byte]:
            out[unsigned(end)] = byte
            at, end = at + 1, end + 1
        elif byte == _QUOTE:
            return at + 1, end
        elif byte == _BACKSLASH and _ESCAPED[data[at + 1]]:
            out[end] = _ESCAPED[data[at + 1]]
            at, end = at + 2, end + 1
        elif byte == _BACKSLASH:
            code = _code_unit(data, at)
            at += 6
            if 0xD800 <= code < 0xDC00 and 0xDC00 <= _code_unit(data, at) < 0xE000:
                code = 0x10000 + ((code - 0xD800) << 10) + _code_unit(data, at) - 0xDC00
                at += 6
            if code < 0 or 0xD800 <= code < 0xE000:
                return -1, end
            tail = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
            out[end] = (0, 0xC0, 0xE0, 0xF0)[tail] | code >> 6 * tail
            for index in range(1, tail + 1):
                out[end + index] = 0x80 | (code >> 6 * (tail - index)) & 0x3F
            end += tail + 1
        else:  # UTF-8, whose second byte rules out overlong forms, surrogates and code points past U+10FFFF
            low = 0xA0 if byte == 0xE0 else 0x90 if byte == 0xF0 else 0x80
            high = 0x9F if byte == 0xED else 0x8F if byte == 0xF4 else 0xBF
            if not (0xC2 <= byte <= 0xF4 and low <= data[at + 1] <= high):
                return -1, end
            size = 2 + (byte >= 0xE0) + (byte >= 0xF0)
            out[end] = byte
            for index in range(1, size):
                if data[at + index] & 0xC0 != 0x80:
                    return -1, end
                out[end + index] = data[at + index]
            at, end = at + size, end + size


@helper
def _skip_scalar(data: Array, at: int) -> int:
    """Return the end of the number, true, false or null at `at`, or -1."""
    for word in range(3):
        size = 0
        while _WORDS[word, size] and data[at + size] == _WORDS[word, size]:
            size += 1
        if not _WORDS[word, size]:
            return at + size
    at += data[at] == _MINUS
    end = at + 1 if data[at] == _ZERO else _skip_digits(data, at)
    if end == at or end - at > 100:
        return -1
    if data[end] == _DOT:
        at = end + 1
        end = _skip_digits(data, at)
    if end > at and data[end] | 32 == _LETTER_E:
        at = end + 1 + (data[end + 1] == _MINUS or data[end + 1] == _PLUS)
        end = _skip_digits(data, at)
    return end if end > at else -1


@helper
def _field_named(out: Array, start: int, end: int, names: Array, name_offsets: Array) -> int:
    for field in range(len(name_offsets) - 1):
        first = name_offsets[field]
        same = name_offsets[field + 1] - first == end - start
        for index in range(end - start if same else 0):
            byte = out[start + index]
            same &= names[first + index] == (byte | 32 if 65 <= byte <= 90 else byte)
        if same:
            return field
    return -1


@helper
def _scan_object(
    data: Array, at: int, names: Array, name_offsets: Array, kinds: Array, spans: Array, out: Array, end: int
) -> tuple[int, int]:
    """Check the object at `at` and fill one line's `kinds` and `spans`. Return as `_copy_string` does."""
    depth, objects = 0, 0
    while True:
        field = -1
        if objects & 1:
            if data[at] != _QUOTE:
                return -1, end
            at, key_end = _copy_string(data, at, out, end)
            if at < 0 or data[_skip_space(data, at)] != _COLON:
                return -1, end
            at = _skip_space(data, _skip_space(data, at) + 1)
            field = _field_named(out, end, key_end, names, name_offsets) if depth == 1 else -1
            if field >= 0 and kinds[field] != ABSENT:  # twice, perhaps in two letter cases
                return -1, end
        first, kind, value_end = data[at], OTHER, end
        opens = first | 32 == _OPEN_OBJECT  # or an array
        if opens:
            depth, objects = depth + 1, objects << 1 | (first == _OPEN_OBJECT)
            at += 1
        elif first == _QUOTE:
            kind = STRING
            at, value_end = _copy_string(data, at, out, end)
        else:
            start, at = at, _skip_scalar(data, at)
            if at == _skip_digits(data, start):
                kind, value_end = INTEGER, end + at - start
                for index in range(at - start):
                    out[end + index] = data[start + index]
        if at < 0 or depth > _MAX_DEPTH:
            return -1, end
        if field >= 0:
            kinds[field], spans[field, 0], spans[field, 1], end = kind, end, value_end, value_end
        at = _skip_space(data, at)
        while data[at] == (_CLOSE_OBJECT if objects & 1 else _CLOSE_ARRAY):
            depth, objects, opens = depth - 1, objects >> 1, False
            at = _skip_space(data, at + 1)
            if depth == 0:
                return at, end
        if not opens:
            if data[at] != _COMMA:
                return -1, end
            at = _skip_space(data, at + 1)


@bare_kernel
def _scan_lines(
    data: Array,
    names: Array,
    name_offsets: Array,
    line_offsets: Array,
    vouched: Array,
    kinds: Array,
    spans: Array,
    out: Array,
) -> None:
    """Fill the arrays of `Extracted`. No step passes a line break, and no value grows, so all stay in bounds."""
    at, end = 0, 0
    for line in range(len(vouched)):
        at = _skip_space(data, at)
        if data[at] == _OPEN_OBJECT:
            stop, end = _scan_object(data, at, names, name_offsets, kinds[line], spans[line], out, end)
            vouched[line] = stop >= 0 and data[stop] == _NEWLINE
            at = max(at, stop)
        while data[at] != _NEWLINE:
            at += 1
        at += 1
        line_offsets[line + 1] = at
