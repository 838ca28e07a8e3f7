"""Counting, by language, the documents that a run keeps."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from tokenmill.arrays.documents import Documents, as_keys
from tokenmill.arrays.ragged import Array
from tokenmill.corpus.inputs import Unit
from tokenmill.dataset.losses import read_dropped
from tokenmill.flows.stages.cleaning import ScreenedCorpus
from tokenmill.storage.records import StoredFile
from tokenmill.tasks.quality import read_measures


def kept_languages(
    screened: ScreenedCorpus, dropped: Iterable[tuple[Unit, StoredFile]] | None = None
) -> dict[str, int] | None:
    """Commonest first; None without --language. A dataset, which loses copies too, gives its lists of losses."""
    if screened.languages is None:
        return None
    lists, counts = defaultdict[int, list[StoredFile]](list), Counter[str]()
    for unit, listed in dropped or ():
        lists[id(unit)].append(listed)
    for unit, file in zip(screened.corpus.units, screened.languages, strict=True):
        if file:
            table = read_measures(screened.store, file)
            listings = (read_dropped(screened.store.file(listed)) for listed in lists[id(unit)])
            losses = [np.flatnonzero(screened.gone(unit, table))] if dropped is None else _rows_like(table, listings)
            counts.update(table.ragged("language").strings())
            for rows in losses:
                counts.subtract(table.ragged("language").take(rows).strings())
    return dict(sorted((+counts).items(), key=lambda item: (-item[1], item[0])))


def _rows_like(table: Documents, listings: Iterable[Documents]) -> Iterator[Array]:
    """For each listed document, find a row with the same text, and so in the same language."""
    keys = as_keys(table.array("content_hash"))
    order = np.argsort(keys)
    return (order[keys.searchsorted(as_keys(listed.array("content_hash")), sorter=order)] for listed in listings)
