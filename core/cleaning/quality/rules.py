"""The rules, by preset. Each is a ratio of two counts, or one count, and a limit.

The web rules and their limits are those of Gopher (Rae et al., 2021) and FineWeb (Penedo et al., 2024), in the order
in which datatrove applies them.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rule:
    """Drops a document whose `count` / `per` is under `least` or over `most`. A rule has one of the two."""

    count: str
    per: str | None = None
    least: float | None = None
    most: float | None = None
    share: bool = False  # a limit over 1 is a mistake, such as 30 for 30%
    english_only: bool = False

    @property
    def limit(self) -> float:
        return self.most or self.least or 0


def _share(count: str, per: str, *, least: float | None = None, most: float | None = None) -> Rule:
    return Rule(count, per, least, most, share=True)


LANGUAGE = "language"

_ANY_TEXT = {
    LANGUAGE: Rule("language_share", least=0, share=True),
    "too_short": Rule("chars", least=0),
    "too_long": Rule("chars", most=float("inf")),
}
_GOPHER_REPETITION = {
    "repeated_paragraphs": _share("repeated_paragraphs", "paragraphs", most=0.3),
    "repeated_paragraph_chars": _share("repeated_paragraph_chars", "chars", most=0.2),
    "repeated_lines": _share("repeated_lines", "filled_lines", most=0.3),
    "repeated_line_chars": _share("repeated_line_chars", "chars", most=0.2),
    **{f"top_{n}gram": _share(f"{n}gram_chars", "chars", most=most) for n, most in enumerate((0.2, 0.18, 0.16), 2)},
    **{f"repeated_{n}grams": _share(f"{n}gram_chars", "chars", most=(20 - n) / 100) for n in range(5, 11)},
}
_GOPHER_QUALITY = {
    "few_words": Rule("words", least=50),
    "many_words": Rule("words", most=100_000),
    "short_words": Rule("word_chars", "words", least=3, english_only=True),
    "long_words": Rule("word_chars", "words", most=10, english_only=True),
    "many_hashes": _share("hashes", "tokens", most=0.1),
    "many_ellipses": _share("ellipses", "tokens", most=0.1),
    "bullet_lines": _share("bullet_lines", "lines", most=0.9),
    "ellipsis_lines": _share("ellipsis_lines", "lines", most=0.3),
    "few_alphabetic_words": _share("alphabetic_words", "tokens", least=0.8),
    "few_stop_words": Rule("stop_words", least=2, english_only=True),
}
_FINEWEB = {
    "few_punctuated_lines": _share("ended_lines", "visible_lines", least=0.12),
    "short_lines": _share("short_lines", "visible_lines", most=0.67),
    "copied_line_chars": _share("repeated_visible_line_chars", "line_chars", most=0.01),
    "many_line_breaks": Rule("line_breaks", "tokens", most=0.3),
}
_CODE = {
    "generated": Rule("generated", most=0),
    "encoded_data": _share("encoded_chars", "visible_chars", most=0.5),
    "longest_line": Rule("longest_line", most=1000),
    "long_lines": Rule("line_chars", "lines", most=100),
    "few_letters": _share("letters", "visible_chars", least=0.25),
}

PROSE_RULES = _GOPHER_REPETITION | _GOPHER_QUALITY | _FINEWEB

RULES = _ANY_TEXT | PROSE_RULES | _CODE
"""A document that breaks several is counted under the first."""

PRESETS: dict[str, dict[str, Rule]] = {
    "gopher-quality": _GOPHER_QUALITY,
    "gopher-repetition": _GOPHER_REPETITION,
    "fineweb": _FINEWEB,
    "web": PROSE_RULES,
    "code": _CODE,
    "none": {},
}
