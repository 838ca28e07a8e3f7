"""Deciding which candidates stay.

They are taken in order of precedence, and each is compared only with keepers: the earlier ones that stayed. So none is
dropped through a chain, and a million copies of a page cost one comparison each. Keepers are found by their bands, in
hash tables with chains. Signatures rank them, and only the true similarity drops a document.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tokenmill.arrays.kernels import bare_kernel, helper, unsigned
from tokenmill.arrays.ragged import Array, Ragged, offsets_of
from tokenmill.cleaning.near.candidates import Candidates
from tokenmill.cleaning.near.signatures import PLACES, Bands
from tokenmill.cleaning.near.signed import SignedCorpus

# Pages with a large template share bands and yet all stay. These two keep the work on them linear.
MAX_KEEPERS = 128
"""The most keepers that are listed under one value of one band."""
MAX_COMPARISONS = 32
"""The most keepers with which one document's shingles are compared, the likeliest first."""

STAYS = -1

_BATCH_SHINGLES = 4_000_000
_DOCUMENT_SHINGLES = 2000  # added to each document's own, since the system maps the pages around it too
_ZEROS = 1 << 22


@dataclass(frozen=True)
class Verdicts:
    """For each candidate, the position of the keeper for which it goes, or STAYS; and their similarity."""

    keepers: Array
    similarities: Array
    unsettled: int  # how many stay without having met every keeper, because of the two limits


class _Index(NamedTuple):
    """Chains of keepers. A link is a candidate's number plus one, and 0 ends a chain."""

    heads: Array  # [slots, bands]
    links: Array  # [candidates, bands]
    met_by: Array  # the link of the last document that met each keeper


def judge(
    corpus: SignedCorpus, candidates: Candidates, sets: Iterable[Ragged], threshold: float, scratch: Path
) -> Verdicts:
    """`sets` has the candidates' shingles, in the order of their positions."""
    count, bands = len(candidates.positions), Bands.at(threshold)
    keepers, similarities = np.full(count, STAYS), np.zeros(count)
    if not count:
        return Verdicts(keepers, similarities, 0)
    wanted = np.zeros(len(corpus), bool)
    wanted[candidates.positions] = True
    lengths: list[Array] = []
    shingles = _Spilled.of(scratch / "shingles", _flattened(sets, lengths), np.int64)
    signatures = _Spilled.of(scratch / "signatures", (part for _, part in corpus.signatures(wanted)), np.uint16)
    offsets = offsets_of(np.concatenate(lengths))
    assert len(offsets) == count + 1
    heads, links = (_Spilled.zeros(scratch / name, count * bands.count) for name in ("heads", "links"))
    index = _Index(heads.map(bands.count), links.map(bands.count), np.zeros(count, np.uint32))

    order, unsettled = np.argsort(candidates.splits, kind="stable"), 0
    for start, stop in Ragged(order, offsets_of(np.diff(offsets)[order] + _DOCUMENT_SHINGLES)).spans(_BATCH_SHINGLES):
        numbers, signed = order[start:stop], signatures.map(PLACES)
        slots = (bands.keys(signed[numbers]) % np.uint64(count)).astype(np.int64)
        limits = bands.agreement, MAX_KEEPERS, MAX_COMPARISONS
        work = np.empty(bands.count * MAX_KEEPERS, np.int64), np.empty(bands.count, np.int64)
        texts = signed, shingles.map(1).ravel(), offsets
        unsettled += _judge(numbers, slots, *texts, index, bands.width, threshold, limits, *work, keepers, similarities)
    return Verdicts(np.where(keepers == STAYS, STAYS, candidates.positions[keepers]), similarities, unsettled)


def _flattened(sets: Iterable[Ragged], lengths: list[Array]) -> Iterator[Array]:
    for part in sets:
        lengths.append(part.lengths)
        yield part.data


