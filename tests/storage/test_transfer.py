import hashlib
import io
import json
import tarfile
from pathlib import Path

import pytest

from tests.fixtures.commands import Cli
from tests.fixtures.postgres import PASSWORD
from tests.storage.workshop import build, flip_byte, object_path, publish
from tokenmill.io.hashing import artifact_digest
from tokenmill.storage import Registry
from tokenmill.storage.upkeep.audit import audit
from tokenmill.storage.upkeep.bundle import write_bundle
from tokenmill.storage.upkeep.findings import Hit
from tokenmill.storage.upkeep.requests import Request
from tokenmill.storage.upkeep.search import search
from tokenmill.storage.upkeep.takedown import purge
from tokenmill.storage.upkeep.transfer import pack


@pytest.fixture
def other(tmp_path):
    with Registry(tmp_path / "other") as opened:
        yield opened


@pytest.fixture
def bundle(other, tmp_path):
    build(other)
    write_bundle(pack(other, ["dataset/web"]), tmp_path / "web.tar")
    return tmp_path / "web.tar"


def test_a_version_travels_with_its_lineage_and_its_record(registry, mill, other):
    build(registry, "one")
    _, dataset = build(registry, "two")
    pushed = mill("push", "dataset/web@2", "--to", other.home)["versions"]
    assert [(each["ref"], each["new"]) for each in pushed] == [("tokenizer/web@2", True), ("dataset/web@2", True)]
    assert other.lineage("dataset/web") == registry.lineage("dataset/web")
    assert other.run(dataset.run) == registry.run(dataset.run)
    assert other.checks("dataset/web") == registry.checks("dataset/web")
    assert Path(other.get("dataset/web").path, "train/a").read_text() == "two"
    assert not any(each["new"] for each in mill("push", "dataset/web@2", "--to", other.home)["versions"])
    assert (audit(other).problems, len(other.versions())) == ([], 2)


def test_a_number_that_is_taken_is_not_overwritten(registry, mill, other):
    ours = publish(registry, "tokenizer/web", {"a": "ours"})
    theirs, _ = build(other)
    for new in (True, False):
        [arrival] = mill("pull", "tokenizer/web", "--from", other.home)["versions"]
        assert (arrival["source_ref"], arrival["ref"], arrival["new"]) == ("tokenizer/web@1", "tokenizer/web@2", new)
    assert [version.digest for version in registry.versions()] == [theirs.digest, ours.digest]
    assert mill("audit")["passed"]


def test_a_team_moves_from_sqlite_to_postgres(postgres, tmp_path, monkeypatch):
    mill, url = Cli(tmp_path / "home"), postgres.new_registry()
    with Registry(mill.home) as registry:
        for text in ("one", "two", "one"):
            build(registry, text)
    mill("alias", "dataset/web@1", "prod")
    mill("rm", "dataset/web@2", "--yes")
    before = mill("ls", "--all"), mill("runs"), mill("alias")
    pushed = mill.run("push", "--all", "--to", url)
    monkeypatch.setenv("TOKENMILL_REGISTRY", url)
    assert (mill("ls", "--all"), mill("runs", "--flow", "build"), mill("alias")) == before
    assert mill("audit")["passed"]
    assert pushed.status == 0
    assert PASSWORD[:6] not in pushed.stdout + pushed.stderr + json.dumps(mill("runs"))
    assert "this same registry" in mill.run("push", "--all", "--to", url).stderr


def test_a_bundle_carries_versions_and_can_be_pulled_in_part(registry, mill, bundle, tmp_path):
    assert [each["ref"] for each in mill("pull", "tokenizer/web", "--from", bundle)["versions"]] == ["tokenizer/web@1"]
    assert [each["new"] for each in mill("pull", bundle)["versions"]] == [False, True]
    assert mill("audit")["versions"] == 2
    assert "corpus's own text" in mill.run("push", "dataset/web", "--to", bundle).stderr
    (tmp_path / "notes.tar").write_text("mine")
    assert mill.run("push", "dataset/web", "--to", tmp_path / "notes.tar").status == 2
    assert (tmp_path / "notes.tar").read_text() == "mine"


