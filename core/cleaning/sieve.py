"""Taking out of one unit's documents all that the run leaves out."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array
from tokenmill.cleaning.exclusions import Exclusions
from tokenmill.cleaning.rejections import Rejections
from tokenmill.corpus.tally import Tally


class Sieve:
    """Must be shown all of the unit's documents once, in the order in which they are read."""

    def __init__(self, exclusions: Exclusions, rejected: Sequence[Path]) -> None:
        self._exclusions = exclusions
        self._rejections = Rejections.read(rejected) if rejected else None
        self._seen = 0

    def keep(self, documents: Documents, tally: Tally | None = None) -> Array:
        """Flag the documents that stay, and count the others, each under its first reason."""
        found = self._exclusions.find(documents)
        if self._rejections:
            found |= self._rejections.by_reason(self._rejections.in_order(documents, self._seen))
        self._seen += len(documents)
        kept = np.ones(len(documents), bool)
        for reason, lost in found.items():
            if tally:
                tally.drop_rows(documents, np.flatnonzero(lost & kept), reason)
            kept &= ~lost
        return kept

    def sift(self, batches: Iterable[Documents], tally: Tally | None = None) -> Iterator[Documents]:
        for documents in batches:
            kept = self.keep(documents, tally)
            yield documents if kept.all() else documents.take(np.flatnonzero(kept))
