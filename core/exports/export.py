"""Exporting a dataset: check the source, write each split, and read it back before anything is kept."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tokenmill import progress
from tokenmill.arrays.ragged import Array
from tokenmill.dataset.details import Totals
from tokenmill.dataset.manifest import TOKENIZER_FOLDER, Manifest
from tokenmill.errors import InputError
from tokenmill.exports.options import DATASET_FORMATS, RECORD_FILE, ExportOptions
from tokenmill.exports.stream import Reframing, batches
from tokenmill.exports.target import Batch, Stream, Target, expect
from tokenmill.imports import load
from tokenmill.io.files import write_json
from tokenmill.io.hashing import hash_folder
from tokenmill.json_records import Details, to_json
from tokenmill.loader.folders import Folder
from tokenmill.loader.shards import Shards
from tokenmill.tokenizer.engine import open_engine

RECORD_SCHEMA = "tokenmill.export.v1"


class DatasetExport(Totals, Details):
    format: str
    dtype: str
    vocab_size: int
    tokenizer: str
    shuffle_seed: int | None
    splits: dict[str, Totals]


def export_dataset(dataset: Path, folder: Path, options: ExportOptions) -> DatasetExport:
    """Fill the empty `folder`, and return what it holds."""
    manifest = Manifest.read(dataset)
    target: Target = load(DATASET_FORMATS[options.format])(folder, manifest, dataset / TOKENIZER_FOLDER, options)
    reframing = _choose_reframing(target)
    splits = {}
    for split in manifest.splits:
        shards = Shards(Folder(dataset), manifest, split, max_mapped=1)
        if any(shard.documents for shard in shards.all):
            splits[split] = _export_split(target, split, shards, reframing)
    target.finish()
    return finish_export(folder, manifest, options, target.dtype.name, splits, target.warnings)


def finish_export(
    folder: Path,
    manifest: Manifest,
    options: ExportOptions,
    dtype: str,
    splits: dict[str, Totals],
    warnings: Sequence[str] = (),
) -> DatasetExport:
    """Write the record of what `folder` holds, and return it with the warnings. `splits` are those that have files."""
    details = DatasetExport(
        format=options.format,
        dtype=dtype,
        vocab_size=manifest.vocab_size,
        tokenizer=manifest.tokenizer,
        shuffle_seed=options.seed if options.shuffle else None,
        splits=splits,
        documents=sum(split.documents for split in splits.values()),
        tokens=sum(split.tokens for split in splits.values()),
    )
    write_json(folder / RECORD_FILE, {"schema": RECORD_SCHEMA, **to_json(details), "files": hash_folder(folder)})
    empty = [f'The split "{name}" is empty, so it has no files.' for name in manifest.splits if name not in splits]
    return replace(details, warnings=[*empty, *warnings])


def _choose_reframing(target: Target) -> Reframing:
    manifest = target.manifest
    has_bos, has_eos = (manifest.kind == "text" and manifest.framing.get(end) is not None for end in ("bos", "eos"))
    if target.separator == "as stored" or (target.separator == "after" and has_eos):
        return Reframing()
    if target.separator == "before" and has_bos:
        return Reframing(drop_last=has_eos)
    eos = manifest.framing["eos"] if has_eos else _tokenizer_eos(target)
    return Reframing(drop_last=has_eos, prepend=eos) if target.separator == "before" else Reframing(append=eos)


def _tokenizer_eos(target: Target) -> int:
    engine = None if target.manifest.kind == "actions" else open_engine(target.tokenizer)
    if engine is None or engine.eos_id is None:
        raise InputError(
            f"The {target.options.format} format separates documents with an EOS token, and this dataset's tokenizer "
            "has none. Export as megatron, datatrove or npy, which list the boundaries instead."
        )
    if target.masked:
        target.warnings.append(
            "Each conversation got an untrained EOS token at its end. If the chat template also writes that token, "
            "OLMo-core's scan of a local file cuts conversations there; the .csv.gz files have the true bounds."
        )
    return int(engine.eos_id)


def _export_split(target: Target, split: str, shards: Shards, reframing: Reframing) -> Totals:
    shards.verify()
    documents = sum(shard.documents for shard in shards.all)
    tokens = sum(shard.tokens for shard in shards.all) + documents * reframing.growth
    written = _Summary()
    source = batches(shards, reframing, [target.options.seed, split] if target.options.shuffle else None)
    with progress.stage(f"Writing {split}", tokens, "tokens") as advance:
        target.write(Stream(split, documents, tokens, written.watching(source, advance)))
    contents, found = target.read(split), _Summary()
    found.add("tokens", contents.tokens)
    found.add("document boundaries", contents.ends)
    found.add("loss mask", contents.loss_mask)
    for part in _Summary.TYPES:
        if part != "document boundaries" or target.holds_boundaries:
            expect(found.digest(part) == written.digest(part), Path(split), f"the {part} changed")
    return Totals(documents=documents, tokens=tokens)


class _Summary:
    """Running hashes of a split's values, in types wide enough that a value which wrapped around shows."""

    TYPES = {"tokens": np.uint32, "document boundaries": np.int64, "loss mask": np.uint8}  # noqa: RUF012

    def __init__(self) -> None:
        self._hashes = {part: hashlib.sha256() for part in self.TYPES}

    def add(self, part: str, arrays: Iterable[Array]) -> None:
        for array in arrays:
            progress.check_cancelled()
            self._hashes[part].update(np.ascontiguousarray(array, self.TYPES[part]).data)

    def watching(self, source: Iterable[Batch], advance: Callable[[int], None]) -> Iterator[Batch]:
        for batch in source:
            self.add("tokens", [batch.tokens])
            self.add("document boundaries", [batch.offsets[1:]])
            self.add("loss mask", () if batch.loss_mask is None else [batch.loss_mask])
            advance(len(batch.tokens))
            yield batch

    def digest(self, part: str) -> bytes:
        return self._hashes[part].digest()