def repack(path, change):
    """Let `change` edit the tables and the members, then recompute the outer hash."""
    with tarfile.open(path) as archive:
        members = {member.name: archive.extractfile(member).read() for member in archive}
    record = json.loads(members["record.json"])
    change(record["tables"], members)
    members["record.json"] = json.dumps(record).encode()
    members["record.sha256"] = hashlib.sha256(members["record.json"]).hexdigest().encode()
    changed = path.with_name("changed.tar")
    with tarfile.open(changed, "w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return changed


def rename_file(name):
    """Give a file another name, with its artifact's digest made to fit."""

    def change(tables, _):
        file = next(row for row in tables["tm_files"] if row["name"] == "train/a")
        file["name"], old = name, file["digest"]
        new = artifact_digest({row["name"]: row["sha256"] for row in tables["tm_files"] if row["digest"] == old})
        tables.update(json.loads(json.dumps(tables).replace(old, new)))

    return change


def test_a_bundle_that_is_damaged_or_unsafe_registers_nothing(registry, mill, bundle, tmp_path):
    shard = "objects/{0:.2}/{0}".format(hashlib.sha256(b"one").hexdigest())
    changes = [
        (lambda tables, members: members.update({shard: b"two"}), "train/a (sha256 7692c3ad3540) is damaged"),
        (lambda tables, members: members.update({shard: b"one more"}), "is damaged"),
        (lambda tables, members: members.pop(shard), "is missing"),
        (lambda tables, members: tables["tm_files"].pop(), "do not give that digest"),
        (lambda tables, members: tables["tm_files"][0].update(sha256="../../x"), "bad sha256"),
        (lambda tables, members: tables["tm_files"][0].update(size="3"), "bad size"),
        (lambda tables, members: tables["tm_versions"][0].update(name="../x"), "bad name"),
        (lambda tables, members: tables["tm_versions"][0].update(details="[" * 100_000), "bad details"),
        (lambda tables, members: tables["tm_versions"][0].update(created_at="soon"), "bad created_at"),
        (lambda tables, members: tables["tm_runs"][0].update(settings='{"$version": "two"}'), "bad settings"),
        (lambda tables, members: tables["tm_runs"].clear(), "without its run"),
        (lambda tables, members: tables["tm_artifacts"].pop(), "names an artifact that is not there"),
        (lambda tables, members: tables.pop("tm_steps"), "tm_steps is missing"),
        (rename_file("tokenizer"), "one name for a file and a folder"),
        *((rename_file(name), "bad name") for name in ("../../../../escaped", f"{tmp_path}/escaped", "a//b", "")),
    ]
    for change, problem in changes:
        outcome = mill.run("pull", repack(bundle, change))
        assert (outcome.status, problem in outcome.stderr) == (1, True), outcome.stderr
    data = bundle.read_bytes()
    for broken in (data[:-1400], data[:700], data.replace(b'"build"', b'"shard"'), b"", b"text"):
        (tmp_path / "broken.tar").write_bytes(broken[: len(broken) - 200])
        assert mill.run("pull", tmp_path / "broken.tar").status in (1, 2)
    assert (registry.versions(), registry.store.listing("artifacts"), list(tmp_path.rglob("escaped"))) == ([], {}, [])
    assert len(mill("pull", repack(bundle, rename_file("fine/name")))["versions"]) == 2


def test_damage_does_not_spread_and_a_pull_mends_it(registry, mill, other, tmp_path):
    _, dataset = build(registry)
    mill("push", "dataset/web", "--to", other.home)
    flip_byte(object_path(registry, dataset.artifact.file("train/a")))
    assert [mill.run("push", "dataset/web", "--to", tmp_path / to).status for to in ("third", "b.tar")] == [1, 1]
    assert not (tmp_path / "b.tar").exists()
    mill("pull", "dataset/web", "--from", other.home)
    assert mill("audit")["passed"]


def test_what_was_purged_does_not_come_back(registry, mill, bundle):
    mill("pull", bundle)
    dataset = registry.get("dataset/web")
    sample = registry.lineage("tokenizer/web").ancestors[0]
    found = search(registry, Request(), everywhere=True)
    found.hits = {each.digest: [Hit(found.stored[each.digest].artifact.files[-1])] for each in (dataset, sample)}
    purge(registry, found)
    assert "was purged" in mill.run("pull", bundle).stderr
    mill("pull", "tokenizer/web", "--from", bundle)
    assert len(registry.store.listing("objects")) == 1 + 1  # the tokenizer's file, and the takedown's list


def test_wrong_places_are_refused(mill, tmp_path):
    for words in (
        ["pull", "web"],
        ["pull", tmp_path / "absent.tar"],
        ["pull", "web", "--from", tmp_path / "absent"],
        ["push", "--to", tmp_path / "b.tar"],
        ["push", "--all", "--to", tmp_path / "b.zip"],
        ["push", "--all", "--to", "memory://somewhere"],
    ):
        assert mill.run(*words).status == 2, words
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
