"""Counting ids, against a plain reference."""

import random
from collections import Counter

import numpy as np
import pytest

from tokenmill import CheckError
from tokenmill.arrays.ragged import Ragged
from tokenmill.compare.usage import Usage


@pytest.mark.parametrize("seed", range(20))
def test_counts_and_documents_are_exact_in_any_batches(seed):
    rng = random.Random(seed)
    size = rng.choice([1, 7, 70_000])
    rows = [rng.choices([0, size // 2, size - 1], k=rng.randint(0, 5)) for _ in range(rng.randint(0, 30))]
    copies, usage, cut = np.array([rng.random() < 0.3 for _ in rows], bool), Usage(size), rng.randint(0, len(rows))
    continues = np.array([rng.random() < 0.3 for _ in rows], bool)
    documents = Ragged.of_rows(rows, np.uint16 if size < 2**16 else np.uint32)
    for start, stop in ((0, cut), (cut, len(rows))):
        usage.add(documents.slice(start, stop), copies[start:stop], continues[start:stop])
    counts = Counter(token for row in rows for token in row)
    held = {(token, sum(~continues[: at + 1])) for at, row in enumerate(rows) if not copies[at] for token in row}
    holders = Counter(token for token, _ in held)
    for found, expected in ((usage.counts, counts), (usage.documents, holders)):
        assert {token: found[token] for token in np.flatnonzero(found)} == expected


@pytest.mark.parametrize("wrong", [-1, 5])
def test_an_id_outside_the_vocabulary_is_refused(wrong):
    with pytest.raises(CheckError, match="outside the vocabulary"):
        Usage(5).add(Ragged.of_rows([[1, wrong]], np.int32), np.zeros(1, bool), np.zeros(1, bool))
