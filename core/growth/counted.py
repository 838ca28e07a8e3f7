"""A corpus as growth needs it: the word counts of its `train` documents, and some of the others to measure on.

The joined result is laid out as a sample, so `find`, `purge` and `compare` know which documents a child learned from.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.arrays.documents import Documents, as_keys
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.arrays.tables import map_table, read_table, write_table
from tokenmill.compare.heldout import choose
from tokenmill.corpus.inputs import Unit
from tokenmill.corpus.options import ChatFields, ReadOptions
from tokenmill.corpus.read import read_documents
from tokenmill.corpus.tally import Tally
from tokenmill.growth.words import ParentWords
from tokenmill.sampling import sample
from tokenmill.sampling.choose import is_among
from tokenmill.splits import TRAIN, SplitOptions
from tokenmill.training.counts import WordCounts, add_counts

COUNTS_FILE = f"{sample.PASSAGES_PREFIX}_counted.safetensors"
HELD_OUT_BYTES = 1 << 20  # for each domain

_PART_SCHEMA = "tokenmill.counted.v1"
_TABLES_HELD = 16
_NO_HASHES = np.empty((0, 32), np.uint8)


@dataclass(frozen=True)
class Counting:
    """All that shapes a unit's part."""

    words: ParentWords
    reading: ReadOptions
    chat: ChatFields
    splits: SplitOptions

    def identity(self) -> Any:
        return [self.words.identity(), self.reading.model_dump(mode="json"), self.chat, self.splits.splits]


def write_part(folder: Path, unit: Unit, counting: Counting, dropped: Mapping[str, Array], tally: Tally) -> int:
    """Count a unit, and return how many documents went in. `dropped` has each reason's sorted hashes."""
    tables: list[WordCounts] = []
    origins = {"content_hash": [_NO_HASHES], "source": [_NO_HASHES]}

    def held_out() -> Iterator[Documents]:
        for batch in _kept(read_documents(unit, counting.reading, tally, counting.chat), dropped, tally):
            is_train = counting.splits.assign_splits(batch) == counting.splits.split_names.index(TRAIN)
            train, rest = batch.take(np.flatnonzero(is_train)), batch.take(np.flatnonzero(~is_train))
            tables.append(counting.words.count(train.ragged("text")))
            if len(tables) == _TABLES_HELD:
                tables[:] = [add_counts(tables)]
            for name, arrays in origins.items():
                arrays.append(train.array(name))
            yield rest.adding(seen=np.zeros(len(rest), bool))

    if chosen := choose(held_out(), HELD_OUT_BYTES):
        write_table(folder / sample.HELD_OUT_FILE, chosen.columns, schema=_PART_SCHEMA)
    table = add_counts(tables)
    # The words lie beside their documents' hashes, under the name by which a purge knows text.
    columns = {name: np.concatenate(arrays) for name, arrays in origins.items()}
    words = {"counts": table.counts, "hashes": table.hashes, **columns}
    write_table(folder / COUNTS_FILE, {"text": table.words, **words}, schema=_PART_SCHEMA, main="text")
    return len(columns["content_hash"])


def _kept(batches: Iterable[Documents], dropped: Mapping[str, Array], tally: Tally) -> Iterator[Documents]:
    for batch in batches:
        for reason, hashes in dropped.items():
            lost = is_among(as_keys(batch.array("content_hash")), hashes)
            for source, count in Counter(map(bytes, batch.array("source")[lost])).items():
                tally.drop(source.hex(), reason, count)
            batch = batch.take(np.flatnonzero(~lost)) if lost.any() else batch
        yield batch


def join_parts(folder: Path, counted: Sequence[Path], held_out: Sequence[Path]) -> WordCounts:
    """Write the sample that the parts' files add up to, and return its counts."""
    parts = [map_table(path, schema=_PART_SCHEMA) for path in counted]
    table = add_counts([WordCounts(p.ragged("text"), p.tensor("counts"), p.tensor("hashes")) for p in parts])
    table.save(folder / COUNTS_FILE)
    trained = np.unique(np.concatenate([as_keys(part.tensor("content_hash")) for part in parts]))
    tables = (read_table(path, schema=_PART_SCHEMA) for path in held_out)
    # With groups, one text can lie in two splits.
    unseen = (each.take(np.flatnonzero(~is_among(as_keys(each.array("content_hash")), trained))) for each in tables)
    chosen = choose(unseen, HELD_OUT_BYTES)
    text, domain = (chosen.ragged(name) if chosen else Ragged.of_bytes([]) for name in ("text", "domain"))
    sample.write_held_out(folder, text, domain)
    kept = as_keys(chosen.array("content_hash") if chosen else _NO_HASHES)
    sample.write_documents(folder, trained=trained, held_out=kept)
    return table
