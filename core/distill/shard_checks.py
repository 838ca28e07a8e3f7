"""The rules for the tensors of one D2 shard."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from tokenmill.arrays.ragged import Array
from tokenmill.arrays.tensor_layout import NUMPY_TYPES, map_file
from tokenmill.distill.format import SHARD_SCHEMA, D2Config, SequenceEntry, sequence_index, tensor_shapes, tokens_sha256

_INDEX_COLUMNS = ("tok_off", "L", "gen", "r0", "row_off", "nr", "span_off", "ns")
_INTEGERS = {name for name in NUMPY_TYPES if name[0] in "IU"}
_ROUNDING = 1e-3  # a writer that takes 1 - sum(p) in low precision lands a little outside [0, 1]


def shard_problems(
    path: Path, split: str, config: D2Config | None, requests: Sequence[SequenceEntry] | None
) -> Iterator[str]:
    """Yield each rule that a shard breaks. Without its sidecar's constants and sequences, only the header is checked.

    Raises CheckError if the file is not safetensors at all.
    """
    memory, layout = map_file(path)
    if layout.metadata != (wanted := {"schema": SHARD_SCHEMA, "split": split}):
        yield f"its metadata must be exactly {wanted}, not {layout.metadata}"
    if config is None or requests is None:
        return
    index = sequence_index([r.L for r in requests], [r.gen_start for r in requests], config.W)
    tensors = {}
    for name, (dtype, shape) in tensor_shapes(index, config).items():
        found = layout.tensors.get(name)
        if found is None:
            yield f"tensor {name} is missing"
            continue
        typed = found.dtype in (_INTEGERS if name == "top_ids" else {dtype})
        if not typed:
            yield f"tensor {name} has the type {found.dtype}, not {'an integer type' if name == 'top_ids' else dtype}"
        if found.shape != shape:
            yield f"tensor {name} has the shape {list(found.shape)}, but the sidecar implies {list(shape)}"
        elif typed:
            tensors[name] = found.view(memory)
    for number, request in enumerate(requests):
        for problem in _sequence_problems(tensors, number, index[number].tolist(), request, config):
            yield f"sequence {request.seq_id!r}: {problem}"


def _sequence_problems(
    tensors: Mapping[str, Array], number: int, row: list[int], request: SequenceEntry, config: D2Config
) -> Iterator[str]:
    """Check one sequence in those tensors that have the right type and shape. `row` is what its index row must be."""
    token_at, length, _, first_row, row_at, rows, span_at, span = row
    generated = slice(span_at, span_at + span)
    if "seq_index" in tensors:
        for column, found, wanted in zip(_INDEX_COLUMNS, tensors["seq_index"][number].tolist(), row, strict=True):
            if found != wanted:
                yield f"seq_index has {column} = {found}, but the sidecar implies {wanted}"
    if "tokens" in tensors:
        tokens = tensors["tokens"][token_at : token_at + length]
        if tokens_sha256(tokens) != request.tokens_sha256:
            yield "its tokens do not match tokens_sha256"
        if not _within(tokens, 0, config.vocab_size - 1):
            yield f"tokens has an id outside the vocabulary of {config.vocab_size:,}"
    if "row_pos" in tensors:
        positions = tensors["row_pos"][row_at : row_at + rows]
        if not np.array_equal(positions, np.arange(first_row, length)):
            yield f"row_pos does not count from {first_row} to {length - 1}"
    if "top_ids" in tensors and not _within(tensors["top_ids"][generated], 0, config.vocab_size - 1):
        yield f"top_ids has an id outside the vocabulary of {config.vocab_size:,}"
    if "top_lp" in tensors and np.isnan(tensors["top_lp"][generated]).any():
        yield "top_lp holds NaN"
    if "resid" in tensors and not _within(tensors["resid"][generated], -_ROUNDING, 1 + _ROUNDING):
        yield "resid is not a probability"


def _within(values: Array, low: float, high: float) -> bool:
    return low <= values.min().item() and bool(values.max().item() <= high)
