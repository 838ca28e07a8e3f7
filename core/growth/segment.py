"""Encoding single words and tokens with a model that is only in memory."""

from dataclasses import replace

import numpy as np

from tokenmill.arrays.ragged import Ragged
from tokenmill.errors import InputError
from tokenmill.tokenizer.encode.fast import FastEncoder
from tokenmill.tokenizer.engine import Engine
from tokenmill.tokenizer.model import MergeModel, Model, Normalization
from tokenmill.tokenizer.vocabulary import vocabulary_of


def segment(model: Model, words: Ragged) -> Ragged:
    """Return each row's ids, with no splitting or normalising. Rows for a byte-level model need not be UTF-8."""
    if isinstance(model, MergeModel):
        return FastEncoder(replace(model, split=None, whole_words=False), model.tokens).encode(words)
    return Engine(replace(model, normalization=Normalization())).encode(words)


def old_pieces(parent: Model, child: Model) -> Ragged:
    """Return the parent's ids for each token that the child added; for a control token, those of its name."""
    old, new = vocabulary_of(parent).tokens, vocabulary_of(child).tokens
    if parent.model_type != child.model_type or new[: len(old)] != old:
        raise InputError(
            "The ids of --from do not all mean the same in --to, so the checkpoint's rows would not fit it. Give --to "
            "a tokenizer that `tokenmill grow` made from --from."
        )
    if len(new) == len(old):
        raise InputError("--to has no more ids than --from, so there is nothing to add. Check the two references.")
    pieces = segment(parent, Ragged.of_bytes(new[len(old) :]))
    # A name that is made only of bytes which the parent drops has no pieces, and starts as id 0 does.
    return Ragged.of_rows([row if len(row) else [0] for row in pieces], np.int64)
