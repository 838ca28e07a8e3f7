"""What a run's lists leave out of one unit. This is worked out again in every run, by the workers, and is no step."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.documents import Documents, as_keys, is_among
from tokenmill.arrays.flags import pack_flags
from tokenmill.arrays.ragged import Array
from tokenmill.arrays.tables import read_table
from tokenmill.cleaning.exclusions import Exclusions
from tokenmill.cleaning.near.signed import read_signed
from tokenmill.cleaning.rejections import Rejections, origins_of
from tokenmill.cleaning.screening import MATCHES_SCHEMA
from tokenmill.cleaning.sieve import Sieve
from tokenmill.dataset.losses import Listed, Losses, listed_losses, read_dropped
from tokenmill.dataset.shard import read_shard
from tokenmill.storage.records import StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.quality import read_measures

Files = Sequence[StoredFile]


class UnitLists(NamedTuple):
    """A unit's tables of benchmark matches and of rejections. With the latter come the hashes of its files."""

    matches: StoredFile | None
    rejected: Files
    sources: Sequence[str]


@dataclass(frozen=True)
class LeftOut:
    """`excluded` is the sorted keys of `--exclude`."""

    store: Store
    excluded: Array

    def losses(self, job: tuple[UnitLists, Files]) -> list[Losses | None]:
        """Given a unit's shards, return what each loses."""
        lists, shards = job
        paths = list(map(self.store.file, lists.rejected))
        rejections = Rejections.read(paths).of_all_copies(lists.sources) if paths else None
        listed = Listed(self.excluded, list(self._read_matches([lists.matches])), rejections)
        return [listed_losses(self.store.file(shard), listed) for shard in shards]

    def present(self, job: tuple[UnitLists, StoredFile, Files | None]) -> bytes:
        """Flag the rows of a unit's signed table that stay so far, and are in its shards, if those are given."""
        lists, signed, shards = job
        documents = read_signed(self.store.file(signed))
        flags = self.sieve(lists).keep(documents)
        if shards is not None:
            origins = origins_of(documents)
            written = (origins_of(read_shard(self.store.file(shard))) for shard in shards)
            flags &= is_among(origins, np.sort(np.concatenate([origins[:0], *written])))
        return pack_flags(flags)

    def languages(self, job: tuple[UnitLists, StoredFile, Files | None]) -> Counter[str]:
        """Count the rows of a unit's table of languages that stay: by its tables of dropped documents, if given."""
        lists, file, dropped = job
        table = read_measures(self.store, file)
        listings = (read_dropped(self.store.file(listed)) for listed in dropped or ())
        counts = Counter(table.ragged("language").strings())
        lost = [np.flatnonzero(~self.sieve(lists).keep(table))] if dropped is None else _rows_like(table, listings)
        for rows in lost:
            counts.subtract(table.ragged("language").take(rows).strings())
        return counts

    def exclusions(self, matches: Iterable[StoredFile | None]) -> Exclusions:
        return Exclusions.of(self.excluded, self._read_matches(matches))

    def sieve(self, lists: UnitLists) -> Sieve:
        return Sieve(self.exclusions([lists.matches]), list(map(self.store.file, lists.rejected)))

    def _read_matches(self, files: Iterable[StoredFile | None]) -> Iterator[Documents]:
        return (read_table(self.store.file(file), schema=MATCHES_SCHEMA) for file in files if file)


def _rows_like(table: Documents, listings: Iterable[Documents]) -> Iterator[Array]:
    """For each listed document, find a row with the same text, and so in the same language."""
    keys = as_keys(table.array("content_hash"))
    order = np.argsort(keys)
    return (order[keys.searchsorted(as_keys(listed.array("content_hash")), sorter=order)] for listed in listings)


def count_dropped(store: Store, file: StoredFile) -> Counter[tuple[str, str]]:
    """Count a table of dropped documents by (domain, reason)."""
    dropped = read_dropped(store.file(file))
    return Counter(zip(dropped.ragged("domain").strings(), dropped.ragged("reason").strings(), strict=True))
