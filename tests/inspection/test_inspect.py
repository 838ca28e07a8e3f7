"""`inspect` against what a build really does, and its estimates against corpora of known content."""

import csv
import gzip
import hashlib
import json
import random
import shlex
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from tests.fixtures.commands import Cli
from tests.fixtures.corpora import code, prose, write_jsonl
from tokenmill.corpus.discover import discover
from tokenmill.inspection import excerpts, sample


@pytest.fixture
def inspect(tmp_path):
    return lambda *words: Cli(tmp_path / "no home")("inspect", *words)


@pytest.fixture
def small_windows(monkeypatch):
    for module in (excerpts, sample):
        monkeypatch.setattr(module, "WINDOW_BYTES", 2048)
    monkeypatch.setattr(excerpts, "_LEAST_HEAD_BYTES", 16_384)
    monkeypatch.setattr(excerpts, "_LEAST_FILE_BYTES", 1)
    monkeypatch.setattr(sample, "_LEAST_DOMAIN_BYTES", 16_384)


def random_texts(count, longest=40):
    rng = random.Random(0)
    return [
        f"{n} " + " ".join(f"{rng.getrandbits(16):x}" for _ in range(rng.randrange(1, longest))) for n in range(count)
    ]


def write_as(path, texts):
    table, lines = pyarrow.table({"text": texts}), "".join(json.dumps({"text": text}) + "\n" for text in texts)
    match path.name:
        case "a.jsonl":
            path.write_text(lines)
        case "a.jsonl.gz":
            path.write_bytes(gzip.compress(lines.encode()))
        case "wide.jsonl":
            path.write_text(lines, "utf-16")
        case "a.json":
            path.write_text(json.dumps([{"text": text} for text in texts], indent=1))
        case "a.csv":
            with path.open("w", newline="") as file:
                csv.writer(file).writerows([["text", "n"], *([text, '"\n'] for text in texts)])
        case "a.txt":
            path.write_text("\n".join(texts))
        case "a.parquet":
            pyarrow.parquet.write_table(table, path, row_group_size=1000)
        case "stream.arrow" | "file.arrow":
            with (pyarrow.ipc.new_stream if path.stem == "stream" else pyarrow.ipc.new_file)(path, table.schema) as out:
                out.write_table(table, 100)
        case "tiny":
            for number in range(0, len(texts), 10):
                write_jsonl(path / f"{number}.jsonl", texts[number : number + 10])
    return path


def test_a_small_corpus_is_read_whole_and_leaves_nothing_behind(inspect, tmp_path):
    write_jsonl(tmp_path / "raw/web/a.jsonl", [{"text": "abcd", "url": "u"}, {"text": "abcd"}, {"text": "привет"}, ""])
    (tmp_path / "raw/code").mkdir()
    (tmp_path / "raw/code/a.py").write_text("x = 1\n")
    (tmp_path / "raw/photo.png").write_bytes(b"\x89PNG")
    found = inspect(tmp_path / "raw")
    assert (found["files"], found["documents"], found["bytes"], found["sample"]["whole"]) == (2, 4, 26, True)
    web = found["domains"]["web"]
    assert (web["files"], web["documents"], web["bytes"], web["duplicates_in_sample"]) == (1, 3, 20, 1)
    assert web["lengths"] == {"min": 4, "median": 4, "p99": 12, "max": 12}
    assert (web["scripts"], web["fields"]) == ({"Cyrillic": 0.6, "Latin": 0.4}, {"text": 1, "url": 0.25})
    assert found["passed_over"] == {"unknown_type": {"count": 1, "names": [str(tmp_path / "raw/photo.png")]}}
    assert found["dropped"]["empty"]["documents"] == 1
    assert not (tmp_path / "no home").exists()


