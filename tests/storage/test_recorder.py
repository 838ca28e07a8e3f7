import subprocess
import sys
import time

import pytest

from tests.storage.workshop import (
    File,
    build,
    execute,
    flip_byte,
    object_path,
    publish,
    put,
    record_step,
    recording,
    step,
)
from tokenmill.errors import CheckError, InputError
from tokenmill.storage import Registry
from tokenmill.storage.db import runs
from tokenmill.storage.lookups import packages_of_release
from tokenmill.storage.recorder import Recorder
from tokenmill.storage.upkeep.aliases import move_alias
from tokenmill.storage.upkeep.audit import audit
from tokenmill.storage.upkeep.bundle import read_bundle
from tokenmill.storage.upkeep.transfer import receive


def test_a_run_is_recorded_in_full(registry):
    _, dataset = build(registry)
    run = registry.run(dataset.run[:6])
    assert (run.flow, run.name, run.status, run.prefect_run_id) == ("build", "web", "succeeded", "1234")
    assert (run.settings["vocab_size"], run.packages) == ([300], {"numpy": "2.0"})
    assert run.started_at <= dataset.created_at <= run.ended_at
    [file] = registry.inputs(run.id)
    assert (file.location, file.read, file.written, file.dropped) == ("/corpus/one.jsonl", 3, 2, {"empty": 1})
    assert [each.kind for each in registry.steps(run.id)] == ["sample", "tokenizer", "part", "dataset"]
    assert [(check.name, check.passed) for check in registry.checks("dataset/web")] == [("hashes", True)]


def test_a_failed_run_is_recorded_with_its_cause(registry):
    Recorder.start(registry, "shard", {}, {}).fail("a.jsonl, line 3: not JSON")
    [run] = registry.runs(status="failed")
    assert run.message == "a.jsonl, line 3: not JSON"


def test_content_equal_to_the_latest_adds_no_version(registry):
    numbers = [publish(registry, "dataset/web", {"a": text}).number for text in "aabba"]
    assert numbers == [1, 1, 2, 2, 3]


def test_a_step_is_reused_with_the_same_details(registry):
    with recording(registry) as recorder:
        artifact = put(registry.store, {"a": "1"})
        made = record_step(recorder, "make", "key", "part", artifact, [], {"pair": (1, 2), "by": {3: "é\ud800"}})
        record_step(recorder, "check", "checked", "check", None)
    with recording(registry) as recorder:
        reused = recorder.reuse({"key": "again", "checked": "check", "unknown": "new"})
    assert list(reused) == ["key", "checked"]
    assert (reused["key"].artifact, reused["key"].details, reused["key"].reused) == (artifact, made.details, True)
    assert [(each.name, each.reused) for each in registry.steps(recorder.id)] == [("again", True), ("check", True)]


@pytest.mark.parametrize("damage", [flip_byte, lambda path: path.unlink()])
def test_a_damaged_artifact_is_never_reused_and_the_next_run_mends_it(registry, damage):
    version = publish(registry, "tokenizer/web", {"a": "model"})
    damage(object_path(registry, version.artifact.files[0]))
    with recording(registry) as recorder:
        assert recorder.reuse({version.digest[7:]: "train"}) == {}
        with pytest.raises(CheckError, match="tokenizer/web@1 is damaged"):
            recorder.use("web")
        assert recorder.use("web", intact=False).ref == version.ref
    assert publish(registry, "tokenizer/web", {"a": "model"}).number == 1
    assert audit(registry).problems == []


def test_a_run_records_the_digest_that_an_alias_meant(registry):
    first = publish(registry, "tokenizer/web", {"a": "1"})
    move_alias(registry, "web@1", "prod")
    with recording(registry) as recorder:
        recorder.use("web@prod", "tokenizer")
    move_alias(registry, publish(registry, "tokenizer/web", {"a": "2"}).ref, "prod")
    used = registry.query("SELECT given, ref, digest FROM run_versions WHERE role = 'used'")
    assert used.rows == [("web@prod", "tokenizer/web@1", first.digest)]