@dataclass(frozen=True)
class _Spilled:
    """An array in a scratch file. Its pages count as the process's memory only until their map is dropped."""

    path: Path
    dtype: DTypeLike

    @classmethod
    def of(cls, path: Path, parts: Iterable[Array], dtype: DTypeLike) -> "_Spilled":
        with path.open("wb") as file:
            file.writelines(part.ravel().data for part in parts)
        return cls(path, dtype)

    @classmethod
    def zeros(cls, path: Path, count: int) -> "_Spilled":
        """They are written out, since a full disk would kill a process that fills a hole through a map."""
        return cls.of(path, (np.zeros(min(_ZEROS, count - at), np.uint32) for at in range(0, count, _ZEROS)), np.uint32)

    def map(self, columns: int) -> Array:
        return np.asarray(np.memmap(self.path, self.dtype, "r+")).reshape(-1, columns)


@helper
def _agreement(first: Array, second: Array) -> int:
    equal = 0
    for place in range(len(first)):
        equal += first[place] == second[place]
    return equal


@helper
def _similarity(first: Array, second: Array, threshold: float) -> float:
    """Return the Jaccard similarity of two sorted sets, or something less as soon as it cannot reach the threshold."""
    total = len(first) + len(second)
    needed = int(total * threshold / (1 + threshold)) - 1  # one fewer, against rounding
    i = j = shared = 0
    while i < len(first) and j < len(second) and shared + min(len(first) - i, len(second) - j) >= needed:
        a, b = first[unsigned(i)], second[unsigned(j)]
        shared, i, j = shared + (a == b), i + (a <= b), j + (b <= a)
    return shared / (total - shared)


@helper
def _meet(
    number: int, slots: Array, signatures: Array, index: _Index, width: int, least: int, close: Array, listed: Array
) -> int:
    """Count in `listed` the keepers that share each band. Fill `close` with those that agree enough, and count them.

    The greatest entry of `close` is the keeper that agrees most, and of several the one with the lowest number.
    """
    own, count = signatures[number], 0
    for band in range(len(slots)):
        link, listed[band], first = index.heads[slots[band], band], 0, band * width
        while link:
            keeper = link - 1
            if _agreement(own[first : first + width], signatures[keeper][first : first + width]) == width:
                listed[band] += 1
                if index.met_by[keeper] != number + 1:
                    index.met_by[keeper] = number + 1
                    agreement = _agreement(own, signatures[keeper])
                    close[count] = agreement << 32 | 0xFFFFFFFF - keeper
                    count += agreement >= least
            link = index.links[keeper, band]
    return count


@bare_kernel
def _judge(
    numbers: Array,
    slots: Array,
    signatures: Array,
    shingles: Array,
    offsets: Array,
    index: _Index,
    width: int,
    threshold: float,
    limits: tuple[int, int, int],
    close: Array,
    listed: Array,
    keepers: Array,
    similarities: Array,
) -> int:
    """Judge these candidates in turn. Return how many of them stay unsettled."""
    least, most_keepers, most_comparisons = limits
    unsettled = 0
    for row, number in enumerate(numbers):
        count = _meet(number, slots[row], signatures, index, width, least, close, listed)
        own = shingles[offsets[number] : offsets[number + 1]]
        for _ in range(min(count, most_comparisons)):
            best = 0
            for entry in range(count):
                best = entry if close[entry] > close[best] else best
            keeper, close[best] = 0xFFFFFFFF - (close[best] & 0xFFFFFFFF), -1
            similarity = _similarity(own, shingles[offsets[keeper] : offsets[keeper + 1]], threshold)
            if similarity >= threshold:
                keepers[number], similarities[number] = keeper, similarity
                break
        if keepers[number] != STAYS:
            continue
        is_unsettled = count > most_comparisons
        for band, slot in enumerate(slots[row]):
            if listed[band] < most_keepers:
                index.links[number, band], index.heads[slot, band] = index.heads[slot, band], number + 1
            else:
                is_unsettled = True
        unsettled += is_unsettled
    return unsettled