@pytest.mark.parametrize(
    "name",
    [
        "a.jsonl",
        "a.jsonl.gz",
        "wide.jsonl",
        "a.json",
        "a.csv",
        "a.txt",
        "a.parquet",
        "stream.arrow",
        "file.arrow",
        "tiny",
    ],
)
def test_a_sample_of_any_format_gives_the_totals_and_invents_no_bad_record(inspect, tmp_path, small_windows, name):
    texts = random_texts(6000)
    found = inspect(write_as(tmp_path / name, texts), "--sample-bytes", "60k", "--text-mode", "line")
    assert found["documents"] == pytest.approx(len(texts), rel=0.1)
    assert found["bytes"] == pytest.approx(sum(map(len, texts)), rel=0.1)
    assert found["sample"]["documents"] < len(texts) / 3
    assert (found["sample"]["whole"], found["bad_records"], found["dropped"]) == (False, [], {})


def test_every_line_has_the_same_chance_whatever_its_length_and_place(tmp_path, small_windows):
    """Short lines come first, and the last are longer than a window."""
    path = write_jsonl(tmp_path / "a.jsonl", [*["a"] * 3000, *["b" * 5000] * 30])
    files, long, short = discover([str(path)]).files, 0, 0
    for seed in range(200):
        for pick in excerpts.pick_parts(files, 20_000, seed):
            lines = excerpts._lines_that_start_in(pick)[0].splitlines()
            assert all(json.loads(line)["text"] in ("a", "b" * 5000) for line in lines)
            long += pick.weight * sum(len(line) > 100 for line in lines) / 200
            short += pick.weight * sum(len(line) < 100 for line in lines) / 200
    assert (short, long) == (pytest.approx(3000, rel=0.05), pytest.approx(30, rel=0.1))


def test_only_a_part_of_a_dataset_on_the_hub_is_downloaded(inspect, tmp_path, hub, small_windows):
    data = write_as(tmp_path / "a.jsonl", random_texts(3000)).read_bytes()
    hub.commit({"data/a.jsonl": data, "README.md": b"A card."})
    found = inspect("hf://datasets/team/texts", "--sample-bytes", "20k")
    assert (found["documents"], list(found["passed_over"])) == (pytest.approx(3000, rel=0.1), ["companion"])
    assert hub.downloaded() < len(data) / 4


def test_the_seed_decides_the_sample_and_the_text_says_how_large_it_was(inspect, tmp_path, small_windows):
    path = write_as(tmp_path / "a.jsonl", random_texts(3000))
    first, again, other = (inspect(path, "--sample-bytes", "30k", "--seed", seed) for seed in (1, 1, 2))
    assert first == again and first["bytes"] != other["bytes"]
    printed = Cli(tmp_path / "home").run("inspect", path, "--sample-bytes", "30k", "--seed", 1).stdout
    assert f"Estimated from {first['sample']['documents']} documents" in printed


def test_a_long_text_file_is_one_document_of_its_own_size(inspect, tmp_path, small_windows):
    path = write_as(tmp_path / "a.txt", random_texts(3000))
    found = inspect(path, "--sample-bytes", "20k")
    assert (found["documents"], found["bytes"]) == (1, path.stat().st_size)


