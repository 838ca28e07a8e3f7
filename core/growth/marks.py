"""Split patterns that cut a word at every combining mark, as gpt2's does.

Under one, no token for Hindi, Thai or Tamil can be longer than a syllable, however many are added. So words are
counted with their marks, and a child that learns from such text takes the variant of the pattern that keeps them.
Text without marks is split the same by both.
"""

from dataclasses import replace

import numpy as np

from tokenmill.tokenizer.model import MergeModel, Model
from tokenmill.tokenizer.text.patterns import WITH_MARKS
from tokenmill.tokenizer.text.split import split_words
from tokenmill.training.counts import WordCounts

_NOTABLE_SHARE = 0.05


def settle_marks(parent: Model, table: WordCounts, join: bool | None) -> tuple[Model, WordCounts]:
    """Return the model to grow, and the counts of its words.

    Unless `join` decides, marks are joined when a notable share of the text lies in words that would be cut.
    """
    if not isinstance(parent, MergeModel) or parent.split not in WITH_MARKS:
        return parent, table
    parts = split_words(table.words, parent.split)
    cuts = np.diff(np.searchsorted(parts.offsets, table.words.offsets))
    sizes = table.counts * table.words.lengths
    if join is None:
        join = bool(sizes[cuts > 1].sum() > _NOTABLE_SHARE * sizes.sum())
    if not join:
        return parent, WordCounts.of(parts, np.repeat(table.counts, cuts))
    pipeline = {key: step for key, step in parent.settings.pipeline.items() if key != "pre_tokenizer"}
    return replace(parent, split=WITH_MARKS[parent.split], settings=replace(parent.settings, pipeline=pipeline)), table
