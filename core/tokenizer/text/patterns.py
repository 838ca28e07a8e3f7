"""The regular expressions that cut text into words for byte-level BPE. `split.py` follows them without a regex."""

import re

_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"

MAX_RUN = 16
"""The most symbols, spaces or line breaks in a word of `code-safe`."""

_RUN = f"{{1,{MAX_RUN}}}"
_CAPPED = rf" ?[^\s\p{{L}}\p{{N}}]{_RUN}|[\r\n]{_RUN}|[^\S \r\n]{_RUN}| {_RUN}(?!\S)| "
_SPACED_WORD = rf" ?{_UPPER}*{_LOWER}+{_CONTRACTION}?| ?{_UPPER}+{_LOWER}*{_CONTRACTION}?"

PATTERNS = {
    "o200k": rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?"
    rf"|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n/]*|{_SPACES}",
    "o200k-digits": rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}|{_SYMBOLS}[\r\n/]*|{_SPACES}",
    "gpt2": rf"'(?:[sdmt]|ll|ve|re)| ?\p{{L}}+| ?\p{{N}}+|{_SYMBOLS}|\s+(?!\S)|\s+",
    "gpt2-digits": rf"'(?:[sdmt]|ll|ve|re)| ?\p{{L}}+|\p{{N}}|{_SYMBOLS}|\s+(?![^\s\p{{N}}])|\s+",
    "cl100k": rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n]*|\s+\z|{_SPACES}",
    "llama3": rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n]*|{_SPACES}",
    "qwen2": rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}|{_SYMBOLS}[\r\n]*|{_SPACES}",
    "code-safe": rf"{_SPACED_WORD}|\p{{N}}{{1,3}}|{_CAPPED}",
    "code-safe-digits": rf"{_SPACED_WORD}|\p{{N}}|{_CAPPED}",
}

SINGLE_DIGITS = {name: f"{name}-digits" for name in ("o200k", "gpt2", "code-safe")}
SINGLE_DIGITS |= {"llama3": "qwen2", "qwen2": "qwen2"}
"""For a pattern to train with, its variant in which each digit is a word."""

WITH_MARKS = {name: f"{name}-marks" for name in ("gpt2", "gpt2-digits", "cl100k", "llama3", "qwen2")}
"""For each pattern that cuts words at combining marks, its variant in which those count as letters."""

PATTERNS |= {
    variant: PATTERNS[name].replace(r"\p{L}+", r"[\p{L}]+").replace(r"\p{L}", r"\p{L}\p{M}")
    for name, variant in WITH_MARKS.items()
}

LINES = {"o200k": "lines", "o200k-digits": "lines-digits"}
"""For a pattern of words, the one under which tokens may span a whole line, but for its numbers."""

PHRASES = {name: f"{name}-phrases" for name in ("o200k", "o200k-digits", "code-safe", "code-safe-digits")}
"""For a pattern of words, its variant in which words of letters with one space between them stay together."""

# Possessive, or tiktoken's regex engine keeps a place to go back to for each character, and fails on a long line.
_LINE_END = r"[\r\n](?:(?! \S)\s)*+"
_LINE = rf"[^\r\n\p{{N}}]++(?:{_LINE_END})?|{_LINE_END}"


def _with_phrases(pattern: str) -> str:
    """The first two alternatives of these patterns are the words of letters."""
    first, second, rest = re.split(r"\|(?!')", pattern, maxsplit=2)
    further = f"{first}|{second}".replace(" ?", " ").replace(_LEAD, " ")
    return f"(?:{first}|{second})(?:{further})*+|{rest}"


PATTERNS |= {"lines": rf"\p{{N}}{{1,3}}|{_LINE}", "lines-digits": rf"\p{{N}}|{_LINE}"}
PATTERNS |= {variant: _with_phrases(PATTERNS[name]) for name, variant in PHRASES.items()}


def pattern_named(regex: str) -> str | None:
    """Return the name of a regex that is one of ours."""
    return next((name for name, pattern in PATTERNS.items() if pattern == regex), None)


_FIRST_PATTERNS = ("gpt2", "gpt2-digits", "cl100k", "llama3")
IMPORTED_AS_OURS = {None, "o200k", "o200k-digits", *_FIRST_PATTERNS, *(WITH_MARKS[name] for name in _FIRST_PATTERNS)}
"""A file from elsewhere with one of these is rewritten in our form. Adding one would change such imports' digests."""
