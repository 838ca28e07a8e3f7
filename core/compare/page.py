"""The comparison as one HTML file. It has no script and loads nothing; its content policy forbids both as well."""

import re
from collections.abc import Mapping, Sequence
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from tokenmill.compare.bigram import LOST_BYTE_BITS
from tokenmill.compare.measure import MIN_SCRIPT_BYTES, SELDOM, Figures, Measurement
from tokenmill.compare.passages import Piece

_HIDDEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def _visible(text: str) -> str:
    """Spell out what a browser would drop, or would let reorder the page."""
    return _HIDDEN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def render_page(
    measured: Mapping[str, Measurement],
    passages: Mapping[str, Sequence[list[Piece]]],
    warnings: Sequence[str],
    verdicts: Sequence[str] = (),
) -> str:
    """`measured` holds each tokenizer's figures by its reference; `passages` holds, by title, each one's pieces."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "visible": _visible,
        "number": "{:,}".format,
        "ratio": "{:.3f}".format,
        "percent": "{:.2%}".format,
    }
    template = environment.from_string(files("tokenmill.compare").joinpath("page.html.jinja").read_text("utf-8"))
    tokenizers = [{"ref": ref, "speed": each.speed, **vars(each)} for ref, each in measured.items()]
    longest = {
        key: max(_reach(group) for each in tokenizers for group in each[key].values()) for key in ("domains", "scripts")
    }
    return template.render(
        tokenizers=tokenizers,
        bits=tokenizers[0]["bits_per_byte"] is not None,
        warnings=warnings,
        verdicts=verdicts,
        passages=passages,
        longest=longest,
        seldom=SELDOM,
        lost_byte_bits=LOST_BYTE_BITS,
        min_script_bytes=MIN_SCRIPT_BYTES,
    )


def _reach(figures: Figures) -> float:
    """Return how far a bar and its interval extend."""
    return max([figures.bytes_per_token, *(figures.interval or ())])
