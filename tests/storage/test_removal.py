import threading
from pathlib import Path

from tests.storage.workshop import build, publish, put, recording, step, stored_bytes
from tokenmill.storage import Registry
from tokenmill.storage.upkeep.audit import audit
from tokenmill.storage.upkeep.removal import collect_garbage


def test_rm_and_gc_are_dry_runs_until_told(registry, mill):
    build(registry, "one")
    build(registry, "two")
    before = stored_bytes(registry.home)
    assert mill("rm", "dataset/web@1", "tokenizer/web@1") == {
        "dry_run": True,
        "versions": ["dataset/web@1", "tokenizer/web@1"],
    }
    assert (len(mill("ls")), mill("gc", "--yes")["files"]) == (4, 0)
    mill("rm", "dataset/web@1", "tokenizer/web@1", "--yes", "--why", "old")
    planned = mill("gc")
    assert (planned["files"], stored_bytes(registry.home)) == (4, before)
    assert mill("gc", "--yes") == planned | {"dry_run": False}
    assert b"one" not in stored_bytes(registry.home)
    assert b"index of two" in stored_bytes(registry.home)  # so that the remaining build still has nothing to redo
    assert mill("audit")["passed"]
    assert [version["ref"] for version in mill("ls", "--status", "removed")] == ["dataset/web@1", "tokenizer/web@1"]
    assert "old" in mill.run("show", "dataset/web@1").stdout


def test_gc_keeps_the_lineage_and_the_shared_files_of_what_remains(registry, mill):
    _, dataset = build(registry)
    mill("rm", "dataset/web", "--yes")
    mill("gc", "--yes")
    left = set(stored_bytes(registry.home).split(b"\n"))
    assert left == {b"", b"sample of one", b"model of one"}
    assert not Path(dataset.path).exists()
    assert "[removed" in mill.run("lineage", "tokenizer/web").stdout
    assert build(registry)[1].number == 2  # a number is never given out again
    assert mill("audit")["passed"]


def test_rm_refuses_what_is_needed_and_then_removes_nothing(registry, mill):
    build(registry)
    publish(registry, "dataset/spare", {"a": "spare"})

    def refusal(ref):
        outcome = mill.run("rm", "spare", ref, "--yes")
        assert (outcome.status, len(registry.versions())) == (2, 3)
        return outcome.stderr

    assert "in the lineage of dataset/web@1" in refusal("tokenizer/web")
    with recording(registry) as recorder:
        recorder.use("dataset/web")
        assert f"run {recorder.id} is using it" in refusal("dataset/web")
    mill("alias", "dataset/web", "prod")
    assert "it is prod" in refusal("dataset/web")


def test_gc_spares_a_live_run_even_what_it_has_not_recorded_yet(registry):
    with recording(registry) as earlier:
        old = step(earlier, "part", {"a": "reused"})
        step(earlier, "part", {"a": "stored again"})
    with recording(registry) as live:
        assert live.reuse({old.digest[7:]: "part"})
        unrecorded = put(registry.store, {"a": "stored again"})
        assert live.id in collect_garbage(registry, apply=True).waiting
        assert registry.store.file(unrecorded.files[0]).exists()
        live.publish("dataset", "web", unrecorded, details={})
    assert collect_garbage(registry, apply=True).files == 0
    assert audit(registry).problems == []


def test_gc_in_a_loop_harms_no_run(registry):
    stop, collected = threading.Event(), []

    def collect():
        while not stop.wait(0.002):
            collected.append(collect_garbage(registry, apply=True).artifacts)

    collector = threading.Thread(target=collect)
    collector.start()
    try:
        for number in range(12):
            with recording(registry) as recorder:
                garbage = step(recorder, "part", {"a": str(number)})
            with recording(registry) as recorder:
                reused = recorder.reuse({garbage.digest[7:]: "part"})
                artifact = garbage if reused else step(recorder, "part", {"a": str(number)})
                recorder.publish("dataset", "web", artifact, details={})
    finally:
        stop.set()
        collector.join()
    assert collected
    assert (audit(registry).problems, len(registry.versions())) == ([], 12)


def test_gc_leaves_a_store_that_another_registry_uses(registry, mill, tmp_path):
    with Registry(tmp_path / "other", store=str(registry.home / "store")) as other:
        build(other)
        with recording(registry):
            pass
        waiting = mill("gc", "--yes")["waiting"]
        assert "another registry" in waiting
        assert audit(other).problems == []
    Path(waiting.rpartition(" ")[2]).unlink()
    assert mill("gc", "--yes")["waiting"] is None
    assert registry.store.listing("objects") == {}


def test_gc_touches_nothing_that_is_not_the_stores_own(tmp_path):
    """TOKENMILL_STORE may name a folder that was already in use."""
    theirs = ["objects/ab/notes.txt", "artifacts/model/weights", "tmp/job.lock", "tmp/job/output", "readme"]
    for name in theirs:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    with Registry(tmp_path / "home", store=str(tmp_path)) as registry:
        with recording(registry):
            put(registry.store, {"a": "garbage"})
        assert collect_garbage(registry, apply=True).files == 1
    assert all((tmp_path / name).exists() for name in theirs)


def test_rm_keep_removes_old_versions_but_those_that_are_needed(registry, mill):
    parents = []
    for night in range(1, 8):  # 3 is made from 2
        version = publish(registry, "dataset/web", {"a": f"night {night}"}, parents=parents if night == 3 else [])
        parents = [version]
    publish(registry, "tokenizer/web", {"a": "model"})
    mill("alias", "dataset/web@3", "prod")
    assert "dataset/web@3 stays: it is prod" in mill.run("rm", "dataset/web", "--keep", 2).stdout
    planned = mill("rm", "dataset/web", "--keep", 2)
    assert (planned["versions"], len(registry.versions())) == ([f"dataset/web@{n}" for n in (1, 4, 5)], 8)
    assert list(planned["needed"]) == ["dataset/web@3", "dataset/web@2"]
    assert mill("rm", "dataset/web", "--keep", 2, "--yes") == planned | {"dry_run": False}
    mill("gc", "--yes")
    assert set(stored_bytes(registry.home).split(b"\n")) - {b""} == {b"model", *(b"night %d" % n for n in (2, 3, 6, 7))}
    assert "nothing to remove" in mill.run("rm", "dataset/web", "--keep", 9, "--yes").stdout
    assert mill("rm", "tokenizer/web", "--keep", 0)["versions"] == ["tokenizer/web@1"]
    assert mill("audit")["passed"]
    for ref, keep, said in [
        ("web", 0, "could mean"),
        ("dataset/web@7", 0, "takes a name"),
        (version.digest, 0, "takes a name"),
        ("dataset/web", -1, "0 or more"),
    ]:
        assert said in mill.run("rm", ref, f"--keep={keep}", "--yes").stderr
    assert len(registry.versions()) == 5
