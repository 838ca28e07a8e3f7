import shutil
from pathlib import Path

import pytest

from tests.storage.workshop import build, execute, flip_byte, object_path, publish, put, recording
from tokenmill.errors import CheckError
from tokenmill.storage.upkeep.aliases import GATE, move_alias
from tokenmill.storage.upkeep.audit import audit
from tokenmill.storage.upkeep.removal import remove_versions


@pytest.fixture
def history(registry):
    """Events: 1-4 versions, 5 an alias, 6 a removal."""
    build(registry, "one")
    build(registry, "two")
    move_alias(registry, "tokenizer/web@1", "prod", why="first")
    remove_versions(registry, ["dataset/web@1"], apply=True)
    return registry


TAMPERING = {
    "UPDATE tm_events SET why = 'other' WHERE number = 5": "Event 5 (alias tokenizer/web@1) was edited",
    "UPDATE tm_events SET who = 'someone' WHERE number = 1": "Event 1 (version tokenizer/web@1) was edited",
    "UPDATE tm_events SET detail = '[' WHERE number = 2": "Event 2 cannot be read",
    "DELETE FROM tm_events WHERE number = 3": "Event 3 was deleted",
    "DELETE FROM tm_events WHERE number = 6": "dataset/web@1 is marked removed, but its events leave it stored",
    "DELETE FROM tm_events": "tokenizer/web@1 has no event",
    "DELETE FROM tm_versions WHERE kind = 'dataset' AND number = 2": "dataset/web@2 is in the chain of events, but",
    "UPDATE tm_versions SET digest = (SELECT min(digest) FROM tm_artifacts WHERE kind = 'part')": "was registered as",
    "UPDATE tm_versions SET details = '{}'": "its details",
    "UPDATE tm_versions SET verified = false": "its details",
    "UPDATE tm_runs SET settings = '{}'": "the settings, packages or inputs of its run",
    "UPDATE tm_inputs SET sha256 = 'other'": "the settings, packages or inputs of its run",
    "DELETE FROM tm_inputs": "the settings, packages or inputs of its run",
    "DELETE FROM tm_parents": "a parent was removed",
    "DELETE FROM tm_files WHERE name = 'train/a'": "dataset/web@2: its recorded list of files was edited",
    "DELETE FROM tm_artifacts WHERE kind = 'tokenizer'": "its artifact is not recorded",
    "UPDATE tm_aliases SET number = 2": "tokenizer/web@prod means tokenizer/web@2, but its events leave it at",
    "DELETE FROM tm_aliases": "tokenizer/web@prod means nothing",
}


def test_each_edit_of_the_database_is_found(history):
    assert audit(history).problems == []
    for statement, problem in TAMPERING.items():
        table = next(word for word in statement.split() if word.startswith("tm_"))
        execute(history, f"CREATE TABLE saved AS SELECT * FROM {table}")
        execute(history, statement)
        assert problem in "\n".join(audit(history).problems), statement
        for undo in (f"DELETE FROM {table}", f"INSERT INTO {table} SELECT * FROM saved", "DROP TABLE saved"):
            execute(history, undo)
    assert audit(history).problems == []


def test_only_a_kept_head_shows_that_the_end_was_cut_off(history, mill):
    earlier = mill("audit")["head"]
    publish(history, "dataset/late", {"a": "late"})
    head = mill("audit", "--head", earlier)["head"]
    assert head in mill.run("audit").stdout
    execute(history, "DELETE FROM tm_events WHERE name = 'late'")
    execute(history, "DELETE FROM tm_versions WHERE name = 'late'")
    assert mill("audit")["head"] == earlier
    outcome = mill.run("audit", "--head", head)
    assert (outcome.status, "is not in the chain" in outcome.stdout) == (1, True)
    assert [mill.run("audit", "--head", wrong).status for wrong in ("", "abc")] == [2, 2]


def replace_file(path):
    path.unlink()
    path.write_text("other")


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda folder, stored: flip_byte(stored), "train/a is damaged"),
        (lambda folder, stored: stored.unlink(), "train/a is missing"),
        (lambda folder, stored: replace_file(folder / "train/a"), "train/a is damaged"),
        (lambda folder, stored: (folder / "train/a").unlink(), "train/a is missing from its folder"),
        (lambda folder, stored: (folder / "extra").touch(), "extra does not belong"),
        (lambda folder, stored: shutil.rmtree(folder), "its folder"),
    ],
)
def test_damage_in_the_store_is_found_and_then_rebuilt(registry, mill, damage, problem):
    _, dataset = build(registry)
    damage(Path(dataset.path), object_path(registry, dataset.artifact.file("train/a")))
    outcome = mill.run("audit", "--json")
    [found] = outcome.json()["problems"]
    assert (outcome.status, found.startswith(f"dataset/web@1: {problem}")) == (1, True)
    build(registry)
    assert mill("audit")["passed"]


def test_a_file_that_nothing_names_is_counted_but_no_problem(registry):
    with recording(registry):
        put(registry.store, {"a": "left by a crash"})
    report = audit(registry)
    assert (report.problems, report.unreferenced) == ([], 1)


def test_an_alias_moves_and_keeps_its_history(registry, mill):
    build(registry, "one")
    build(registry, "two")
    note = 'it\'s "better" ../x; DROP TABLE tm_events --'
    assert mill("alias", "tokenizer/web@1", "prod")["previous"] is None
    assert mill("alias", "tokenizer/web", "prod", "--why", note)["previous"] == "tokenizer/web@1"
    mill("alias", "tokenizer/web@2", "prod")
    assert mill("show", "web@prod")["ref"] == mill("alias")[0]["ref"] == "tokenizer/web@2"
    mill("alias", "tokenizer/web", "prod", "--delete")
    moves = [(event["action"], event["ref"], event["why"]) for event in mill("alias", "tokenizer/web")["history"]]
    assert moves == [
        ("unalias", "tokenizer/web@2", ""),
        ("alias", "tokenizer/web@2", note),
        ("alias", "tokenizer/web@1", ""),
    ]
    assert note in mill.run("alias", "tokenizer/web").stdout
    assert mill("alias") == []
    for wrong in ("3", "latest", "a/b", "..", "it's"):
        assert mill.run("alias", "tokenizer/web", wrong).status == 2
    assert mill.run("alias", "tokenizer/web", "prod", "--why", "x" * 10_001).status == 2
    assert mill("audit")["events"] == 7


def test_an_alias_refuses_a_version_that_is_not_verified(registry, mill):
    version = publish(registry, "dataset/web", {"a": "1"}, verified=False)

    def status_after(name, passed):
        with recording(registry) as recorder:
            recorder.record_check(version.digest, name, passed)
        return mill.run("alias", "web", "prod").status

    assert status_after(GATE, True) == 1
    assert registry.aliases() == []
    assert [status_after("hashes", True), status_after(GATE, False), status_after("hashes", False)] == [0, 0, 1]


def test_an_alias_that_someone_else_moved_is_left_alone(registry):
    one, two, three = (publish(registry, "tokenizer/web", {"a": text}).ref for text in "123")
    move_alias(registry, one, "prod", expect=None)
    move_alias(registry, two, "prod", expect=one)
    for stale in (one, None):
        with pytest.raises(CheckError, match="someone else has moved it"):
            move_alias(registry, three, "prod", expect=stale)
    assert registry.get("web@prod").ref == two
