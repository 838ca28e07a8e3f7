"""Which rows hold a text. RE2 searches the arrays where they lie, in linear time and without the interpreter's lock."""

import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.errors import InputError
from tokenmill.tokenizer.engine import Engine

MAX_CHARACTERS = 2000


def _literal(text: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)


def matching(texts: Ragged, pattern: str) -> Array:
    """Flag the rows in which a regular expression matches."""
    buffers = [None, *(pa.py_buffer(np.ascontiguousarray(array)) for array in (texts.offsets, texts.data))]
    pa.Array.from_buffers(pa.large_binary(), len(texts), buffers).validate(full=True)  # the offsets, and not the UTF-8
    return np.array(pc.match_substring_regex(pa.Array.from_buffers(pa.large_string(), len(texts), buffers), pattern))


def label_pattern(label: str) -> str:
    return f"^{_literal(label)}$"


def host_pattern(host: str) -> str:
    """Matches a host and those under it, alone or in a URL: example.org, and https://www.example.org/a."""
    return rf"(?i)^([a-z][a-z0-9+.-]*://)?([^/?#]*[.@])?{_literal(host)}(:[0-9]+)?([/?#]|$)"


@dataclass(frozen=True)
class Needles:
    """Texts of which a row must hold one. `loose` ignores case, and takes any white space for any other."""

    texts: tuple[str, ...]
    loose: bool = False

    def __post_init__(self) -> None:
        if not all(text.strip() for text in self.texts):
            raise InputError("--contains has no text, so it would match nearly every document. Give a name, say.")
        if (size := sum(map(len, self.texts))) > MAX_CHARACTERS:
            raise InputError(
                f"--contains has {size:,} characters, and may have {MAX_CHARACTERS:,}. Give a shorter part, or the "
                "whole document with --text."
            )
        if any(unicodedata.category(character) == "Cs" for text in self.texts for character in text):
            raise InputError("--contains is not UTF-8 text. Check the terminal's encoding.")

    def pattern(self, spellings: Iterable[str] = ()) -> str:
        """An accent may be one character with its letter, or one of its own. A reader sees no difference."""
        forms = {unicodedata.normalize(form, text) for form in ("NFC", "NFD") for text in self.texts}
        texts = sorted({*self.texts, *forms, *spellings})
        if self.loose:
            return "(?i)" + "|".join(r"[\s\v\pZ]+".join(map(_literal, text.split())) for text in texts)
        return "|".join(map(_literal, texts))


def token_search(engine: Engine, needles: Needles) -> Callable[[Ragged], Array]:
    """Search the text that ids decode to. The needles are also sought as a lossy tokenizer would have left them."""
    normalized = [] if engine.lossless else engine.normalize(Ragged.of_strings(needles.texts)).strings()
    pattern = needles.pattern(filter(None, map(str.strip, normalized)))
    return lambda tokens: matching(engine.decode(tokens, names=False), pattern)
