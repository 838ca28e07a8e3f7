"""From verdicts to rejections: each document that goes, with the one that stays in its place."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tokenmill.arrays.documents import Documents, is_among
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.cleaning.near.candidates import Candidates
from tokenmill.cleaning.near.judging import STAYS, Verdicts
from tokenmill.cleaning.near.signed import SignedCorpus
from tokenmill.cleaning.rejections import NEAR_DUPLICATE, keeper_name, near_match


@dataclass(frozen=True)
class Losers:
    """Sorted by position."""

    positions: Array
    keepers: Array
    similarities: Array
    is_copy: Array  # byte for byte, of an earlier document

    @classmethod
    def of(cls, candidates: Candidates, verdicts: Verdicts) -> Self:
        """A copy goes for its original; or, if that goes too, for the original's keeper."""
        lost = verdicts.keepers != STAYS
        near, keepers, similarities = candidates.positions[lost], verdicts.keepers[lost], verdicts.similarities[lost]
        in_place, alike = np.array(candidates.originals), np.ones(len(candidates.copies))
        passed_on = is_among(in_place, near)
        rows = near.searchsorted(in_place[passed_on])
        in_place[passed_on], alike[passed_on] = keepers[rows], similarities[rows]
        order = np.argsort(np.concatenate([near, candidates.copies]))
        columns = (near, candidates.copies), (keepers, in_place), (similarities, alike)
        positions, keepers, similarities = (np.concatenate(pair)[order] for pair in columns)
        return cls(positions, keepers, similarities, order >= len(near))


class Rejected(NamedTuple):
    documents: Documents
    rows: Array
    reasons: Ragged
    matches: Ragged


def name_losers(corpus: SignedCorpus, losers: Losers, *, dedup: bool) -> Iterator[Rejected]:
    """Yield each unit's. With `dedup`, an exact copy is a "duplicate", and names no keeper."""
    keepers = np.unique(losers.keepers)
    names = Ragged.concat(
        [_names(table, keepers[_within(keepers, span)] - span.start) for span, table in corpus.tables()]
    )
    for span, table in corpus.tables():
        own = _within(losers.positions, span)
        named = names.take(keepers.searchsorted(losers.keepers[own])).strings()
        plain = (losers.is_copy[own] & dedup).tolist()
        matches = zip(plain, losers.similarities[own].tolist(), named, strict=True)
        rows = losers.positions[own] - span.start
        yield Rejected(
            table.take(rows),
            rows,
            Ragged.of_strings("duplicate" if is_plain else NEAR_DUPLICATE for is_plain in plain),
            Ragged.of_strings("" if is_plain else near_match(value, name) for is_plain, value, name in matches),
        )


def _within(positions: Array, span: slice) -> slice:
    return slice(*positions.searchsorted([span.start, span.stop]))


def _names(table: Documents, rows: Array) -> Ragged:
    """A file is named by its hash, since these words become part of a dataset."""

    def name(row: int) -> str:
        source = table.array("source")[row].tobytes().hex()
        place = table.ragged("id").string(row) or f"record {table.array('record')[row]} of input {source[:12]}"
        return keeper_name(place, table.array("content_hash")[row])

    return Ragged.of_strings(map(name, rows.tolist()))
