"""A dataset in the store is checked by its list of files, with no folder of its shards."""

from dataclasses import replace

import pytest

from tests.storage.workshop import put
from tokenmill.dataset.manifest import DroppedEntry, Manifest
from tokenmill.io.spread import HERE
from tokenmill.kinds import TEXT
from tokenmill.storage.records import Artifact
from tokenmill.storage.registry import Registry
from tokenmill.tasks.verifying import VerifyFolder


@pytest.mark.parametrize(
    ("fault", "checks"),
    [("", []), ("absent", ["paths"]), ("another", ["hashes"]), ("list", ["hashes"]), ("tokenizer", ["tokenizer"])],
)
def test_each_fault_is_found(built, built_cli, tmp_path, fault, checks):
    with Registry(built_cli.home) as registry:
        store, dataset = registry.store, registry.get("dataset/web").artifact
    manifest, (listing,) = Manifest.read(built.dataset), put(store, {"dropped.d/a": "a list"}).files
    manifest.dropped.append(DroppedEntry(file=listing.name, sha256=listing.sha256, documents=1))
    added = put(store, {"manifest.json": manifest.model_dump_json()}).files
    files = {file.name: file for file in (*dataset.files, listing, *added)}
    first, second, *_ = (entry.file for _, entry in manifest.shards())
    if fault == "absent":
        del files[first]
    elif fault == "another":
        files[first] = replace(files[second], name=first)
    elif fault == "list":
        store.file(listing).chmod(0o644)
        store.file(listing).write_text("A LIST")
    elif fault == "tokenizer":
        files["extra"] = replace(listing, name="tokenizer/extra")
    checked = VerifyFolder(Artifact.of(files.values()), TEXT, HERE).run(store, tmp_path)
    assert [failure.check for failure in checked.failures] == checks
