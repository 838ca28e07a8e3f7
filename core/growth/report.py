"""Checking a child, and measuring what growth did to some text."""

from collections.abc import Iterable, Sequence

import numpy as np

from tokenmill.arrays.ragged import Ragged
from tokenmill.tokenizer.details import Change
from tokenmill.tokenizer.engine import Engine
from tokenmill.training.counts import WordCounts
from tokenmill.training.rules import BYTES_PER_BATCH

_CHECKED = 5000
_WORDS_PER_TEXT = 50
_LONGEST_CHECKED_WORD = 1000


def checked_texts(tokens: Sequence[bytes], tables: Iterable[WordCounts]) -> list[str]:
    """Return texts in which the stock libraries meet the new tokens: their own, and runs of the sources' words."""
    texts = [token.decode(errors="ignore") for token in tokens[:: len(tokens) // _CHECKED + 1]]
    for table in tables:
        rows = np.flatnonzero(table.words.lengths[:_CHECKED] <= _LONGEST_CHECKED_WORD)  # in hash order, so at random
        words = table.words.take(rows).strings()
        texts += ["".join(words[start : start + _WORDS_PER_TEXT]) for start in range(0, len(words), _WORDS_PER_TEXT)]
    return texts


def measure_change(parent: Engine, child: Engine, texts: Ragged) -> Change | None:
    """Return None for no text."""
    before = after = changed = 0
    for span in texts.spans(BYTES_PER_BATCH):
        old, new = (engine.encode(texts.slice(*span)) for engine in (parent, child))
        before, after = before + len(old.data), after + len(new.data)
        changed += sum(not np.array_equal(*rows) for rows in zip(old, new, strict=True))
    if not before:
        return None
    size = len(texts.data)
    figures = {"before": size / before, "after": size / after, "changed_share": changed / len(texts)}
    return Change(documents=len(texts), bytes=size, **{name: round(value, 4) for name, value in figures.items()})
