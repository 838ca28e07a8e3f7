"""Intervals by resampling documents."""

import numpy as np

from tokenmill.arrays.ragged import Array

RESAMPLES = 1000
_MAX_BLOCKS = 2000


def resampled_totals(values: Array) -> Array | None:
    """Return [RESAMPLES, columns]: the column sums of `values` [documents, columns] under each resampling.

    All columns share the draws, so ratios between tokenizers are paired. Many documents are first summed into blocks,
    which bounds the work; that changes nothing in expectation, since documents come in the order of their hashes. One
    document gives no interval.
    """
    if len(values) < 2:
        return None
    blocks = np.add.reduceat(values, np.arange(0, len(values), -(-len(values) // _MAX_BLOCKS)))
    draws = np.random.default_rng(0).integers(len(blocks), size=(RESAMPLES, len(blocks)))
    return np.stack([column[draws].sum(axis=1) for column in blocks.T], axis=1)


def interval(samples: Array) -> list[float]:
    """Return the central 95%."""
    return [float(edge) for edge in np.percentile(samples, [2.5, 97.5])]
