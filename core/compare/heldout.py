"""Choosing the text to measure on: the same documents whatever files they lie in, in bounded memory."""

from collections.abc import Iterable, Sequence

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.errors import InputError
from tokenmill.sampling.sample import Sample

MAX_DOMAINS = 1000

DOCUMENT_BYTES = 32_000
"""Of a longer document only the beginning counts, so that no one document speaks for its domain."""


def mark_seen(documents: Documents, samples: Sequence[Sample]) -> Documents:
    """Add the column `seen`: whether any of the samples trains on a passage of the document."""
    seen = np.zeros(len(documents), bool)
    for sample in samples:
        seen |= sample.trains_on(documents.array("content_hash")) | sample.trains_on(documents.original_hashes)
    return documents.adding(seen=seen)


def choose(batches: Iterable[Documents], domain_bytes: int) -> Documents | None:
    """Return each domain's unseen documents of lowest hash, up to and including the one that fills its budget.

    Only a domain with no unseen document gets seen ones. Choosing among parts and then among what they gave is the
    same as choosing among all. Returns None when there is no document.
    """
    parts: list[Documents] = []
    size = kept = 0
    for batch in filter(len, batches):
        parts.append(_shortened(batch))
        size += len(parts[-1].ragged("text").data)
        if size > 4 * max(kept, domain_bytes):
            parts = [_keep_lowest(Documents.concat(parts), domain_bytes)]
            size = kept = len(parts[0].ragged("text").data)
    return _keep_lowest(Documents.concat(parts), domain_bytes) if parts else None


def seen_domains(documents: Documents) -> list[str]:
    return documents.ragged("domain").take(np.flatnonzero(documents.array("seen"))).categories()[0]


def add_absent_domains(documents: Documents, others: Documents) -> Documents:
    """Add those of `others` whose domain `documents` lacks. The result has the columns of `others`."""
    present = set(documents.ragged("domain").strings())
    absent = np.flatnonzero([name not in present for name in others.ragged("domain").strings()])
    return Documents.concat([others.take(absent), documents])


def _shortened(documents: Documents) -> Documents:
    texts = documents.ragged("text")
    if (texts.lengths <= DOCUMENT_BYTES).all():
        return documents
    return documents.adding(text=Ragged.of_bytes([_beginning(text) for text in texts]))


def _beginning(text: Array) -> bytes:
    data = text[:DOCUMENT_BYTES].tobytes()
    return data if len(text) <= DOCUMENT_BYTES else data.decode(errors="ignore").encode()  # at a character's end


def _keep_lowest(documents: Documents, domain_bytes: int) -> Documents:
    (names, codes), seen = documents.ragged("domain").categories(), documents.array("seen")
    if len(names) > MAX_DOMAINS:
        raise InputError(
            f"Over {MAX_DOMAINS:,} domains are too many to measure one by one. Use a coarser --domain-field."
        )
    keys = np.column_stack([codes.astype(">u4").view(np.uint8).reshape(-1, 4), seen, documents.array("content_hash")])
    order = np.unique(keys.view("S37")[:, 0], return_index=True)[1]  # a repeated document counts once
    sizes, codes, seen = documents.ragged("text").lengths[order], codes[order], seen[order]
    before, firsts = np.cumsum(sizes) - sizes, np.searchsorted(codes, codes)
    return documents.take(order[(before - before[firsts] < domain_bytes) & (seen == seen[firsts])])
