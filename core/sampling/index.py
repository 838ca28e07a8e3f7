"""The two passes over a unit: first a key for every passage, then the text of those that were chosen.

An index is a small fraction of the text, and depends on no quota and no list of dropped documents. So choosing
over a whole corpus needs little memory, and a change of weights reads no file twice.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.partitions import in_lots
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.arrays.tables import map_table, write_table
from tokenmill.cleaning.python_filter import UNSTEADY
from tokenmill.corpus.domains import OTHER
from tokenmill.errors import InputError
from tokenmill.sampling.passages import cut_passages, passage_keys
from tokenmill.splits import SplitOptions

INDEX_SCHEMA = "tokenmill.sample-index.v1"
CHOSEN_SCHEMA = "tokenmill.sample-chosen.v1"
CHOSEN_PREFIX = "chosen"

_FILE_BYTES = 32 << 20


@dataclass(frozen=True)
class IndexRules:
    """All that decides an index. A document's pool is twice its domain's place in `domains`, plus 1 if held out."""

    splits: SplitOptions
    domains: tuple[str, ...]
    passage_bytes: int
    seed: int


def write_index(folder: Path, batches: Iterable[Documents], rules: IndexRules) -> tuple[int, list[str], int]:
    """Write tables with a row for each document: `content_hash`, `source`, `pool`, and its passages' `keys`.

    Return the number of passages, the domains met, and the number of documents whose domain is none of the rules'.
    """
    places = {name: place for place, name in enumerate(rules.domains)}
    passages, unweighted, seen = 0, 0, set[int]()

    def tables() -> Iterator[Documents]:
        nonlocal passages, unweighted
        for documents in batches:
            cut = cut_passages(documents.ragged("text"), rules.passage_bytes)
            names, codes = documents.ragged("domain").categories()
            domains = np.array([places.get(name, places[OTHER]) for name in names], np.int32)[codes]
            pools = 2 * domains + (rules.splits.assign_splits(documents) > 0)
            keys = Ragged(passage_keys(cut, rules.seed), cut.offsets.searchsorted(documents.ragged("text").offsets))
            passages += len(cut)
            unweighted += int(np.array([name not in places for name in names])[codes].sum())
            seen.update(np.unique(domains).tolist())
            yield documents.without("domain", "group", "id", "record", "text").adding(pool=pools, keys=keys)

    _write_tables(folder, "index", tables(), INDEX_SCHEMA)
    return passages, [rules.domains[place] for place in sorted(seen)], unweighted


def read_index(path: Path) -> Documents:
    return map_table(path, schema=INDEX_SCHEMA).documents()


def write_chosen(
    folder: Path, batches: Iterable[Documents], rules: IndexRules, index: Sequence[Path], chosen: Array
) -> None:
    """Write tables with a row for each passage marked in `chosen`: `text`, `key`, `pool`, its document's hash."""
    picked, start = [], 0
    for table in map(read_index, index):
        keys = table.ragged("keys")
        rows = np.flatnonzero(chosen[start : start + len(keys.data)])
        owners = table.without("keys", "source").take(keys.offsets.searchsorted(rows, "right") - 1)
        picked.append(owners.adding(key=keys.data[rows]))
        start += len(keys.data)
    described = Documents.concat(picked)

    def tables() -> Iterator[Documents]:
        start, done = 0, 0
        for documents in batches:
            cut = cut_passages(documents.ragged("text"), rules.passage_bytes)
            rows = np.flatnonzero(chosen[start : start + len(cut)])
            passages = described.slice(done, done + len(rows)).adding(text=cut.take(rows))
            if not np.array_equal(passage_keys(passages.ragged("text"), rules.seed), passages.array("key")):
                break
            yield passages
            start, done = start + len(cut), done + len(rows)
            if done == len(described):
                return
        raise InputError(UNSTEADY)

    _write_tables(folder, CHOSEN_PREFIX, tables(), CHOSEN_SCHEMA)


def read_chosen(path: Path) -> Documents:
    return map_table(path, schema=CHOSEN_SCHEMA).documents()


def _write_tables(folder: Path, prefix: str, tables: Iterable[Documents], schema: str) -> None:
    """Join tables into files of bounded size, since a compressed file is one unit however large it is."""
    for number, lot in enumerate(in_lots(filter(len, tables), _FILE_BYTES - 1, _size)):  # a file ends on reaching it
        write_table(folder / f"{prefix}-{number:06}.safetensors", Documents.concat(lot).columns, schema=schema)


def _size(table: Documents) -> int:
    return sum(c.data.nbytes if isinstance(c, Ragged) else c.nbytes for c in table.columns.values())
