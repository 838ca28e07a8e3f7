"""A corpus as growth needs it: the word counts of its `train` documents, and some of the others to measure on.

The joined result is laid out as a sample, so `find`, `purge` and `compare` know which documents a child learned from.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tokenmill.arrays.documents import ORIGINAL_HASH, Documents, as_keys, is_among
from tokenmill.arrays.ragged import Ragged
from tokenmill.arrays.tables import map_table, read_table, write_table
from tokenmill.compare.heldout import choose
from tokenmill.growth.words import ParentWords
from tokenmill.sampling import sample
from tokenmill.splits import TRAIN, SplitOptions
from tokenmill.training.counts import WordCounts, add_counts

_PART_SCHEMA = "tokenmill.counted.v1"
_TABLES_HELD = 16
_NO_HASHES = np.empty((0, 32), np.uint8)


def write_part(folder: Path, batches: Iterable[Documents], words: ParentWords, splits: SplitOptions) -> int:
    """Count a unit's documents, and return how many went in."""
    tables: list[WordCounts] = []
    origins = {"content_hash": [_NO_HASHES], "source": [_NO_HASHES]}

    def held_out() -> Iterator[Documents]:
        for batch in batches:
            is_train = splits.assign_splits(batch) == splits.split_names.index(TRAIN)
            train, rest = batch.take(np.flatnonzero(is_train)), batch.take(np.flatnonzero(~is_train))
            tables.append(words.count(train.ragged("text")))
            if len(tables) == _TABLES_HELD:
                tables[:] = [add_counts(tables)]
            for name in train.columns.keys() & {*origins, ORIGINAL_HASH}:
                origins.setdefault(name, []).append(train.array(name))
            yield rest.adding(seen=np.zeros(len(rest), bool))

    if chosen := choose(held_out(), sample.HELD_OUT_BYTES):
        write_table(folder / sample.HELD_OUT_FILE, chosen.columns, schema=_PART_SCHEMA)
    table = add_counts(tables)
    # The words lie beside their documents' hashes, under the name by which a purge knows text.
    columns = {name: np.concatenate(arrays) for name, arrays in origins.items()}
    counts = {"counts": table.counts, "hashes": table.hashes, **columns}
    write_table(folder / sample.COUNTS_FILE, {"text": table.words, **counts}, schema=_PART_SCHEMA, main="text")
    return len(columns["content_hash"])


def join_parts(folder: Path, counted: Sequence[Path], held_out: Sequence[Path]) -> WordCounts:
    """Write the sample that the parts' files add up to, and return its counts."""
    parts = [map_table(path, schema=_PART_SCHEMA) for path in counted]
    table = add_counts([WordCounts(p.ragged("text"), p.tensor("counts"), p.tensor("hashes")) for p in parts])
    table.save(folder / sample.COUNTS_FILE)
    trained = np.unique(np.concatenate([as_keys(part.tensor("content_hash")) for part in parts]))
    tables = (read_table(path, schema=_PART_SCHEMA) for path in held_out)
    # With groups, one text can lie in two splits.
    unseen = (each.take(np.flatnonzero(~is_among(as_keys(each.array("content_hash")), trained))) for each in tables)
    chosen = choose(unseen, sample.HELD_OUT_BYTES)
    text, domain = (chosen.ragged(name) if chosen else Ragged.of_bytes([]) for name in ("text", "domain"))
    sample.write_held_out(folder, text, domain)
    kept = as_keys(chosen.array("content_hash") if chosen else _NO_HASHES)
    origins = [Documents({n: part.tensor(n) for n in part.names & {"content_hash", ORIGINAL_HASH}}) for part in parts]
    edited = np.concatenate([sample.edited_among(each) for each in [*origins, *([chosen] if chosen else [])]])
    sample.write_documents(folder, trained=trained, held_out=kept, edited=edited)
    return table
