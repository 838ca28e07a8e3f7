"""What a child's new tokens were to its parent."""

import numpy as np

from tokenmill.arrays.ragged import Ragged
from tokenmill.errors import InputError
from tokenmill.tokenizer.model import Model
from tokenmill.tokenizer.vocabulary import vocabulary_of
from tokenmill.training.continuing import segment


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
