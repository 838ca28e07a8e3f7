"""The gate's figures: how a candidate compresses each domain, against the tokenizer that it would replace."""

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array
from tokenmill.compare.bootstrap import interval, resampled_totals
from tokenmill.compare.probe import by_domain
from tokenmill.json_records import JsonRecord
from tokenmill.tokenizer.engine import Engine


class Verdict(JsonRecord):
    """One domain's bytes per token with each tokenizer. `interval` is that of the change."""

    documents: int
    bytes: int
    current: float
    candidate: float
    change_percent: float
    interval: list[float] | None
    passed: bool
    held_out: bool = True


def judge(candidate: Engine, current: Engine, documents: Documents, max_regression: float) -> dict[str, Verdict]:
    """Return each domain's figures. It passes unless its bytes per token fall by more than `max_regression` percent."""
    grouped = by_domain(documents)
    counts = (engine.encode(grouped.texts).lengths for engine in (candidate, current))
    columns = np.column_stack([grouped.texts.lengths, *counts])
    return {name: judge_counts(columns[rows], max_regression) for name, rows in grouped.rows().items()}


def judge_counts(columns: Array, max_regression: float = 0) -> Verdict:
    """`columns` has each document's bytes, and its tokens with the candidate and with the current tokenizer."""
    size, candidate, current = np.maximum(columns.sum(axis=0), 1).tolist()
    samples = resampled_totals(columns[:, 1:])
    return Verdict(
        documents=len(columns),
        bytes=size,
        current=size / current,
        candidate=size / candidate,
        change_percent=100 * (current - candidate) / candidate,
        interval=None if samples is None else interval(100 * samples[:, 1] / np.maximum(samples[:, 0], 1) - 100),
        passed=100 * (candidate - current) <= max_regression * candidate,
    )
