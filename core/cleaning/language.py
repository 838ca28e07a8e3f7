"""Each document's main language, by Compact Language Detector 2."""

import re
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.errors import InputError, suggest
from tokenmill.imports import require

UNDETERMINED = "und"

EXCERPTS, EXCERPT_BYTES = 16, 2048
"""A longer document is identified by this many excerpts, evenly spread."""

_RENAMED = {"un": UNDETERMINED, "iw": "he", "jw": "jv", "zh-Hant": "zh"}  # to ISO 639
_ALIASES = {"nb": "no", "fil": "tl"}
_REFUSED = re.compile(  # control characters and noncharacters, at which the library stops
    "[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ufdd0-\ufdef"
    + "".join(chr(plane << 16 | code) for plane in range(17) for code in (0xFFFE, 0xFFFF))
    + "]"
)


def _library() -> Any:
    return require("pycld2", extra="language")


def _code(own: str) -> str:
    """The library gives xx-Runr and the like for a script in which it knows no language."""
    return UNDETERMINED if own.startswith("xx-") else _RENAMED.get(own, own)


@cache
def _codes_by_name() -> dict[str, str]:
    library = _library()
    detected = (pair for pair in library.LANGUAGES if pair[0] in library.DETECTED_LANGUAGES)
    return {name.lower(): _code(code) for name, code in detected}


def language_code(given: str) -> str:
    """Return the code under which a language is counted, or refuse it with the nearest one."""
    names, word = _codes_by_name(), given.lower()
    codes = {code: code for code in (*names.values(), UNDETERMINED)} | _ALIASES
    if word in codes:
        return codes[word]
    first = re.split("[-_]", word)[0]
    meant = codes.get(first) or names.get(first) or next((names[n] for n in names if n[:3] == first), None)
    meant = meant or (codes.get(first[:2]) if len(first) == 3 else None)
    nearest = f' Did you mean "{meant}"?' if meant else suggest(word, codes)
    raise InputError(f'"{given}" is not a language that can be identified.{nearest} Give ISO 639 codes, such as en,de')


def identify(texts: Ragged) -> tuple[Ragged, Array]:
    """Return each text's main language, and the percentage of its letters' bytes that is in it."""
    found = list(_identify_each(texts))
    return Ragged.of_strings(code for code, _ in found), np.array([share for _, share in found], np.uint8)


def _identify_each(texts: Ragged) -> Iterator[tuple[str, int]]:
    library = _library()
    detect = partial(library.detect, isPlainText=True, bestEffort=True)
    for text in texts:
        excerpts = _excerpts(text).decode(errors="ignore")
        try:
            _, _, found = detect(excerpts)
        except library.error:  # searching every text for these characters would take as long as identifying it
            _, _, found = detect(_REFUSED.sub(" ", excerpts))
        shares: dict[str, int] = {}
        for _, code, percent, _ in found:
            shares[_code(code)] = shares.get(_code(code), 0) + percent
        yield max(shares.items(), key=lambda item: item[1])


def _excerpts(text: Array) -> bytes:
    if len(text) <= EXCERPTS * EXCERPT_BYTES:
        return text.tobytes()
    starts = (number * (len(text) - EXCERPT_BYTES) // (EXCERPTS - 1) for number in range(EXCERPTS))
    return b" ".join(text[start : start + EXCERPT_BYTES].tobytes() for start in starts)
