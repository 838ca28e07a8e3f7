"""Writes D2 shards. Every shape is known beforehand, so each batch goes straight to its place in the file."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from tokenmill import progress
from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array
from tokenmill.arrays.tensor_layout import NUMPY_TYPES, plan_layout
from tokenmill.distill.format import (
    MANIFEST,
    MANIFEST_SCHEMA,
    SHARD_SCHEMA,
    D2Config,
    FileEntry,
    SequenceEntry,
    sequence_index,
    tensor_shapes,
    tokens_sha256,
)
from tokenmill.distill.sequences import Selection
from tokenmill.distill.teacher import Teacher
from tokenmill.io.files import write_json
from tokenmill.io.hashing import sha256_file


def _write_tensors(
    path: Path,
    split: str,
    sequences: Sequence[Array],
    gen_starts: Array,
    config: D2Config,
    teacher: Teacher,
    batch_tokens: int,
) -> None:
    index = sequence_index(list(map(len, sequences)), gen_starts, config.W)
    header, layout = plan_layout({"schema": SHARD_SCHEMA, "split": split}, tensor_shapes(index, config))
    with path.open("wb") as file:

        def put(name: str, row: int, values: Array) -> None:
            place = layout.tensors[name]
            file.seek(place.start + row * (place.size // place.shape[0]))
            file.write(np.ascontiguousarray(values, NUMPY_TYPES[place.dtype]).data)

        file.write(header)
        put("seq_index", 0, index)
        for batch in _batches(index[:, 1], batch_tokens):
            progress.check_cancelled()
            outputs = teacher.teach([sequences[number] for number in batch], gen_starts[batch].tolist(), config)
            for number, output in zip(batch, outputs, strict=True):
                token_at, length, _, first_row, row_at, _, span_at, _ = index[number].tolist()
                put("tokens", token_at, sequences[number])
                put("row_pos", row_at, np.arange(first_row, length))
                for name, values in output._asdict().items():
                    put(name, row_at if name == "taps" else span_at, values)


def _batches(lengths: Array, batch_tokens: int) -> Iterator[list[int]]:
    """Group sequences of like length, longest first, so that little is padded and a lack of memory shows at once."""
    order, start = np.argsort(-lengths, kind="stable").tolist(), 0
    while start < len(order):
        count = max(1, batch_tokens // int(lengths[order[start]]))
        yield order[start : start + count]
        start += count


def write_shard(
    folder: Path,
    split: str,
    stem: str,
    documents: Documents,
    selection: Selection,
    *,
    config: D2Config,
    teacher: Teacher,
    batch_tokens: int,
) -> FileEntry:
    """Write SPLIT/STEM.safetensors and its sidecar. The stem, which starts each seq_id, must be unique."""
    chosen = list(zip(selection.rows.tolist(), selection.lengths.tolist(), selection.gen_starts.tolist(), strict=True))
    sequences = [documents.ragged("tokens")[row][:length] for row, length, _ in chosen]
    requests = [
        SequenceEntry(
            seq_id=f"{stem}-{row}",
            family=documents.ragged("domain").string(row),
            source_docs=_source_docs(documents, row),
            L=length,
            gen_start=gen_start,
            tokens_sha256=tokens_sha256(tokens),
        ).model_dump(exclude_none=True)
        for (row, length, gen_start), tokens in zip(chosen, sequences, strict=True)
    ]
    file, sidecar = f"{split}/{stem}.safetensors", f"{split}/{stem}.json"
    (folder / split).mkdir()
    _write_tensors(folder / file, split, sequences, selection.gen_starts, config, teacher, batch_tokens)
    sha256 = sha256_file(folder / file)
    head = {"schema": SHARD_SCHEMA, "split": split, "sha256": sha256}
    write_json(folder / sidecar, {**head, **config.model_dump(), "sequences": requests})
    return FileEntry(file=file, sha256=sha256, sidecar=sidecar, sidecar_sha256=sha256_file(folder / sidecar))


def _source_docs(documents: Documents, row: int) -> list[str | int]:
    """The group is listed too, so that its documents form one source family."""
    content, group = documents.array("content_hash")[row].tobytes().hex(), documents.ragged("group").string(row)
    return [content, f"group:{group}"] if group else [content]


def write_manifest(folder: Path, splits: Mapping[str, Sequence[Mapping[str, str]]], **origin: object) -> None:
    listed = {split: {"files": entries} for split, entries in splits.items()}
    write_json(folder / MANIFEST, {"schema": MANIFEST_SCHEMA, "splits": listed, **origin})
