"""--near-dedup, from files to the sample, the shards and growth."""

import hashlib
import random
import re
import shutil
from pathlib import Path

import pytest
from pydantic import ValidationError

from tests.fixtures.corpora import write_jsonl
from tokenmill.cleaning.near import judging
from tokenmill.cleaning.options import CleanOptions
from tokenmill.dataset.shard import read_shard


def page(seed, words=60):
    rng = random.Random(seed)
    return " ".join(f"w{rng.randrange(10**6)}" for _ in range(words))


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def ids_in(result, split="*"):
    shards = Path(result["dataset"]["path"]).glob(f"{split}/*.safetensors")
    return sorted(
        name for path in shards if path.parent.name != "dropped.d" for name in read_shard(path).ragged("id").strings()
    )


def steps_run(taken, verb):
    return [name for name in taken.ran if name.startswith(verb)]


def test_the_sample_is_that_of_the_corpus_without_the_copies(take_sample, tmp_path):
    originals = [page(1), page(2), "?!", "..."]
    dirty = write_jsonl(tmp_path / "dirty.jsonl", [*originals, f"{page(1).upper()} More.", page(2), "?!"])
    taken = take_sample(dirty, near_dedup=True)
    assert taken.details["dropped"] == {"near_duplicate": 3}
    assert taken.digest == take_sample(write_jsonl(tmp_path / "clean.jsonl", originals)).digest
    assert take_sample(dirty, near_dedup=True, dedup=True).details["dropped"] == {"near_duplicate": 1, "duplicate": 2}


def test_a_document_that_is_gone_is_no_keeper(take_sample, tmp_path):
    (tmp_path / "list.txt").write_text(sha256(page(1)))
    corpus = write_jsonl(tmp_path / "a.jsonl", [page(1), f"{page(1)} one", f"{page(1)} two"])
    assert take_sample(corpus, near_dedup=True, exclude=str(tmp_path / "list.txt")).passages == [f"{page(1)} one"]


def test_a_purged_keeper_gives_way_to_its_copy_and_no_shifted_row_is_misread(take_sample, cli, tmp_path):
    texts = [page(0), page(1), f"{page(1)} one", f"{page(1)} two", page(2), f"{page(2)} too"]
    corpus = write_jsonl(tmp_path / "a.jsonl", texts)
    assert set(take_sample(corpus, near_dedup=True).passages) == {page(0), page(1), page(2)}
    cli("purge", "--text", page(1), "--yes")
    assert set(take_sample(corpus, near_dedup=True).passages) == {page(0), f"{page(1)} one", page(2)}


def test_only_new_files_are_signed_and_a_rerun_does_nothing(take_sample, tmp_path):
    corpus = tmp_path / "corpus"
    write_jsonl(corpus / "web/a.jsonl", [page(1), f"{page(1)} {page(2, 10)}"])
    write_jsonl(corpus / "tools/empty.jsonl", [""])
    assert take_sample(corpus, near_dedup=True).details["dropped"] == {"empty": 1, "near_duplicate": 1}
    assert take_sample(corpus, near_dedup=True).ran == []
    stricter = take_sample(corpus, near_dedup=True, near_threshold=0.9)
    assert (stricter.details["dropped"], steps_run(stricter, "sign")) == ({"empty": 1}, [])
    write_jsonl(corpus / "code/b.jsonl", [page(3)])
    grown = take_sample(corpus, near_dedup=True)
    assert (steps_run(grown, "sign"), steps_run(grown, "shingle")) == (["sign code/b"], [])


def test_meeting_a_limit_is_counted_in_a_warning_that_a_rerun_repeats(take_sample, tmp_path, monkeypatch):
    monkeypatch.setattr(judging, "MAX_COMPARISONS", 1)
    corpus = write_jsonl(tmp_path / "a.jsonl", [f"{page(0)} {page(seed, 8)}" for seed in range(1, 30)])
    first, again = (take_sample(corpus, near_dedup=True).warnings for _ in range(2))
    assert re.match(r"2\d documents resemble too many others", first[0])
    assert again == first


