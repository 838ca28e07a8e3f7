"""The gate's figures: how a candidate compresses each domain, against the tokenizer that it would replace."""

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array
from tokenmill.compare.bigram import text_bits
from tokenmill.compare.bootstrap import interval, resampled_totals
from tokenmill.compare.options import Metric
from tokenmill.compare.probe import by_domain
from tokenmill.errors import InputError
from tokenmill.json_records import JsonRecord
from tokenmill.tokenizer.engine import Engine


class Verdict(JsonRecord):
    """One domain's figure with each tokenizer. A positive change is for the better, and `interval` is the change's."""

    documents: int
    bytes: int
    current: float
    candidate: float
    change_percent: float
    interval: list[float] | None
    passed: bool
    held_out: bool = True


def judge(
    candidate: Engine, current: Engine, documents: Documents, max_regression: float, metric: Metric = "bytes_per_token"
) -> dict[str, Verdict]:
    """Return each domain's figures. It passes unless it is worse by more than `max_regression` percent."""
    grouped = by_domain(documents)
    texts, by_bits = grouped.texts, metric == "bits_per_byte"
    costs = []
    for engine in (candidate, current):
        ids = engine.encode(texts)
        if (cost := text_bits(engine, texts, ids, grouped.folds) if by_bits else ids.lengths) is None:
            raise InputError("Bits per byte need two held-out documents or more. Add text, or leave out --gate-metric.")
        costs.append(cost)
    columns, decide = np.column_stack([texts.lengths, *costs]), judge_bits if by_bits else judge_counts
    return {name: decide(columns[rows], max_regression) for name, rows in grouped.rows().items()}


def judge_bits(columns: Array, max_regression: float = 0) -> Verdict:
    """`columns` has each document's bytes, and its bits with the candidate and with the current tokenizer."""
    size, candidate, current = columns.sum(axis=0).tolist()
    samples, saved = resampled_totals(columns[:, 1:]), 100 * (current - candidate) / current
    return Verdict(
        documents=len(columns),
        bytes=int(size),
        current=current / size,
        candidate=candidate / size,
        change_percent=saved,
        interval=None if samples is None else interval(100 - 100 * samples[:, 0] / samples[:, 1]),
        passed=-saved <= max_regression,
    )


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
