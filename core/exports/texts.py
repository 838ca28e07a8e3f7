"""A dataset's text, for those who tokenize elsewhere: a JSON Lines or Parquet file for each shard."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import orjson

from tokenmill import progress
from tokenmill.arrays.documents import Documents, as_keys
from tokenmill.arrays.hash_sets import hex_of
from tokenmill.dataset.details import Totals
from tokenmill.dataset.framing import unframe
from tokenmill.dataset.manifest import TOKENIZER_FOLDER, Manifest
from tokenmill.dataset.shard import read_shard
from tokenmill.errors import CheckError, InputError
from tokenmill.exports.export import DatasetExport, finish_export
from tokenmill.exports.options import ExportOptions
from tokenmill.exports.target import expect
from tokenmill.io.hashing import sha256_file
from tokenmill.tokenizer.engine import Engine, open_engine

FIELDS = ("text", "id", "domain", "group", "content_hash", "source", "record")

_BATCH_TOKENS = 4_000_000

Row = dict[str, Any]


def export_text(dataset: Path, folder: Path, options: ExportOptions) -> DatasetExport:
    """Fill the empty `folder`. Each text is read back, and held against the hash that was taken before encoding."""
    manifest = Manifest.read(dataset)
    if manifest.kind != "text":
        raise InputError(
            f"The {options.format} format holds plain text, and this is a {manifest.kind} dataset. Export it as npy."
        )
    engine, (write, read) = open_engine(dataset / TOKENIZER_FOLDER), _FORMATS[options.format]
    splits = {name: split.files for name, split in manifest.splits.items() if split.files}
    totals = {
        name: Totals(documents=sum(each.documents for each in entries), tokens=sum(each.tokens for each in entries))
        for name, entries in splits.items()
    }
    for split, entries in splits.items():
        (folder / split).mkdir()
        with progress.stage(f"Writing {split}", totals[split].tokens, "tokens") as advance:
            for number, entry in enumerate(entries):
                if sha256_file(dataset / entry.file) != entry.sha256:
                    raise CheckError(f"{dataset / entry.file} is damaged. Restore it, or build the dataset again.")
                shard, path = read_shard(dataset / entry.file), folder / split / f"part-{number:05}.{options.format}"
                write(path, (_decoded(batch, engine, manifest) for batch in _batches(shard)))
                _compare(path, read(path), shard)
                advance(entry.tokens)
    return finish_export(folder, manifest, options, "text", totals)


def _batches(shard: Documents) -> Iterator[Documents]:
    for span in shard.ragged("tokens").spans(_BATCH_TOKENS):
        progress.check_cancelled()
        yield shard.slice(*span)


def _decoded(documents: Documents, engine: Engine, manifest: Manifest) -> list[Row]:
    texts = engine.decode(unframe(documents.ragged("tokens"), manifest.framing.get("bos"), manifest.framing.get("eos")))
    if not engine.lossless and (texts.sha256() != documents.array("content_hash")).any():
        raise InputError(
            "This dataset's tokenizer normalises text, so the documents cannot be had back from their ids. "
            "Shard the corpus with a lossless tokenizer, such as one that `train` makes by default, and export that."
        )
    return [{"text": text, **row} for text, row in zip(texts.strings(), _described(documents), strict=True)]


def _described(documents: Documents) -> Iterator[Row]:
    labels = (documents.ragged(name).strings() for name in ("id", "domain", "group"))
    hashes = (hex_of(as_keys(documents.array(name))) for name in ("content_hash", "source"))
    for values in zip(*labels, *hashes, documents.array("record").tolist(), strict=True):
        yield dict(zip(FIELDS[1:], values, strict=True))


def _compare(path: Path, rows: Iterable[Row], shard: Documents) -> None:
    for row, wanted in zip_longest(rows, (row for batch in _batches(shard) for row in _described(batch))):
        expect(row and wanted, path, "the number of documents changed")
        expect(hashlib.sha256(row.pop("text").encode()).hexdigest() == wanted["content_hash"], path, "a text changed")
        expect(row == wanted, path, "a document's labels changed")


def _write_jsonl(path: Path, batches: Iterable[list[Row]]) -> None:
    with path.open("wb") as file:
        file.writelines(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE) for rows in batches for row in rows)


def _read_jsonl(path: Path) -> Iterator[Row]:
    with path.open("rb") as file:
        yield from map(orjson.loads, file)


def _write_parquet(path: Path, batches: Iterable[list[Row]]) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    schema = pa.schema([(name, pa.int64() if name == "record" else pa.string()) for name in FIELDS])
    with ParquetWriter(path, schema, compression="zstd", use_dictionary=["domain", "source"]) as writer:
        for rows in batches:
            writer.write_table(pa.Table.from_pylist(rows, schema))


def _read_parquet(path: Path) -> Iterator[Row]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            yield from file.read_row_group(group).to_pylist()


_FORMATS: dict[str, tuple[Callable[[Path, Iterable[list[Row]]], None], Callable[[Path], Iterator[Row]]]] = {
    "jsonl": (_write_jsonl, _read_jsonl),
    "parquet": (_write_parquet, _read_parquet),
}