@pytest.mark.parametrize(
    "values", [{"near_threshold": 0.9}, *({"near_dedup": True, "near_threshold": t} for t in (0.2, 80, "nan"))]
)
def test_a_threshold_that_cannot_work_is_refused(values):
    with pytest.raises(ValidationError, match=r"near.threshold"):
        CleanOptions(**values)


def test_train_keeps_its_copy_and_dropped_names_it_on_any_machine(built_cli, tmp_path):
    corpus, texts = tmp_path / "corpus", {}
    for domain in ("code", "web"):
        own = {f"{domain}{n}": f"{page(n)} {domain}" for n in range(30)}
        write_jsonl(corpus / domain / "a.jsonl", [{"id": name, "text": text} for name, text in own.items()])
        texts |= own
    flags = "--tokenizer", "web", "--splits", "train=0.5,val=0.5"
    in_train = ids_in(built_cli("shard", corpus, "--name", "all", *flags), "train")
    pairs = [sorted([f"code{n}", f"web{n}"], key=lambda name: name not in in_train) for n in range(30)]
    assert {keeper[:3] for keeper, _ in pairs} == {"cod", "web"}

    result = built_cli("shard", corpus, "--name", "near", "--near-dedup", *flags)
    assert (result["dropped"], ids_in(result)) == ({"near_duplicate": 30}, sorted(keeper for keeper, _ in pairs))
    assert {row["id"]: row["match"] for row in built_cli("dropped", "near")} == {
        loser: f"similarity 0.966 to {keeper} (sha256:{sha256(texts[keeper])})" for keeper, loser in pairs
    }
    moved = shutil.move(corpus, tmp_path / "elsewhere")
    assert built_cli.run("reproduce", "dataset/near", "--corpus", moved, "--workers", 1).status == 0


def test_equal_files_and_one_text_in_two_splits_leave_one_copy_in_train(built_cli, tmp_path):
    records = [{"id": str(n), "site": f"s{n}", "text": page(0) + " end" * (n % 2)} for n in range(12)]
    for name in ("a", "b"):
        write_jsonl(tmp_path / f"corpus/{name}.jsonl", records)
    flags = "--tokenizer", "web", "--group-field", "site", "--splits", "train=0.3,val=0.7", "--near-dedup"
    result = built_cli("shard", tmp_path / "corpus", "--name", "near", *flags)
    (keeper,) = ids_in(result, "train")
    assert (ids_in(result), sum(result["dropped"].values())) == ([keeper], 23)
    kept, other = (records[(int(keeper) + n) % 2]["text"] for n in (0, 1))
    assert all(
        row["match"].endswith(f"(sha256:{sha256(kept)})")
        for row in built_cli("dropped", "near")
        if row["reason"] == "near_duplicate"
    )
    found = built_cli("find", "--text", kept)
    assert (found["near_copies"]["hashes"], found["unreadable"]) == ([sha256(other)], [])


def test_a_conversation_that_the_encoder_drops_does_not_cost_its_copies(built_cli, tmp_path):
    def chat(name, ending, role="assistant"):
        return {"id": name, "messages": [{"role": "user", "content": page(1)}, {"role": role, "content": ending}]}

    records = [chat("long", "#$" * 2000), chat("unanswered", "Well?", "user"), chat("", "Yes."), chat("b", "No.")]
    flags = "--tokenizer", "web", "--chat", "--max-length", 1000, "--splits", "train=1", "--near-dedup"
    result = built_cli("shard", write_jsonl(tmp_path / "chat.jsonl", records), "--name", "chat", *flags)
    assert (ids_in(result), result["dropped"]) == ([""], {"overlong": 1, "nothing_to_train": 1, "near_duplicate": 1})
    (copy,) = built_cli("dropped", "chat")  # what stays has no id, so it is named by its place
    assert (copy["id"], f" to record 3 of {tmp_path / 'chat.jsonl'} (sha256:" in copy["match"]) == ("b", True)


def test_growth_counts_one_copy(built_cli, tmp_path):
    corpus = write_jsonl(tmp_path / "a.jsonl", [page(1), page(1), f"{page(1)} again", page(2)])
    result = built_cli("contribute", "web", corpus, "--near-dedup", "--source", "a", "--out", tmp_path / "counts")
    assert result["dropped"] == {"near_duplicate": 2}
