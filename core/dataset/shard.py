"""One shard: a table of encoded documents as a safetensors file.

A ragged column NAME is the two tensors NAME and NAME_offsets. `tokens` and `loss_mask` share `offsets`.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.arrays.documents import Column, Documents
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.arrays.tensors import map_tensors, write_tensors
from tokenmill.dataset.manifest import Amount, Encoding, ShardEntry, Sidecar
from tokenmill.errors import CheckError
from tokenmill.io.hashing import sha256_file

SHARD_SCHEMA = "tokenmill.shard.v1"

_PER_TOKEN = ("tokens", "loss_mask")
_STANDARD = {
    "content_hash": ("uint8", (32,)),
    "source": ("uint8", (32,)),
    "record": ("int64", ()),
    **dict.fromkeys(("domain", "group", "id"), ("uint8", ())),
    **dict.fromkeys(("domain_offsets", "group_offsets", "id_offsets"), ("int64", ())),
}


def token_dtype(vocab_size: int) -> np.dtype[Any]:
    return np.dtype(np.uint16 if vocab_size <= 2**16 else np.uint32)


def _offsets_name(column: str) -> str:
    return "offsets" if column in _PER_TOKEN else f"{column}_offsets"


def write_table(path: Path, documents: Documents, *, schema: str) -> None:
    tensors = {}
    for name, column in documents.columns.items():
        if isinstance(column, Ragged):
            tensors[name], tensors[_offsets_name(name)] = column.data, column.offsets
        else:
            tensors[name] = column
    write_tensors(path, tensors, schema=schema)


def as_table(tensors: Mapping[str, Array]) -> Documents:
    """Pair each ragged tensor with its offsets."""
    columns: dict[str, Column] = {}
    for name, tensor in tensors.items():
        if not name.endswith("offsets"):
            offsets = tensors.get(_offsets_name(name))
            columns[name] = tensor if offsets is None else Ragged(tensor, offsets)
    return Documents(columns)


def layout_problems(tensors: Mapping[str, Array]) -> Iterator[tuple[str, int | None, str]]:
    """Yield (check, document, message) for what would make a table unsafe to index. Stop at the first."""
    for name, (dtype, row_shape) in _STANDARD.items():
        if name not in tensors:
            yield "schema", None, f"the tensor {name} is missing"
        elif tensors[name].dtype != dtype or tensors[name].ndim == 0 or tensors[name].shape[1:] != row_shape:
            yield "schema", None, f"{name} is {tensors[name].dtype} {list(tensors[name].shape)}, which is not its type"
    count = len(tensors["content_hash"])
    for name, column in as_table(tensors).columns.items():
        if not isinstance(column, Ragged):
            if column.shape[:1] != (count,):
                yield "schema", None, f"{name} does not have one row for each of the {count} documents"
            continue
        offsets, label = column.offsets, _offsets_name(name)
        if column.data.ndim != 1 or offsets.dtype != np.int64 or offsets.shape != (count + 1,):
            yield "schema", None, f"{name} must be flat, and {label} int64 with {count + 1} entries"
        elif offsets[0] != 0 or offsets[-1] != len(column.data):
            yield "offsets", None, f"{label} runs from {offsets[0]} to {offsets[-1]}; {name} has {len(column.data)}"
        elif len(backward := np.flatnonzero(offsets[1:] < offsets[:-1])):
            yield "offsets", int(backward[0]), f"{label} runs backward"


def read_table(path: Path, *, schema: str) -> Documents:
    """Map a table, read-only."""
    tensors = map_tensors(path, schema=schema)
    for _, _, message in layout_problems(tensors):
        raise CheckError(f"{path}: {message}. Restore the file, or build the dataset again.")
    return as_table(tensors)


def read_shard(path: Path) -> Documents:
    return read_table(path, schema=SHARD_SCHEMA)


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
    """Give `tokens` its stored type. An id that would wrap around is refused."""
    tokens, dtype = documents.ragged("tokens"), token_dtype(vocab_size)
    if tokens.data.dtype == dtype:
        return documents
    if len(tokens.data) and not 0 <= tokens.data.min() <= tokens.data.max() < vocab_size:
        raise CheckError(f"The encoder gave an id outside the vocabulary of {vocab_size}. Check the tokenizer's files.")
    return documents.adding(tokens=Ragged(tokens.data.astype(dtype), tokens.offsets))


def write_shard(folder: Path, documents: Documents, *, split: str, encoding: Encoding) -> tuple[ShardEntry, Sidecar]:
    """Write SPLIT/HASH.safetensors and its sidecar. The name comes from the content, so other shards never move it."""
    (folder / split).mkdir(parents=True, exist_ok=True)
    unnamed = folder / split / "unnamed"
    write_table(unnamed, narrow_tokens(documents, encoding.vocab_size), schema=SHARD_SCHEMA)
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