def test_a_file_that_expands_too_far_is_read_in_part_and_says_so(inspect, tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "_MOST_TEXT_BYTES", 1)
    found = inspect(write_as(tmp_path / "a.jsonl.gz", ["a" * 10_000] * 1000))
    assert (found["documents"] < 1000, found["sample"]["whole"], "too low" in found["warnings"][0]) == (
        True,
        False,
        True,
    )


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_a_bad_record_is_named_by_its_own_file(inspect, tmp_path, small_windows, name):
    path = write_as(tmp_path / name, random_texts(3000))
    path.write_text(path.read_text().replace('"text"', "text", 1) if name == "a.json" else "broken\n" * 50_000)
    found = inspect(path, "--sample-bytes", "20k")
    assert found["bad_records"] and all(problem.startswith(f"{path}, ") for problem in found["bad_records"])
    assert "cannot be read" in found["warnings"][0]


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.json", "a.parquet", "stream.arrow", "a.txt"])
def test_skipping_is_not_suggested_where_one_bad_record_hides_much(inspect, tmp_path, name):
    write_jsonl(tmp_path / "raw/good.jsonl", random_texts(100))
    data = (path := write_as(tmp_path / "raw" / name, random_texts(3000))).read_bytes()
    path.write_bytes(data + "é".encode("cp1252") if name == "a.txt" else data[: len(data) // 10])
    found = inspect(tmp_path / "raw")
    assert "on_bad_record" not in found["suggested"] and str(path) in found["warnings"][0]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json", "a.txt"])
def test_cutting_a_decoded_file_invents_no_bad_record(inspect, tmp_path, small_windows, name):
    path = write_as(tmp_path / name, random_texts(3000))
    for size in range(20_000, 100_000, 16_384):
        found = inspect(path, "--encoding", "cp1252", "--sample-bytes", size)
        assert (found["bad_records"], found["warnings"]) == ([], [])


def test_a_large_compressed_text_is_judged_by_its_start(inspect, tmp_path, small_windows):
    (path := tmp_path / "a.txt.gz").write_bytes(gzip.compress(text := "\n".join(random_texts(6000)).encode()))
    found = inspect(path, "--sample-bytes", "40k")
    assert (found["documents"], found["bytes"]) == (1, pytest.approx(len(text), rel=0.1))
    assert found["suggested"] == {"text_mode": "line"} and found["sample"]["file_bytes"] < len(text) / 4


def test_many_compressed_files_keep_to_the_budget(inspect, tmp_path, small_windows):
    data = write_as(tmp_path / "a.jsonl.gz", random_texts(600)).read_bytes()
    for number in range(39):
        (tmp_path / f"{number}.jsonl.gz").write_bytes(data)
    found = inspect(tmp_path, "--sample-bytes", "70k")
    assert found["sample"]["file_bytes"] <= 70_000 and found["documents"] == pytest.approx(24_000, rel=0.1)


@pytest.mark.parametrize(("books", "lines", "mode"), [(3, 600, None), (60, 600, None), (1, 60_000, "line")])
def test_text_files_of_two_layouts_get_a_warning(inspect, tmp_path, books, lines, mode):
    (tmp_path / "lines.txt").write_text("a line\n" * lines)
    for number in range(books):
        (tmp_path / f"{number}.txt").write_text(f"{number}\nlines\n\n" * 300)
    found = inspect(tmp_path)
    assert found["suggested"].get("text_mode") == mode and f"line fits {tmp_path}/lines.txt" in found["warnings"][0]


def test_named_domains_get_weights_and_a_source_without_the_tested_field_a_warning(inspect, tmp_path):
    math, law = (
        write_jsonl(tmp_path / "a.jsonl", [{"text": "a", "n": 1}]),
        write_jsonl(tmp_path / "b.jsonl", ["abcdefghi"]),
    )
    found = inspect(f"math={math}", f"law={law}", "--where", "n>0")
    assert found["suggested"]["quota_weights"] == "law=0.500,math=0.500"
    assert found["warnings"] == [
        '1 records in the sample of the domain "law" have no value for "n", which --where tests.'
    ]


def test_a_tiny_budget_counts_no_file_as_less_than_one(inspect, tmp_path):
    assert inspect(write_as(tmp_path / "tiny", random_texts(200, 3)), "--sample-bytes", "10k")["documents"] == 200


@pytest.mark.parametrize(
    ("files", "suggested"),
    [
        ({"a.txt": "a line\n" * 600}, {"text_mode": "line"}),
        ({"a.txt": "two\nlines\n\n" * 600}, {"text_mode": "paragraph"}),
        ({f"{n}.txt": f"{n}\nlines\n\n" * 300 for n in range(60)}, {"text_mode": "file"}),
        ({"a.txt": "a story\n\n<|endoftext|>\n" * 600}, {"text_separator": "<|endoftext|>"}),
        ({"a.txt": "short\n", "a.py": "x = 1\n" * 600}, {}),
        ({"a.jsonl": '{"title": "t", "meta": {"body": "the longest"}}'}, {"text_field": "meta.body"}),
        ({"a.jsonl": '{"text": "a"}\n{"text": "b"}\n{"body": "c"}'}, {"on_bad_record": "skip"}),
        ({"a.jsonl": '{"prompt": "a", "completion": "b"}'}, {"chat": True}),
        ({"x/a.md": "a", "y/a.md": "b"}, {"domains_from_folders": True}),
    ],
)
def test_what_is_suggested(inspect, tmp_path, files, suggested):
    for name, text in files.items():
        (path := tmp_path / "raw" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert {key: value for key, value in inspect(tmp_path / "raw")["suggested"].items() if key != "splits"} == suggested


def test_the_command_builds_a_teams_folder_as_it_was_described(cli, tmp_path):
    raw = tmp_path / "raw data's"
    write_jsonl(raw / "fineweb/a.jsonl", [*prose()[:60], prose()[0]])
    (raw / "fineweb/README.md").write_text("# A card\n")
    write_jsonl(raw / "starcoder/a.jsonl", [{"content": text} for text in code()[:30]])
    (raw / "books").mkdir()
    (raw / "books/a.txt").write_text("\n".join(random_texts(600, 5)))
    tokenmill, *words = shlex.split(cli("inspect", raw, "--ignore=-x")["command"])
    words[(at := words.index("--home")) : at + 2] = []  # which `cli` adds
    built = cli(*words, "--vocab-size", 400)
    by_domain = {name: each["documents"] for name, each in built["dataset"]["domains"].items()}
    assert (tokenmill, by_domain) == ("tokenmill", {"books": 600, "fineweb": 60, "starcoder": 30})
    assert built["dataset"]["splits"]["val"]["documents"] and built["dropped"] == {"duplicate": 1}


def test_drops_tokens_and_disk_space_are_those_of_the_real_run(built_cli, tmp_path):
    question = "A farmer has twelve ducks and buys seven more at the market on Tuesday, so how many are there now?"
    texts = [*prose()[:80], prose()[0], prose()[1], f"Quiz: {question}", ""]
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": text, "n": n, "id": n} for n, text in enumerate(texts)])
    (tmp_path / "gone.txt").write_text(hashlib.sha256(prose()[1].encode()).hexdigest())
    flags = ("--tokenizer", "web", "--dedup", "--exclude", tmp_path / "gone.txt", "--where", "n!=7")
    flags += ("--decontaminate", write_jsonl(tmp_path / "test.jsonl", [question]))
    found, made = (
        built_cli("inspect", path, *flags),
        built_cli("shard", path, *flags, "--name", "a", "--splits", "train=1"),
    )
    assert {rule: each["documents"] for rule, each in found["dropped"].items()} == made["dropped"]
    assert found["tokens"] == made["dataset"]["tokens"]
    shards = sum(file.stat().st_size for file in Path(made["dataset"]["path"]).glob("train/*.safetensors"))
    assert found["disk_bytes"] == pytest.approx(shards, rel=0.05)
    examples = {
        rule: [x["place"].rpartition(" ")[2] for x in each["examples"]] for rule, each in found["dropped"].items()
    }
    assert examples == {
        "contaminated": ["83"],
        "duplicate": ["81"],
        "empty": [],
        "excluded": ["2", "82"],
        "where": ["8"],
    }
    assert "farmer" in found["dropped"]["contaminated"]["examples"][0]["match"].lower()


def test_the_flags_that_it_cannot_apply_are_named(inspect, corpus):
    found = inspect(corpus, "--near-dedup", "--mask", "ip", "--python-filter", "never-run.py:keep")
    assert "These figures leave out --mask, --python-filter, --near-dedup" in found["warnings"][-1]