def test_of_two_runs_that_build_on_the_latest_version_one_wins(registry):
    publish(registry, "tokenizer/web", {"a": "parent"})
    with recording(registry) as one, recording(registry) as other:
        child, rival = step(one, "tokenizer", {"a": "child"}), step(other, "tokenizer", {"a": "rival"})
        assert one.publish("tokenizer", "web", child, details={}, expect_latest=1)[1]
        with pytest.raises(CheckError, match=r"tokenizer/web@2, but this run built on @1"):
            other.publish("tokenizer", "web", rival, details={}, expect_latest=1)
        assert not other.publish("tokenizer", "web", child, details={}, expect_latest=1)[1]
    assert len(registry.versions()) == 2


@pytest.mark.parametrize(
    "name", ["", "..", "a/b", "../up", "a..b", "it's", 'a"b', "a@1", "-a", "a b", "a\n", "x" * 101]
)
def test_a_name_that_could_be_misread_is_refused(tmp_path, name):
    with Registry(tmp_path) as registry, recording(registry) as recorder, pytest.raises(InputError, match="cannot be"):
        recorder.publish("dataset", name, put(registry.store, {"a": ""}), details={})


def test_any_file_name_and_any_size_is_recorded(registry):
    files = [File("/c/'; DROP TABLE tm_runs; --%s?", "1", size=2**40), File("/c/\udcff\0.txt", "2", "do\0main")]
    version = publish(registry, "dataset/हिन्दी", {"a": "1"}, inputs=files, note="\0\udcff")
    found = registry.inputs(version.run)
    assert [(file.location, file.size) for file in found] == [(files[0].location, 2**40), ("/c/\\udcff\\x00.txt", 10)]
    assert registry.run(version.run).settings["note"] == "\0\udcff"
    assert audit(registry).problems == []


def test_no_password_is_stored(registry):
    url = "sftp://me:hunter2@files/corpus"
    version = publish(registry, "dataset/web", {"a": "1"}, inputs=[File(url, "1")], details={"from": url})
    move_alias(registry, version.ref, "prod", why=f"see {url}")
    Recorder.start(registry, "build", {}, {}, None, url).fail(f"{url} failed")
    recorder = Recorder.start(registry, "verify", {}, {})
    record_step(recorder, f"read {url}", "key", "check", None)
    recorder.record_check(version.digest, "hashes", False, [f"{url} is damaged"])
    recorder.finish({"dataset": {"path": url}, "warnings": [f"{url} is slow"], "problems": [{"message": url}]})
    tables = ("runs", "settings", "inputs", "versions", "events", "steps", "checks")
    dump = str([registry.query(f"SELECT * FROM tm_{table}").rows for table in tables])
    assert "me:***@files" in dump
    assert "hunter2" not in dump


def test_text_that_is_no_location_is_kept_as_written_also_through_a_bundle(mill, registry, tmp_path):
    text = "https://me:pw@x/?key=abc"
    details = {"special_tokens": [text], "domains": {text: {"documents": 1}}}
    recorder = Recorder.start(registry, "build", {"where": [f"url={text}"], "weights": {text: 1}}, {})
    recorder.record_inputs([File("/a.jsonl", "1", text)])
    version, _ = recorder.publish("dataset", "web", step(recorder, "dataset", {"a": "1"}), details=details)
    recorder.record_check(version.digest, "gate", True, details)
    recorder.finish({"dataset": details})
    mill("push", "web", "--to", tmp_path / "web.tar")
    with Registry(tmp_path / "other") as other, read_bundle(tmp_path / "web.tar", "web.tar") as bundle:
        receive(other, bundle)
        for each in (registry, other):
            [run] = each.runs(settings={"where": f"url={text}", "weights": {text: 1}})
            assert (run.settings, run.result) == (
                {"where": [f"url={text}"], "weights": {text: 1}},
                {"dataset": details},
            )
            assert each.query("SELECT value FROM settings WHERE name = 'where'").rows == [(f"url={text}",)]
            assert each.get("web").details == each.checks("web")[0].detail == details
            assert each.inputs(run.id)[0].domain == text
    assert mill("show", "web")["settings"] == mill("runs", run.id)["settings"] == run.settings


