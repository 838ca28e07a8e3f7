"""--after and --dedup."""

import shutil
from collections import Counter

import pytest

from tests.fixtures.commands import Cli
from tests.fixtures.corpora import prose, write_jsonl
from tests.fixtures.datasets import all_texts, texts_by_split
from tokenmill.storage.registry import Registry


@pytest.fixture(scope="module")
def mill(built, tmp_path_factory):
    """Beside `web`, the dataset `part`: 40 of its texts, in other splits, ten of them in two domains."""
    folder = tmp_path_factory.mktemp("phases")
    cli = Cli(shutil.copytree(built.home, folder / "home"))
    write_jsonl(folder / "part/a/a.jsonl", prose(40))
    write_jsonl(folder / "part/b/b.jsonl", prose(10))
    cli(
        "shard",
        *(f"{name}={folder}/part/{name}" for name in "ab"),
        "--tokenizer",
        "web",
        "--name",
        "part",
        "--splits",
        "train=1",
    )
    return cli


def test_a_later_phase_holds_exactly_what_the_earlier_ones_left(mill, built):
    source = texts_by_split(built.dataset)
    main = mill("mix", "web=1", "--tokens", "15k", "--name", "main")["dataset"]
    earlier = {*all_texts(main["path"]), *prose(40)}
    after = ("--after", "main", "--after", "part", "--name", "anneal", "--seed", 5)

    refused = mill.run("mix", "web=1", "--tokens", "1M", *after)
    left = refused.stderr.split("lower --tokens to ")[1].strip(".\n")
    whole = built.result["dataset"]["splits"]["train"]["tokens"]
    assert (refused.status, f"has {left} of its {whole:,} left" in refused.stderr) == (2, True)

    result = mill("mix", "web=1", "--tokens", left.replace(",", ""), *after)
    drawn = texts_by_split(result["dataset"]["path"])
    assert drawn == {split: [text for text in texts if text not in earlier] for split, texts in source.items()}
    assert (result["dropped"], result["warnings"]) == ({"drawn_before": len(earlier)}, [])
    assert mill("reproduce", "dataset/anneal")["passed"]


def test_a_source_with_nothing_left_is_refused_at_any_number_of_epochs(mill):
    refused = mill.run("mix", "part=1", "--tokens", 10, "--after", "web", "--max-epochs", 9, "--name", "m")
    assert (refused.status, "part has none of its" in refused.stderr) == (2, True)


def test_repeats_are_counted_or_else_left_to_the_smallest_source(mill):
    words = ("mix", "web=9", "part=1", "--tokens", "30k", "--name", "m")
    plain = mill(*words)
    repeats = sum(count - 1 for count in Counter(all_texts(plain["dataset"]["path"])).values())
    assert repeats > 0
    assert plain["warnings"][0].startswith(f"{repeats} of the drawn documents repeat")

    result = mill(*words, "--dedup")
    assert set(Counter(all_texts(result["dataset"]["path"])).values()) == {1}
    assert (sum(result["dropped"].values()), result["warnings"]) == (50, [])
    assert result["dataset"]["mix"]["part"]["tokens"] >= 3000


def test_a_copy_in_a_domain_that_is_not_mixed_takes_nothing_away(mill):
    size = Registry(mill.home).get("part").details["domains"]["a"]["tokens"]
    result = mill("mix", "a=1", "--from", "part", "--tokens", size, "--dedup", "--name", "m")
    assert (all_texts(result["dataset"]["path"]), result["dropped"]) == (sorted(prose(40)), {})


def test_a_held_out_group_is_not_trained_on_and_a_masked_text_is_the_same_document(mill, tmp_path):
    letter = {"text": "Write to me@mail.org", "site": "z"}
    for name, flags, records in (
        ("held", ["--splits", "val=1"], [{"text": "held x", "site": "x"}]),
        ("raw", ["--splits", "train=1"], [letter]),
        ("new", ["--splits", "train=1", "--mask", "email"], [letter, *({"text": f"new {g}", "site": g} for g in "xy")]),
    ):
        path = write_jsonl(tmp_path / f"{name}.jsonl", records)
        mill("shard", path, "--tokenizer", "web", "--name", name, "--group-field", "site", *flags)
    words = ("--tokens", 2, "--after", "held", "--name", "m")

    result = mill("mix", "new=1", *words, "--after", "raw")
    assert all_texts(result["dataset"]["path"]) == ["new y"]
    assert result["dropped"] == {"split_conflict": 1, "drawn_before": 1}

    result = mill("mix", "new=1", "raw=1", *words, "--dedup")
    assert result["dropped"] == {"split_conflict": 1, "duplicate": 1}
    assert "no document of the sources is in dataset/held@1" in result["warnings"][0]
