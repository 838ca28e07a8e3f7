"""Text and tokenizers small enough to measure by hand."""

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Ragged
from tokenmill.tokenizer.engine import Engine
from tokenmill.tokenizer.layout import Extras, new_piece_model
from tokenmill.tokenizer.model import Normalization


def table(seen=(), **domains):
    rows = [(domain, text) for domain, texts in domains.items() for text in texts]
    texts = Ragged.of_strings(text for _, text in rows)
    return Documents(
        {
            "content_hash": texts.sha256(),
            "domain": Ragged.of_strings(domain for domain, _ in rows),
            "source": np.zeros((len(rows), 32), np.uint8),
            "record": np.arange(1, len(rows) + 1),
            "text": texts,
            "seen": np.array([text in seen for _, text in rows]),
        }
    )


def engine(*pieces, byte_fallback=True):
    options = {"byte_fallback": byte_fallback, "normalization": Normalization(), "extras": Extras()}
    return Engine(new_piece_model("unigram", pieces, [-1.0] * len(pieces), **options))
