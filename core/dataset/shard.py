"""One shard: a table of encoded documents as a safetensors file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.arrays.documents import ORIGINAL_HASH, TURN, Documents
from tokenmill.arrays.ragged import Ragged
from tokenmill.arrays.tables import TableFile, Types, map_table, write_table
from tokenmill.dataset.manifest import Amount, Encoding, ShardEntry, Sidecar
from tokenmill.errors import CheckError
from tokenmill.io.hashing import sha256_file

SHARD_SCHEMA = "tokenmill.shard.v1"

_MAX_TEXT_BYTES = 1 << 40  # so that the sum for a shard fits in 64 bits
_OPTIONAL: Types = {
    "loss_mask": ("uint8", ()),
    **dict.fromkeys(("text_bytes", TURN), ("int64", ())),
    **dict.fromkeys((ORIGINAL_HASH, "normalized_hash", "rendered_hash", "cells_hash"), ("uint8", (32,))),
}


def token_dtype(vocab_size: int) -> np.dtype[Any]:
    return np.dtype(np.uint16 if vocab_size <= 2**16 else np.uint32)


def read_shard(path: Path) -> Documents:
    table = map_table(path, schema=SHARD_SCHEMA)
    for _, _, message in layout_problems(table):
        raise CheckError(f"{path}: {message}. Restore the file, or build the dataset again.")
    return table.documents()


def layout_problems(table: TableFile) -> Iterator[tuple[str, int | None, str]]:
    """Yield (check, document, message) for what makes a table no shard. Stop at the first."""
    narrow = "tokens" in table.names and table.tensor("tokens").dtype == np.uint16
    types = {"tokens": ("uint16" if narrow else "uint32", ()), "offsets": ("int64", ())}
    yield from table.problems({**types, **{name: kind for name, kind in _OPTIONAL.items() if name in table.names}})
    if "text_bytes" in table.names:
        sizes = table.tensor("text_bytes")
        for row in np.flatnonzero((sizes < 0) | (sizes > _MAX_TEXT_BYTES)):
            yield "schema", int(row), f"text_bytes holds {sizes[row]}, which is no text's length"


def describe_shard(documents: Documents, *, sha256: str, split: str, tokenizer: str) -> Sidecar:
    lengths = documents.ragged("tokens").lengths
    names, codes = documents.ragged("domain").categories()
    text_bytes = documents.array("text_bytes") if "text_bytes" in documents.columns else np.zeros(len(documents))
    totals = (np.bincount(codes, weights).astype(np.int64).tolist() for weights in (None, lengths, text_bytes))
    return Sidecar(
        format="tokenmill.sidecar.v1",
        sha256=sha256,
        split=split,
        tokenizer=tokenizer,
        documents=len(documents),
        tokens=int(lengths.sum()),
        domains={
            name: Amount(documents=n, tokens=t, text_bytes=b) for name, n, t, b in zip(names, *totals, strict=True)
        },
        lengths=np.bincount(np.frexp(np.maximum(lengths, 1))[1] - 1).tolist(),
    )


def narrow_tokens(documents: Documents, vocab_size: int) -> Documents:
    return documents.adding(tokens=narrow_ids(documents.ragged("tokens"), vocab_size))


def narrow_ids(tokens: Ragged, vocab_size: int) -> Ragged:
    """Give ids their stored type. One that would wrap around is refused."""
    dtype = token_dtype(vocab_size)
    if tokens.data.dtype == dtype:
        return tokens
    if len(tokens.data) and not 0 <= tokens.data.min() <= tokens.data.max() < vocab_size:
        raise outside_vocabulary(vocab_size)
    return Ragged(tokens.data.astype(dtype), tokens.offsets)


def outside_vocabulary(vocab_size: int) -> CheckError:
    return CheckError(f"The encoder gave an id outside the vocabulary of {vocab_size}. Check the tokenizer's files.")


def write_shard(folder: Path, documents: Documents, *, split: str, encoding: Encoding) -> tuple[ShardEntry, Sidecar]:
    """Write SPLIT/HASH.safetensors and its sidecar. The name comes from the content, so other shards never move it."""
    (folder / split).mkdir(parents=True, exist_ok=True)
    unnamed = folder / split / "unnamed"
    write_table(unnamed, narrow_tokens(documents, encoding.vocab_size).columns, schema=SHARD_SCHEMA)
    sidecar = describe_shard(documents, sha256=sha256_file(unnamed), split=split, tokenizer=encoding.tokenizer)
    stem = f"{split}/{sidecar.sha256[:20]}"
    unnamed.replace(folder / f"{stem}.safetensors")
    sidecar.write(folder / f"{stem}.json")
    entry = ShardEntry(
        file=f"{stem}.safetensors",
        sha256=sidecar.sha256,
        sidecar=f"{stem}.json",
        sidecar_sha256=sha256_file(folder / f"{stem}.json"),
        documents=sidecar.documents,
        tokens=sidecar.tokens,
    )
    return entry, sidecar
