"""`tokenmill dropped` agrees with a run's summary, for every reason."""

from collections import Counter

from tests.fixtures.corpora import write_jsonl
from tests.released.playing import Site


def by_reason(counts):
    return dict(sum((Counter({row["reason"]: row["documents"]}) for row in counts), Counter()))


def test_every_reason_is_listed_or_counted(built_cli, tmp_path):
    records = [{"text": text, "keep": keep} for text, keep in [("a", 1), ("a", 1), ("", 1), ("b", 0), (None, 1)]]
    good = write_jsonl(tmp_path / "raw" / "a.jsonl", records)
    words = ("shard", good.parent, "--tokenizer", "web", "--name", "d", "--on-bad-record", "skip", "--dedup")
    first = built_cli(*words, "--where", "keep!=0")
    assert first["dropped"] == by_reason(built_cli("dropped", "d", "--counts"))
    assert first["dropped"] == {"bad_record": 1, "duplicate": 1, "empty": 1, "where": 1}
    outcome = built_cli.run("dropped", "d", "--json")
    duplicate, bad = outcome.json()
    assert {key: type(value) for key, value in bad.items()} == {key: type(value) for key, value in duplicate.items()}
    assert (bad["file"], bad["record"], '"text" is null' in bad["match"]) == (str(good), 5, True)
    assert "2 of the 4 dropped documents have no recorded place" in outcome.stderr

    # A file that adds only bad records leaves the version as it is, and changes the summary.
    broken = good.with_name("b.json")
    broken.write_text("[" + "7, " * 150 + "oops]")
    second = built_cli(*words, "--where", "keep!=0")
    assert second["dataset"]["ref"] == first["dataset"]["ref"]
    assert second["unread"] == [{"file": str(broken), "record": 151, "last": None, "bytes": 5}]
    counts = built_cli("dropped", "d", "--counts")
    assert by_reason(counts) == second["dropped"]
    assert sum(row["listed"] for row in counts) == len(built_cli("dropped", "d")) == 101
    assert "50 of 155 dropped documents: 152 bad_record, 1 duplicate" in built_cli.run("dropped", "d").stdout


def test_datasets_of_0_1_0_agree_too(tmp_path):
    mill = Site.unpacked(tmp_path).mill
    reasons = set()
    for name in ("damaged", "fields", "short", "chat", "bytes", "blend"):
        summary = mill("runs", mill("show", f"dataset/{name}")["run"])["result"]["dropped"]
        assert by_reason(mill("dropped", name, "--counts")) == summary
        reasons |= set(summary)
    assert reasons >= {"bad_record", "where", "empty", "duplicate"}
    assert [row["record"] for row in mill("dropped", "damaged")] == [6, 8]
