"""Takedowns as steps meet them. They are in no key, so that a new one runs only the steps that read its documents.

A purge erases each intermediate that names one of its documents, and with it the record of the step. A step that runs
afterwards says in its output which takedowns it met, and is reused only while they stand.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import lru_cache

from tokenmill.cleaning.takedowns import Takedowns
from tokenmill.corpus.inputs import Unit
from tokenmill.io.hashing import fingerprint
from tokenmill.storage.records import Artifact
from tokenmill.storage.store.base import Store


@lru_cache(maxsize=1)
def open_takedowns(store: Store, lists: tuple[Artifact, ...]) -> Takedowns:
    files = {listing.digest: listing.files[0] for listing in lists}
    return Takedowns(list(files), lambda digest: store.file(files[digest]))


class Encounters:
    """The takedowns that each unit has met in one run, by their digests.

    A step that leaves only some of a unit's documents, by their rows, outlives a purge of the others. It is told to be
    stale by the first step on that unit, which names all of them and so has run again.
    """

    def __init__(self, standing: Mapping[str, int]) -> None:
        self._standing = standing
        self._by_unit: defaultdict[str, set[str]] = defaultdict(set)
        self.documents: Counter[str] = Counter()  # the most that each took out of one reading of the corpus

    def of(self, unit: Unit) -> set[str]:
        return self._by_unit[fingerprint(unit.identity())] if self._standing else set()

    def allow(self, unit: Unit, met: Mapping[str, int]) -> bool:
        """Tell whether a recorded step read the unit as it would be read now."""
        return self.of(unit) <= met.keys() <= self._standing.keys()
