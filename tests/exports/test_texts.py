"""A dataset's text as JSON Lines and Parquet."""

import hashlib
import json
import shutil

import pytest

from tests.fixtures.reading import texts_of
from tokenmill.errors import CheckError
from tokenmill.exports import texts
from tokenmill.exports.options import TEXT_FORMATS, ExportOptions
from tokenmill.exports.texts import export_text


def export(dataset, folder, name):
    folder.mkdir()
    return export_text(dataset, folder, ExportOptions(format=name))


@pytest.mark.parametrize("name", TEXT_FORMATS)
def test_datasets_reads_each_document_with_its_origin(built, tmp_path, monkeypatch, name):
    monkeypatch.setattr(texts, "_BATCH_TOKENS", 500)
    details = export(built.dataset, tmp_path / "out", name)
    datasets = pytest.importorskip("datasets")
    files = {split: str(tmp_path / "out" / split / "*") for split in details.splits}
    load = datasets.DatasetDict.from_parquet if name == "parquet" else datasets.DatasetDict.from_json
    loaded = load(files, cache_dir=str(tmp_path / "cache"))
    assert loaded.num_rows == {split: totals.documents for split, totals in details.splits.items()}
    found = {(r["source"], r["record"]): (r["id"], r["domain"], r["text"]) for split in loaded.values() for r in split}
    assert found == {
        (hashlib.sha256(path.read_bytes()).hexdigest(), number): (record["id"], path.parent.name, record["text"])
        for path in built.corpus.rglob("*.jsonl")
        for number, record in enumerate(map(json.loads, path.read_bytes().splitlines()), 1)
    }
    assert sorted(texts_of(tmp_path / "out")) == sorted(texts_of(built.corpus))


@pytest.mark.parametrize("spoil", [lambda rows: rows[1:], lambda rows: [{**row, "text": "?"} for row in rows]])
def test_a_writer_that_errs_is_caught(built, tmp_path, monkeypatch, spoil):
    write, read = texts._FORMATS["jsonl"]
    monkeypatch.setitem(texts._FORMATS, "jsonl", (lambda path, batches: write(path, map(spoil, batches)), read))
    with pytest.raises(CheckError, match="did not read back"):
        export(built.dataset, tmp_path / "out", "jsonl")


def test_a_damaged_shard_is_refused(built, tmp_path):
    dataset = shutil.copytree(built.dataset, tmp_path / "copy", copy_function=shutil.copyfile)
    shard = next(dataset.glob("train/*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-1] + b"\xff")
    with pytest.raises(CheckError, match="is damaged"):
        export(dataset, tmp_path / "out", "jsonl")


def test_text_that_a_tokenizer_has_normalised_is_refused(cli, corpus):
    cli("build", corpus / "code", "--name", "lossy", "--vocab-size", 500, "--no-code-fidelity-mode")
    refused = cli.run("export", "lossy", "--format", "parquet")
    assert refused.status == 2 and "lossless tokenizer" in refused.stderr
