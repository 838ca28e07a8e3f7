"""Near-duplicates: sign each unit, find the candidates in all of them, fetch their shingles, and judge them."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tokenmill.arrays.flags import pack_flags
from tokenmill.arrays.ragged import Array
from tokenmill.cleaning.near.candidates import Candidates
from tokenmill.cleaning.near.judging import MAX_COMPARISONS
from tokenmill.cleaning.options import CleanOptions
from tokenmill.corpus.inputs import Unit
from tokenmill.corpus.options import Reading
from tokenmill.flows.context import RunContext
from tokenmill.splits import SplitOptions
from tokenmill.storage.records import StoredFile
from tokenmill.tasks.near_duplicates import (
    FetchShingles,
    FindCandidates,
    JudgeCandidates,
    Signed,
    SignRange,
)
from tokenmill.tasks.steps import Done

Present = Callable[[Mapping[int, StoredFile]], list[bytes]]
"""Given some units' tables of all their documents, by number, flags in each those that nothing else drops."""


def find_near_duplicates(
    run: RunContext,
    units: Sequence[Unit],
    reading: Reading,
    options: CleanOptions,
    splits: SplitOptions,
    present: Present,
) -> list[StoredFile | None]:
    """Return each unit's rejections."""
    steps = run.steps(SignRange(unit, reading) for unit in units)
    signed = {number: done for number, done in enumerate(steps) if done.made}
    if not signed:
        return [None] * len(units)
    artifacts, threshold = [done.artifact for done in signed.values()], options.near_threshold

    flags = present({number: done.artifact.files[0] for number, done in signed.items()})
    (candidates,) = run.step(FindCandidates(artifacts, flags, splits, threshold)).artifact.files

    fetched = run.steps(_fetches(units, reading, signed, Candidates.read(run.store.file(candidates)).positions))
    shingles = [file for done in fetched for file in done.artifact.files]

    judged = run.step(JudgeCandidates(artifacts, candidates, shingles, threshold, options.dedup))
    if judged.output.unsettled:
        run.warn(
            f"{judged.output.unsettled:,} documents resemble too many others to be compared with them all, as pages of "
            f"one template do. Each stays, after being compared in full with up to {MAX_COMPARISONS} of the likeliest. "
            "So a few near copies among them may be left, also across splits. "
            "A lower --near-threshold drops more of such pages."
        )
    numbers = list(signed)
    files = {numbers[int(file.name.partition("/")[0])]: file for file in (judged.made.files if judged.made else ())}
    return list(map(files.get, range(len(units))))


def _fetches(
    units: Sequence[Unit], reading: Reading, signed: Mapping[int, Done[Signed]], positions: Array
) -> Iterator[FetchShingles]:
    """Only the units that have a candidate are read again."""
    start = 0
    for number, done in signed.items():
        wanted = np.zeros(done.output.documents, bool)
        first, last = positions.searchsorted([start, start + len(wanted)])
        wanted[positions[first:last] - start] = True
        start += len(wanted)
        if first < last:
            yield FetchShingles(units[number], reading, done.artifact.files[0], pack_flags(wanted))
