"""Fitting a conversation into --max-length."""

from collections.abc import Sequence

import numpy as np

from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.chat.formatter import Formatter, Prepared
from tokenmill.chat.tokenizing import Encoded


def truncate(
    formatter: Formatter, prepared: Prepared, turns: Sequence[int], mask: Array, limit: int, *, closed: bool
) -> tuple[Encoded, str] | None:
    """Return the shortened conversation and what was done to it, or None when nothing trained would be left.

    `turns` are the trained turns and `mask` the whole conversation's. The longest beginning that ends with a trained
    turn is rendered again, since a template may write a last turn differently. Only where even the first trained turn
    does not fit is it cut; it gets no stop token, which would teach the model to stop in mid-sentence.
    """
    fitting = int(np.count_nonzero(mask[:limit] > mask[1 : limit + 1]))
    for count in range(min(max(fitting, 1), len(turns)), 0, -1):
        first = prepared.first(turns[count - 1] + 1)
        masked = formatter.mask(first, turns[:count])
        encoded = formatter.tokenizer.encode([(formatter.closed(first, masked) if closed else masked).text])
        if len(encoded.tokens.data) <= limit:
            return encoded, "turns_removed"
    if not encoded.mask.data[:limit].any():
        return None
    tokens, kept = (Ragged.of_rows([column.data[:limit]], column.data.dtype) for column in encoded[:2])
    return formatter.tokenizer.spelled(tokens, kept), "answer_cut"
