import csv
import io
import re
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import pytest
from sqlalchemy import Pool, event

from benchmarks.registry import RUN, SUBJECT, fill, sha256
from tests.fixtures.commands import Cli
from tests.storage.workshop import File, build, publish
from tokenmill.errors import InputError
from tokenmill.storage import Registry
from tokenmill.storage.db.query import VIEWS
from tokenmill.storage.recorder import Recorder
from tokenmill.storage.upkeep.aliases import move_alias

DOCS = Path(__file__).parents[2] / "docs/registry.md"


def refs(listed):
    return [version["ref"] for version in listed]


def test_every_form_of_reference(registry):
    first, _ = build(registry, "one")
    second, _ = build(registry, "two")
    hexadecimal = publish(registry, f"tokenizer/{first.digest[7:12]}", {"a": "named like a digest"})
    move_alias(registry, first.ref, "prod")
    meanings = {
        "tokenizer/web": second,
        "tokenizer/web@latest": second,
        "tokenizer/web@1": first,
        "web@prod": first,
        first.digest: first,
        first.digest[:12]: first,
        first.digest[7:15].upper(): first,
        first.digest[7:12]: hexadecimal,
    }
    assert {ref: registry.get(ref).ref for ref in meanings} == {ref: each.ref for ref, each in meanings.items()}
    assert registry.get("web", "dataset").ref == "dataset/web@2"


def test_a_reference_that_fits_nothing_or_too_much_says_what_to_write(registry):
    build(registry)
    messages = {
        "web": "dataset/web@1 or tokenizer/web@1",
        "wbe": 'Did you mean "web"',
        "dataset/web@7": "The latest under that name: dataset/web@1",
        "web@prod": "no alias prod",
        "sha256:0000": "There is no version",
        **dict.fromkeys(["", "../web", "web@", "a/b/c", "web@" + "9" * 30, "w%", "web\0", "'--"], "not a reference"),
    }
    for ref, message in messages.items():
        with pytest.raises(InputError, match=message):
            registry.get(ref)
    with pytest.raises(InputError, match="is not a tokenizer"):
        registry.get("dataset/web", "tokenizer")


def test_ls_and_runs_filter(registry, mill):
    build(registry)
    publish(registry, "tokenizer/code", {"a": "1"}, vocab_size=[500, 600], dedup=True)
    Recorder.start(registry, "shard", {"name": "code"}, {}).fail("broken")
    today = date.today()
    assert refs(mill("ls")) == ["tokenizer/code@1", "dataset/web@1", "tokenizer/web@1"]
    assert refs(mill("ls", "--limit", 1)) == refs(mill("ls", "--name", "code")) == ["tokenizer/code@1"]
    assert refs(mill("ls", "--kind", "dataset")) == refs(mill("ls", "dataset/web")) == ["dataset/web@1"]
    assert refs(mill("ls", "--setting", "vocab-size=600", "--setting", "dedup=true")) == ["tokenizer/code@1"]
    assert len(mill("ls", "--setting", "splits.train=1")) == 2
    assert len(mill("ls", "--since", "1d", "--until", today)) == 3
    assert mill("ls", "--until", today - timedelta(2)) == mill("runs", "--since", today + timedelta(1)) == []
    assert [run["message"] for run in mill("runs", "--status", "failed")] == ["broken"]
    assert [run["flow"] for run in mill("runs", "--name", "code")] == ["shard", "build"]
    assert [run["name"] for run in mill("runs", "--flow", "build", "--setting", "vocab_size=300")] == ["web"]
    for wrong in (("--since", "yesterday"), ("--setting", "dedup"), ("--limit", -1), ("--since", "9" * 30 + "d")):
        assert mill.run("runs", *wrong).status == 2


def test_show_prints_details_and_the_link_to_the_run(registry, mill):
    details = {"vocab_size": 1200, "sources": {"hindi": 200, "[red]\x1b[2J\nx": 7}, "domains": {"web": {"share": 0.5}}}
    details["document_lengths"] = [0, 0, 5, 0, 1200]
    version = publish(registry, "tokenizer/web", {"a": "1"}, details=details)
    shown = mill("show", "web")
    assert {key: shown[key] for key in details} == details
    assert (shown["ref"], shown["digest"], shown["path"]) == (version.ref, version.digest, version.path)
    text = mill.run("show", "web").stdout
    assert "http://127.0.0.1:4200/runs/1234" in text
    assert "hindi 200, [red]\\x1b[2J\\nx 7" in text
    assert re.search(r"web +0\.5", text)
    assert re.search(r"document lengths +tokens +documents\s+4 – 7 +5\s+8 – 15 +0\s+16 – 31 +1,200", text)
    assert "make tokenizer" in mill.run("runs", version.run[:5]).stdout


