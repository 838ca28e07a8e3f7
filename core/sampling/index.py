"""The two passes over a unit: first a key for every passage, then the text of those that were chosen.

An index is a small fraction of the text, and depends on no quota and no list of dropped documents. So choosing
over a whole corpus needs little memory, and a change of weights reads no file twice.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.arrays.tables import map_table, write_table
from tokenmill.corpus.domains import OTHER
from tokenmill.corpus.inputs import Unit
from tokenmill.corpus.options import ChatFields, ReadOptions
from tokenmill.corpus.read import read_documents
from tokenmill.corpus.tally import Tally
from tokenmill.sampling.passages import cut_passages, passage_keys
from tokenmill.splits import SplitOptions

INDEX_SCHEMA = "tokenmill.sample-index.v1"
CHOSEN_SCHEMA = "tokenmill.sample-chosen.v1"
CHOSEN_PREFIX = "chosen"

_FILE_BYTES = 32 << 20


@dataclass(frozen=True)
class Recipe:
    """All that decides an index. A document's pool is twice its domain's place in `domains`, plus 1 if held out."""

    reading: ReadOptions
    chat_fields: ChatFields
    splits: SplitOptions
    domains: tuple[str, ...]
    passage_bytes: int
    seed: int

    def identity(self) -> list[object]:
        reading = self.reading.model_dump(mode="json")
        return [reading, self.chat_fields, self.splits.splits, self.domains, self.passage_bytes, self.seed]


class Indexed(NamedTuple):
    passages: int
    domains: list[str]
    """The domains that have a document here."""
    unweighted: int
    """Documents whose domain is none of the recipe's, and which are sampled as "other"."""


def write_index(folder: Path, unit: Unit, recipe: Recipe, tally: Tally) -> Indexed:
    """Write tables with a row for each document: `content_hash`, `source`, `pool`, and its passages' `keys`."""
    places = {name: place for place, name in enumerate(recipe.domains)}
    passages, unweighted, seen = 0, 0, set[int]()

    def tables() -> Iterator[Documents]:
        nonlocal passages, unweighted
        for documents, cut in _cut_documents(unit, recipe, tally):
            names, codes = documents.ragged("domain").categories()
            domains = np.array([places.get(name, places[OTHER]) for name in names], np.int32)[codes]
            pools = 2 * domains + (recipe.splits.assign_splits(documents) > 0)
            keys = Ragged(passage_keys(cut, recipe.seed), cut.offsets.searchsorted(documents.ragged("text").offsets))
            passages += len(cut)
            unweighted += int(np.array([name not in places for name in names])[codes].sum())
            seen.update(np.unique(domains).tolist())
            yield documents.without("domain", "group", "id", "record", "text").adding(pool=pools, keys=keys)

    _write_tables(folder, "index", tables(), INDEX_SCHEMA)
    return Indexed(passages, [recipe.domains[place] for place in sorted(seen)], unweighted)


def read_index(path: Path) -> Documents:
    return map_table(path, schema=INDEX_SCHEMA).documents()


def write_chosen(folder: Path, unit: Unit, recipe: Recipe, index: Sequence[Path], chosen: Array) -> None:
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
        for _, cut in _cut_documents(unit, recipe, Tally()):
            rows = np.flatnonzero(chosen[start : start + len(cut)])
            yield described.slice(done, done + len(rows)).adding(text=cut.take(rows))
            start, done = start + len(cut), done + len(rows)
            if done == len(described):
                return

    _write_tables(folder, CHOSEN_PREFIX, tables(), CHOSEN_SCHEMA)


def read_chosen(path: Path) -> Documents:
    return map_table(path, schema=CHOSEN_SCHEMA).documents()


def _cut_documents(unit: Unit, recipe: Recipe, tally: Tally) -> Iterator[tuple[Documents, Ragged]]:
    for documents in read_documents(unit, recipe.reading, tally, recipe.chat_fields):
        yield documents, cut_passages(documents.ragged("text"), recipe.passage_bytes)


def _write_tables(folder: Path, prefix: str, tables: Iterable[Documents], schema: str) -> None:
    """Join tables into files of bounded size, since a compressed file is one unit however large it is."""
    for number, joined in enumerate(_joined(tables)):
        write_table(folder / f"{prefix}-{number:06}.safetensors", joined.columns, schema=schema)


def _joined(tables: Iterable[Documents]) -> Iterator[Documents]:
    waiting: list[Documents] = []
    size = 0
    for table in filter(len, tables):
        waiting.append(table)
        size += sum(c.data.nbytes if isinstance(c, Ragged) else c.nbytes for c in table.columns.values())
        if size >= _FILE_BYTES:
            yield Documents.concat(waiting)
            waiting, size = [], 0
    if waiting:
        yield Documents.concat(waiting)
