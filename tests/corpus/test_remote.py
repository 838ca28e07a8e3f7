"""Corpora at URLs, against a real S3 server."""

import zipfile
from types import SimpleNamespace

import fsspec
import pytest

from tests.fixtures.corpora import write_jsonl
from tests.fixtures.reading import inline_run, read_units, scan
from tokenmill.corpus import blocks
from tokenmill.corpus.discover import discover
from tokenmill.errors import InputError
from tokenmill.flows.stages.reading import scan_corpus
from tokenmill.io import filesystems


@pytest.fixture
def uploaded(s3, tmp_path, tiny_ranges):
    local = tmp_path / "data"
    write_jsonl(local / "web/large.jsonl", [f"document {n}" for n in range(12)])
    write_jsonl(local / "code/a b[1].jsonl", ["def f(): ..."])
    write_jsonl(local / "code/empty.jsonl", [])
    write_jsonl(local / ".cache/hidden.jsonl", ["hidden"])
    filesystem = fsspec.filesystem("s3")
    for path in local.rglob("*.jsonl"):
        filesystem.pipe_file(f"{s3}/logic/data/{path.relative_to(local)}", path.read_bytes())
    return SimpleNamespace(local=local, url=f"{s3}/logic/data", filesystem=filesystem)


def scan_in_a_run(home, url, **flags):
    with inline_run(home, **flags) as run:
        return scan_corpus(run, [url])


@pytest.mark.parametrize("below", ["/", "/*", "/**/*.jsonl", "/code/a b[1].jsonl"])
def test_a_bucket_gives_the_same_units_and_documents_as_a_folder(uploaded, below):
    remote, local = scan(uploaded.url + below), scan(f"{uploaded.local}{below}")
    assert [unit.identity() for unit in remote.units] == [unit.identity() for unit in local.units]
    assert read_units(remote.units)[0] == read_units(local.units)[0] != []
    assert all(file.location.startswith(uploaded.url) for file in remote.files)


def test_a_listing_is_followed_through_its_pages(s3):
    names, pages = [f"{s3}/{n:02}.txt" for n in range(12)], []
    filesystem, _ = filesystems.open_filesystem(s3)
    filesystem.pipe(dict.fromkeys(names, b"a"))

    def small_pages(params, **_):
        pages.append(params.setdefault("MaxKeys", 5))

    filesystem.s3.meta.events.register("before-parameter-build.s3.ListObjectsV2", small_pages)
    assert [found.address for found in discover([s3]).files] == names
    assert pages.count(5) >= 3


def test_an_unchanged_object_is_not_downloaded_again(uploaded, tmp_path, monkeypatch):
    first = scan_in_a_run(tmp_path / "home", uploaded.url)
    fetched, fetch = set(), blocks.read_bytes
    monkeypatch.setattr(blocks, "read_bytes", lambda address, *span: fetched.add(address) or fetch(address, *span))
    assert scan_in_a_run(tmp_path / "home", uploaded.url) == first
    assert not fetched

    changed = f"{uploaded.url}/web/large.jsonl"
    uploaded.filesystem.pipe_file(changed, uploaded.filesystem.cat_file(changed).replace(b"nt 7", b"nT 7"))
    second = scan_in_a_run(tmp_path / "home", uploaded.url)
    assert fetched == {changed}
    assert "documenT 7" in [row["text"] for row in read_units(second.units)[0]]
    with pytest.raises(InputError, match="changed"):
        read_units(first.units)

    fetched.clear()
    assert scan_in_a_run(tmp_path / "home", uploaded.url, trust_etags=False) == second
    assert len(fetched) == 3


@pytest.mark.parametrize("below", ["/absent", "/*.jsonl"])
def test_a_url_with_nothing_there_is_refused(s3, below):
    with pytest.raises(InputError, match="no files there"):
        discover([s3 + below])


def test_other_kinds_of_url(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("code/a.py", "x = 1")
    fsspec.filesystem("memory").pipe_file(f"/{tmp_path.name}/code/a.py", b"x = 1")
    (tmp_path / "code").mkdir()
    (tmp_path / "code/a.py").write_text("x = 1")
    for url in (f"zip://code::{tmp_path}/a.zip", f"memory://{tmp_path.name}", f"file://{tmp_path}/code"):
        assert [(row["domain"], row["text"]) for row in read_units(scan(url).units)[0]] == [("code", "x = 1")]