def test_looking_creates_nothing(tmp_path):
    mill = Cli(tmp_path / "nowhere")
    assert mill("ls") == mill("runs") == []
    assert mill.run("show", "web").status == 2
    assert not mill.home.exists()


def test_lookups_load_no_heavy_library(registry):
    _, dataset = build(registry)
    commands = [
        ["ls"],
        ["show", "dataset/web"],
        ["runs"],
        ["lineage", "dataset/web"],
        ["find", f"{dataset.path}/train/a"],
    ]
    script = (
        f"import sys; from tokenmill.cli.app import run\n"
        f"assert not any(run([*words, '--home', sys.argv[1]]) for words in {commands})\n"
        "assert not {'prefect', 'torch', 'alembic', 'numba', 'numpy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, registry.home], check=True, stdout=subprocess.DEVNULL)


def test_lineage_goes_down_to_inputs_and_up_to_what_was_made(registry, mill):
    tokenizer, dataset = build(registry)
    mix = publish(registry, "dataset/mix", {"a": "mix"}, parents=[dataset])
    build(registry, "unrelated", "other")
    found = registry.lineage("tokenizer/web")
    [sample] = found.ancestors
    assert (sample.kind, found.node.inputs) == ("sample", ())
    assert [(file.location, file.sha256) for file in sample.inputs] == [("/corpus/one.jsonl", File("", "one").sha256)]
    assert [(node.refs, node.parents) for node in found.descendants] == [
        ((dataset.ref,), (tokenizer.digest,)),
        ((mix.ref,), (dataset.digest,)),
    ]
    assert [node["kind"] for node in mill("lineage", "mix")["ancestors"]] == ["dataset", "tokenizer", "sample"]
    tree = mill.run("lineage", "dataset/web").stdout
    assert re.search(r"├── tokenizer/web@1.*\n│   └── sample.*\n│       └── /corpus/one.jsonl.*\n└── /corpus/one", tree)
    assert re.search(r"Used by:\ndataset/web@1.*\n└── dataset/mix@1", tree)


def test_lineage_survives_cycles_and_file_names_stay_text(registry, mill):
    name = '/c/x"]; click n0 "evil"\n<b>`*_a_*`.txt'
    first = publish(registry, "tokenizer/a", {"a": "1"}, inputs=[File(name, "1")])
    second = publish(registry, "tokenizer/b", {"a": "2"}, parents=[first])
    publish(registry, "tokenizer/a", {"a": "1"}, parents=[second])
    assert "(see above)" in mill.run("lineage", "b").stdout
    header, *lines = mill.run("lineage", "b", "--format", "mermaid").stdout.splitlines()
    assert header == "graph LR"
    assert len(lines) == 6
    assert all(re.fullmatch(r'  n\d+( --> n\d+|\(?\["[^"<>`*_]+"\]\)?)', line) for line in lines)


def test_a_long_line_of_ancestors_is_shown_whole_and_narrow(tmp_path):
    with Registry(tmp_path) as registry:
        parents = []
        for night in range(45):
            inputs = [File(f"/[red]night{night}:smile:\x1b\n.txt", str(night))]
            parents = [publish(registry, "tokenizer/web", {"a": str(night)}, parents=parents, inputs=inputs)]
    lines = Cli(tmp_path).run("lineage", "web").stdout.splitlines()
    assert [sum(f"/[red]night{night}:smile:\\x1b\\n.txt " in line for line in lines) for night in range(45)] == [1] * 45
    assert max(len(line) - len(line.lstrip("│├└─ ")) for line in lines) <= 80
    assert all(line == line.rstrip() for line in lines)


def test_find_knows_a_file_by_its_content(registry, mill, tmp_path):
    build(registry)
    (tmp_path / "renamed").write_text("model of one")
    found = [(holder["ref"], holder["file"]) for holder in mill("find", tmp_path / "renamed")["versions"]]
    assert found == [("tokenizer/web@1", "spm.model"), ("dataset/web@1", "tokenizer/spm.model")]
    (tmp_path / "renamed").write_text("model of two")
    assert registry.find(tmp_path / "renamed") == []
    assert [mill.run("find", *words).status for words in ([tmp_path / "absent"], [tmp_path], [])] == [2, 2, 2]


def test_query_prints_a_table_csv_and_json(registry, mill):
    build(registry)
    sql = "SELECT ref, sum(number) AS n, 'a,\"b' AS n FROM versions WHERE ref LIKE 'tok%' AND ref <> ':x' GROUP BY ref;"
    assert mill("query", sql) == [{"ref": "tokenizer/web@1", "n": 1, "n:2": 'a,"b'}]
    rows = list(csv.reader(io.StringIO(mill.run("query", sql, "--csv").stdout)))
    assert rows == [["ref", "n", "n"], ["tokenizer/web@1", "1", 'a,"b']]
    assert "tokenizer/web@1" in mill.run("query", f"-- a comment\n{sql}").stdout


def test_query_cannot_write(registry, mill, tmp_path):
    build(registry)
    for sql in [
        "DELETE FROM tm_versions",
        "DROP VIEW versions",
        "SELECT 1; DELETE FROM tm_versions",
        "SELECT 1; COMMIT; DELETE FROM tm_versions; COMMIT",
        "WITH gone AS (DELETE FROM tm_versions RETURNING 1) SELECT * FROM gone",
        "SELECT * INTO copied FROM versions",
        "CREATE TEMP TABLE copied AS SELECT 1",
        "SELECT set_config('transaction_read_only', 'off', true)",
        "PRAGMA query_only = OFF",
        f"ATTACH '{tmp_path}/made' AS other",
        f"VACUUM INTO '{tmp_path}/made'",
        "SELEC 1",
        " ",
    ]:
        outcome = mill.run("query", sql)
        assert (outcome.status, "The query was refused" in outcome.stderr) == (2, True), sql
    assert len(mill("query", "SELECT * FROM versions")) == 2
    assert not (tmp_path / "made").exists()


def test_the_views_are_as_documented(registry):
    documented = dict(re.findall(r"^\| `(\w+)` \| [^|]+ \| (`.*`) \|$", DOCS.read_text(), re.MULTILINE))
    assert {view: tuple(re.findall(r"\w+", columns)) for view, columns in documented.items()} == {
        view: registry.query(f"SELECT * FROM {view}").columns for view in VIEWS
    }


def test_the_ten_documented_questions_have_answers(registry):
    tokenizer, _ = build(registry, "one")
    _, dataset = build(registry, "two")
    move_alias(registry, tokenizer.ref, "prod", why="first release")
    Recorder.start(registry, "shard", {"name": "web"}, {}).fail("broken")
    recorder = Recorder.start(registry, "shard", {}, {})
    recorder.use("web@prod")
    recorder.reuse({dataset.digest[7:]: "write the manifest"})
    recorder.publish("dataset", "more", dataset.artifact, details={})
    recorder.finish({})
    questions = re.findall(r"```sql\n(.*?)```", DOCS.read_text(), re.DOTALL)
    assert len(questions) == 10
    for question in questions:
        assert registry.query(question).rows, question


def test_the_work_of_a_lookup_does_not_grow_with_the_registry(tmp_path):
    """Counted in SQLite's own instructions, which unlike time do not depend on the machine's load."""
    (tmp_path / "shard").write_text(f"file {SUBJECT} 0")
    ref, ticks, work = f"project0@{SUBJECT}", [], {}
    commands = [("ls",), ("runs",), ("show", ref), ("lineage", ref), ("find", tmp_path / "shard")]
    commands += [("runs", RUN), ("find", "--source", sha256(f"input {SUBJECT} 0"))]

    def count(connection, _):
        connection.set_progress_handler(lambda: ticks.append(None), 10)

    for runs in (150, 1500):
        with Registry(tmp_path / str(runs)) as registry:
            fill(registry, runs)
        event.listen(Pool, "connect", count)
        try:
            for command in commands:
                ticks.clear()
                assert Cli(registry.home)(*command)
                work[command, runs] = len(ticks)
        finally:
            event.remove(Pool, "connect", count)
    for command in commands:
        assert 0 < work[command, 1500] <= 1.2 * work[command, 150], command
