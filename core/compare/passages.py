"""Short passages for the page, and their tokens."""

from collections.abc import Iterator
from typing import NamedTuple

from tokenmill.arrays.ragged import Ragged
from tokenmill.compare.probe import Grouped, Probe
from tokenmill.tokenizer.engine import Engine

_CHARACTERS = 320
_PER_GROUPING = 8


class Piece(NamedTuple):
    """Tokens that hold parts of one character are shown together."""

    text: str
    ids: list[int]


def choose_passages(probe: Probe) -> dict[str, str]:
    """Return a passage from each of the largest domains and scripts, under its title."""
    titles: dict[str, str] = {}
    for kind, grouped in (("Domain", probe.domains), ("Script", probe.scripts)):
        for name, text in _passages(grouped):
            titles.setdefault(text, f"{kind}: {name}")
    return {title: text for text, title in titles.items()}


def _passages(grouped: Grouped) -> Iterator[tuple[str, str]]:
    sizes = grouped.texts.lengths
    for name, rows in sorted(grouped.rows().items(), key=lambda pair: -sizes[pair[1]].sum())[:_PER_GROUPING]:
        row = rows[sizes[rows].clip(max=2 * _CHARACTERS).argmax()]  # the first that is long enough, or the longest
        text = grouped.texts.string(row)
        # From a line in the middle, since files of one kind all begin alike.
        start = text.find("\n", len(text) // 2, max(len(text) - _CHARACTERS, 0)) + 1
        yield name, text[start : start + _CHARACTERS]


def tokenize_passage(engine: Engine, text: str) -> list[Piece]:
    pieces: list[Piece] = []
    data, ids = b"", []
    for token in engine.encode(Ragged.of_strings([text])).data.tolist():
        data += engine.token_bytes(token)
        ids.append(token)
        try:
            pieces.append(Piece(data.decode(), ids))
        except UnicodeDecodeError:
            continue
        data, ids = b"", []
    return [*pieces, Piece(data.decode(errors="replace"), ids)] if ids else pieces