def test_a_setting_that_was_recorded_redacted_is_still_found(registry):
    version = publish(registry, "dataset/web", {"a": "1"}, where=["url=https://x/?key=***"])
    assert registry.versions(settings={"where": "url=https://x/?key=abc"}) == [version]
    assert registry.versions(settings={"where": "url=https://y/?key=abc"}) == []


def test_the_version_of_the_settings_is_kept_apart_from_them(registry):
    Recorder.start(registry, "build", {"name": "web"}, {}, settings_version=2).finish({})
    [run] = registry.runs()
    assert (run.settings, run.settings_version) == ({"name": "web"}, 2)
    assert registry.query("SELECT name, value FROM settings").rows == [("name", "web")]
    execute(registry, """UPDATE tm_runs SET settings = '{"name":"web"}'""")
    assert registry.run(run.id).settings_version == 1


def test_the_packages_of_a_release_are_read_from_old_runs_only_once(registry):
    first, second = {"numpy": "2.0", "tokenmill": "0.1.0"}, {"tokenmill": "0.1.0"}
    for packages in (first, first, {"tokenmill": "0.1.01"}, {"tokenmill": "0.2.0", "regex": "0.1.0"}):
        Recorder.start(registry, "build", {}, packages).finish({})
    execute(registry, "UPDATE tm_runs SET started_at = '2020-01-01T00:00:00.000000Z'")
    assert packages_of_release(registry, "0.1.0") == [first]
    execute(registry, """UPDATE tm_runs SET packages = '{"tokenmill":"0.1.0","unread":"1"}'""")
    Recorder.start(registry, "build", {}, second).finish({})
    assert packages_of_release(registry, "0.1.0") == [first, second]


def test_more_keys_than_a_statement_takes(registry):
    with recording(registry) as recorder:
        record_step(recorder, "last", "k69999", "check", None)
        assert list(recorder.reuse({f"k{n}": "step" for n in range(70_000)})) == ["k69999"]


def test_a_hash_is_remembered_only_for_the_same_tag(registry):
    with recording(registry) as recorder:
        recorder.remember_hashes({"s3://b/a": ("v1", "aa"), "s3://b/b": ("v1", "bb")})
        recorder.remember_hashes({"s3://b/a": ("v2", "cc")})
        assert recorder.known_hashes({"s3://b/a": "v2", "s3://b/b": "v2", "s3://b/c": "v1"}) == {"s3://b/a": "cc"}


def test_a_killed_run_shows_as_crashed_at_once_and_the_next_run_clears_up(registry):
    script = (
        "import sys; from tokenmill.storage import Registry; from tokenmill.storage.recorder import Recorder\n"
        "registry = Registry.open(sys.argv[1]); recorder = Recorder.start(registry, 'build', {}, {})\n"
        "with registry.store.scratch(): print(recorder.id, flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script, registry.home], **pipes) as child:
        run = child.stdout.readline().strip()
        execute(registry, "UPDATE tm_runs SET heartbeat = 0")  # on this machine, silence alone proves nothing
        assert registry.run(run).status == "running"
        child.kill()
    assert registry.run(run).status == "crashed"
    with recording(registry):
        pass
    assert [*(registry.home / "store/tmp").iterdir(), *(registry.home / "runs").iterdir()] == []


def test_a_run_elsewhere_is_judged_by_its_heartbeat(registry, monkeypatch):
    with recording(registry) as silent:
        execute(registry, "UPDATE tm_runs SET lease = '/elsewhere/00000000-0.lock'")
        assert registry.run(silent.id).status == "running"
        execute(registry, f"UPDATE tm_runs SET heartbeat = heartbeat - {runs.SILENCE_SECONDS}")
        assert registry.run(silent.id).status == "crashed"
    monkeypatch.setattr(runs, "HEARTBEAT_SECONDS", 0.02)
    with recording(registry) as slept:
        execute(registry, f"UPDATE tm_runs SET lease = NULL, status = 'crashed', heartbeat = 0 WHERE id = '{slept.id}'")
        deadline = time.monotonic() + 60
        while registry.run(slept.id).status != "running":
            assert time.monotonic() < deadline
    assert registry.run(slept.id).status == "succeeded"
