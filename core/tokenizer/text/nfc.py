"""NFC as the installed tokenizers library does it: by Unicode 9 in its releases 0.x, and by Unicode 17 in 1.0.

A kernel runs Unicode's quick check, and only the words that fail it go to the library. What passes under one version
of Unicode passes under all earlier ones, and a character that our tables do not know fails.
"""

import unicodedata
from functools import cache

import numpy as np

from tokenmill.arrays.gather import replace_spans
from tokenmill.arrays.intrinsics import sixteen_within, trailing_zeros
from tokenmill.arrays.kernels import bare_kernel, signed, unsigned
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.tokenizer.encode.cutting import search
from tokenmill.tokenizer.encode.hf import normalized
from tokenmill.tokenizer.text.split import code_point

_DOUBTFUL = 255  # no combining class is as high
_LOOKED_AT = 0x30000  # later characters are rare, and all count as doubtful
_FIRST_LEAD = 0xCC  # that of U+0300, below which every character passes


def nfc(texts: Ragged) -> Ragged:
    found = search(_find_doubts, texts, _classes())[:, :3]
    if not len(found):
        return texts
    raw = texts.data.tobytes()
    words = [raw[start:end] for start, end in found[:, 1:].tolist()]
    distinct = list(dict.fromkeys(words))
    [lines] = normalized({"type": "NFC"}, [b"\n".join(distinct).decode(errors="replace")])
    normal = dict(zip(distinct, lines.encode().split(b"\n"), strict=True))
    changed = [number for number, word in enumerate(words) if normal[word] != word]
    rows, starts, ends = found[changed].T
    return replace_spans(texts, rows, starts, ends, Ragged.of_bytes([normal[words[number]] for number in changed]))


@cache
def _classes() -> Array:
    """Return each code point's combining class, or _DOUBTFUL if NFC may change it or join it to the one before."""
    import regex  # which has the property, and a newer Unicode than Python's

    everything = np.arange(_LOOKED_AT, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    classes = np.zeros(_LOOKED_AT + 1, np.uint8)
    for mark in regex.findall(r"\P{ccc=0}", everything):
        classes[ord(mark)] = unicodedata.combining(mark) or _DOUBTFUL
    for run in regex.finditer(r"[\P{NFC_QC=Y}\p{Cn}]+", everything):
        classes[run.start() : run.end()] = _DOUBTFUL
    classes[_LOOKED_AT] = _DOUBTFUL
    return classes


@bare_kernel
def _find_doubts(data: Array, offsets: Array, first: int, at: int, classes: Array, found: Array) -> int:
    """Write (row, start, end) for as many doubtful words as fit, from `at` in the row `first`. Return how many.

    Nothing joins an ASCII character to the one before it, so a word runs from one to the next. It has no line break.
    """
    count = 0
    for row in range(first, len(offsets) - 1):
        end, previous, previous_end = offsets[row + 1], 0, -1
        while at < end:
            if data[unsigned(at)] < _FIRST_LEAD:
                leads = sixteen_within(data, at, _FIRST_LEAD, 0xFF) | 1 << 16 if at + 16 <= end else 2
                at += trailing_zeros(leads)
                continue
            point, after = code_point(data, at, end)
            order = signed(classes[unsigned(min(point, len(classes) - 1))])
            if order == _DOUBTFUL or (0 < order < previous and previous_end == at):
                while at > offsets[row] and data[at] >= 0x80 and data[at - 1] > 0x20:
                    at -= 1
                while after < end and data[after] >= 0x80:
                    after += 1
                found[count, 0], found[count, 1], found[count, 2] = row, at, after
                count += 1
                if count == len(found):
                    return count
            at, previous, previous_end = after, order, after
    return count
