"""The marks that a rendered conversation carries until it is tokenized.

They are lone surrogates, which content never holds, so no text can imitate them. Encoded with "surrogateescape" they
become three bytes that UTF-8 never uses.
"""

from collections.abc import Iterable

START, END = "\udcfd", "\udcfe"  # around a trained span
ESCAPE = "\udcff"  # after the first character of content that only looks like a control token or a header

START_BYTE, END_BYTE, ESCAPE_BYTE = 0xFD, 0xFE, 0xFF


def without_spans(text: str) -> str:
    return text.replace(START, "").replace(END, "")


def keep_spans(text: str, kept: Iterable[bool]) -> str:
    """Remove the marks of each span whose entry in `kept` is false."""
    before, *spans = text.split(START)
    return before + "".join(
        START + span if keep else span.replace(END, "") for span, keep in zip(spans, kept, strict=True)
    )
