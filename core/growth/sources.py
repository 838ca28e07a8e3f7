"""Several sources' counts as one table, and which source each new token is owed to."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tokenmill.arrays.ragged import Ragged
from tokenmill.errors import InputError, suggest
from tokenmill.training.counts import WordCounts
from tokenmill.training.lattice import Trie

_MAX_WEIGHTED_BYTES = 2.0**61  # every sum of counts then fits in int64


def check_weights(weights: Mapping[str, float], sources: Sequence[str]) -> None:
    for name in sorted(weights.keys() - set(sources)):
        raise InputError(f'--weights names "{name}", which is not one of the sources.{suggest(name, sources)}')


def weigh(tables: Mapping[str, WordCounts], weights: Mapping[str, float], min_frequency: int) -> dict[str, WordCounts]:
    """Scale the counts so that each source's share of the text is its share of the weights. With none, keep them.

    Counts only go up, so a large source loses no detail. A word below `min_frequency` is not scaled, or it would pass.
    """
    names = sorted(name for name, table in tables.items() if len(table))
    sizes = {name: float((tables[name].counts * tables[name].words.lengths).sum()) for name in names}
    shares = {name: weights.get(name, 1.0) if weights else sizes[name] for name in names}
    scale = max((sizes[name] / shares[name] for name in names), default=1.0)
    if not scale * math.fsum(shares.values()) < _MAX_WEIGHTED_BYTES:
        raise InputError("The weights are too far apart to count with. Bring them closer, or leave a source out.")
    weighted = dict(tables)
    for name in names if weights else ():
        counts = tables[name].counts
        scaled = np.rint(counts * (scale * shares[name] / sizes[name])).astype(np.int64)
        weighted[name] = replace(tables[name], counts=np.where(counts < min_frequency, counts, scaled))
    return weighted


def credit(tokens: Sequence[bytes], tables: Mapping[str, WordCounts]) -> dict[str, int]:
    """Count for each source the tokens whose text occurs most in it; on a tie, in the first by name."""
    names = sorted(tables)
    if len(names) < 2 or not tokens:
        return dict.fromkeys(names, len(tokens))
    spelled = Ragged.of_bytes(tokens)
    trie = Trie.of(spelled)
    shorter = trie.lattice(spelled, proper=True).data[spelled.offsets[:-1]]
    most, owners = np.zeros(len(tokens), np.int64), np.zeros(len(tokens), np.int64)
    for number, name in enumerate(names):
        table, found = tables[name], np.zeros(len(tokens) + 1, np.int64)  # the last entry takes "no token"
        for span in table.words.spans(1 << 20):
            longest = trie.lattice(table.words.slice(*span))
            np.add.at(found, longest.data, np.repeat(table.counts[slice(*span)], longest.lengths))
        for length in np.unique(spelled.lengths)[::-1]:  # where a token starts, so do the tokens that begin it
            rows = np.flatnonzero(spelled.lengths == length)
            np.add.at(found, shorter[rows], found[rows])
        owners[found[:-1] > most] = number
        most = np.maximum(most, found[:-1])
    return dict(zip(names, np.bincount(owners, minlength=len(names)).tolist(), strict=True))
