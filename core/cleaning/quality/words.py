"""Cutting text into words and punctuation, nearly as spaCy cuts English. The published thresholds assume that."""

from tokenmill.arrays.kernels import bare_kernel, helper, signed, unsigned
from tokenmill.arrays.ragged import Array
from tokenmill.cleaning.quality.characters import (
    ALONE,
    CLOSES,
    DIGIT,
    LETTER,
    LOWER,
    OPENS,
    SPACE,
    UNSPACED,
    UPPER,
    WIDTH_SHIFT,
)

UNSPACED_WORD_WIDTH = 6
"""Where a script has no spaces, a word ends at this width: two Han characters, three kana or six Thai letters."""

_DOT, _COMMA, _HYPHEN, _SLASH, _COLON, _PLUS = b".,-/:+"
_APOSTROPHES = tuple(map(ord, "'’"))
_DASHES = tuple(map(ord, "-–—~"))
_JOINERS = tuple(b":<>=/")
_OPERATORS = tuple(b"+-*^")
_AFTER_NUMBERS = tuple(map(ord, "%+$£€"))
_IN_HOSTS = tuple(b".-_@")
_AFTER_HOSTS = tuple(b"/:?#")
_ONE_LETTER_ENDINGS = tuple(b"smdt")
_TWO_LETTER_ENDINGS = tuple(ord(first) << 21 | ord(second) for first, second in ("re", "ve", "ll"))


@bare_kernel
def mark_words(codes: Array, bits: Array, size: int, starts: Array) -> None:
    """Set `starts` at each word's first character. The arrays have a space at `size`, and `starts` is clear."""
    at = signed(0)  # with a plain 0, each helper would be compiled for that constant too
    while at < size:
        if bits[unsigned(at)] & SPACE:
            at += 1
            continue
        first, every, some = at, LETTER, 0
        while not bits[unsigned(at)] & SPACE:
            every &= bits[unsigned(at)]
            some |= bits[unsigned(at)]
            at += 1
        starts[unsigned(first)] = True
        if not every and at - first > 1:
            _mark_punctuation(codes, bits, first, at, starts)
        if some & UNSPACED:
            _mark_unspaced(bits, first, at, starts)


@helper
def _mark_punctuation(codes: Array, bits: Array, first: int, end: int, starts: Array) -> None:
    length = 1
    while first < end and length:
        length = _opening(codes, bits, first)
        first += length
        starts[first] = True
    length = 1
    while first < end and length:
        length = _closing(codes, bits, first, end)
        end -= length
        starts[end] = True
    at = end if _is_address(codes, bits, first, end) else first + 1
    while at < end:
        length = 0 if bits[unsigned(at)] & (LETTER | DIGIT) else _joining(codes, bits, at, end)
        if length:
            starts[at] = starts[at + length] = True
        at += max(length, 1)


@helper
def _dots(codes: Array, at: int) -> int:
    """The length of a row of two or more dots, or 0."""
    end = at
    while codes[unsigned(end)] == _DOT:
        end += 1
    return end - at if end - at > 1 else 0


@helper
def _opening(codes: Array, bits: Array, at: int) -> int:
    if bits[at] & (OPENS | ALONE) or (codes[at] == _PLUS and not bits[at + 1] & DIGIT):
        return 1
    return _dots(codes, at)


@helper
def _closing(codes: Array, bits: Array, first: int, end: int) -> int:
    last, length = codes[end - 1], end - first
    if bits[end - 1] & (CLOSES | ALONE):
        return 1
    if length < 2:
        return 0
    before = bits[end - 2]
    if last == _DOT:
        at = end - 1
        while at > first and codes[at - 1] == _DOT:
            at -= 1
        if at < end - 1:
            return end - at
        if before & LETTER and (length == 2 or (length == 4 and codes[end - 3] == _DOT)):  # "J." and "e.g."
            return 0
        return 1 if before & (LOWER | DIGIT | CLOSES) or (length > 2 and before & bits[end - 3] & UPPER) else 0
    if codes[end - 2] in _APOSTROPHES and last in _ONE_LETTER_ENDINGS:
        return 2
    if length > 3 and codes[end - 3] in _APOSTROPHES and codes[end - 2] << 21 | last in _TWO_LETTER_ENDINGS:
        return 3
    return 1 if before & DIGIT and last in _AFTER_NUMBERS else 0


@helper
def _joining(codes: Array, bits: Array, at: int, end: int) -> int:
    """The length of the punctuation inside a word that parts it, or 0."""
    code, before, after = codes[at], bits[at - 1], bits[at + 1]
    if bits[at] & ALONE:
        return 1
    if code == _DOT:
        return _dots(codes, at) or (1 if before & LOWER and after & UPPER else 0)
    if code == _COMMA:
        return 1 if before & after & LETTER else 0
    if before & DIGIT and code in _OPERATORS and (after & DIGIT or codes[at + 1] == _HYPHEN):
        return 1
    if not before & (LETTER | DIGIT):
        return 0
    if code == _HYPHEN and at + 2 < end and codes[at + 1] == _HYPHEN and bits[at + 2] & LETTER:
        return 2
    return 1 if after & LETTER and (code in _DASHES or code in _JOINERS) else 0


@helper
def _is_address(codes: Array, bits: Array, first: int, end: int) -> bool:
    """Tell whether this starts as a URL does, with a scheme or with a name such as my-site.org."""
    at = first
    while at < end and (bits[unsigned(at)] & (LETTER | DIGIT) or codes[unsigned(at)] in _IN_HOSTS):
        at += 1
    if at + 3 < end and codes[at] == _COLON and codes[at + 1] == _SLASH and codes[at + 2] == _SLASH:
        return True
    dot = at - 1
    while dot > first and bits[unsigned(dot)] & LOWER:
        dot -= 1
    return bool(first < dot < at - 2 and codes[dot] == _DOT and (at == end or codes[at] in _AFTER_HOSTS))


@helper
def _mark_unspaced(bits: Array, first: int, end: int, starts: Array) -> None:
    """With no spaces beside it, punctuation stands alone wherever it is."""
    width = 0
    for at in range(first, end):
        if bits[at] & UNSPACED:
            if width == 0 or width >= UNSPACED_WORD_WIDTH:
                starts[at], width = True, 0
            width += bits[at] >> WIDTH_SHIFT
        elif width:
            starts[at], width = True, 0
        if bits[at] & CLOSES:
            starts[at] = starts[at + 1] = True
