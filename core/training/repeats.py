"""Counting a part of a sample, in which a short domain's passages may stand for several each."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tokenmill.sampling.sample import read_passages, read_repeats
from tokenmill.training.counts import WordCounts, add_counts
from tokenmill.training.rules import WordRules


def count_part(rules: WordRules, path: Path) -> WordCounts:
    """Return what counting each passage as often as it is repeated would give, but read each once."""
    passages, repeats = read_passages(path), read_repeats(path)
    if repeats is None:
        return rules.count(passages)
    tables = []
    for times in np.unique(repeats).tolist():
        table = rules.count(passages.take(np.flatnonzero(repeats == times)))
        tables.append(replace(table, counts=table.counts * times, pruned_count=table.pruned_count * times))
    return add_counts(tables)
