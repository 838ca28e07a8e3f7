"""After a purge, no flow stores the documents again."""

import shutil

import numpy as np
import pytest

from tests.chat.dialogues import dialogue
from tests.distill.d2_files import Shard, write
from tests.fixtures.corpora import prose, write_jsonl
from tests.fixtures.datasets import all_texts
from tests.fixtures.reading import inline_run, scan
from tests.storage.workshop import flip_byte, object_path
from tests.takedowns.conftest import BUILD
from tests.takedowns.people import NAME, SECRET, files_with, flow, refs, sha256
from tokenmill.actions.dataset import episode_hash
from tokenmill.arrays.documents import Documents
from tokenmill.arrays.hash_sets import as_hashes
from tokenmill.arrays.ragged import Ragged
from tokenmill.cleaning.takedowns import Takedowns, write_list
from tokenmill.corpus.options import Reading, ReadOptions
from tokenmill.corpus.tally import Tally
from tokenmill.errors import InputError
from tokenmill.sampling.index import IndexRules
from tokenmill.splits import SplitOptions
from tokenmill.storage import Registry
from tokenmill.storage.lookups import load_artifacts
from tokenmill.tasks.sampling import IndexRange
from tokenmill.tasks.steps import Declaration, Read, ReadingStep


def test_the_same_build_leaves_no_byte_of_it_until_the_takedown_is_lifted(site, mill, tmp_path_factory):
    [server] = tmp_path_factory.getbasetemp().glob("server[0-9]")
    assert all(files_with([trace], mill.home) for trace in site.traces[:2])
    mill("purge", "--contains", NAME, "--yes")
    assert files_with(site.traces, mill.home, server) == []

    second = mill("build", site.corpus, "--name", "web", "--vocab-size", 500, "--splits", "train=1")
    assert second["dropped"] == second["funnel"]["web"]["dropped"] == {"takedown": 1}
    assert [(each["number"], each["documents"]) for each in mill("runs", second["run"])["takedowns"]] == [(1, 1)]
    assert list(server.rglob("*.db")) and files_with(site.traces, mill.home, server) == []
    assert mill("gc", "--yes") and mill("audit")["passed"]

    outcome = mill.run("reproduce", "dataset/web@1")
    assert (
        outcome.status == 1 and "Takedown 1 has since ruled out 1 of the documents" in outcome.stdout + outcome.stderr
    )
    assert files_with(site.traces, mill.home, server) == []

    assert mill("takedowns", "--lift", 1)["state"] == "lifted" and mill("takedowns") == []
    assert mill("reproduce", "tokenizer/web@2")["passed"]
    third = flow(mill, "build", corpus=site.corpus, **BUILD)
    assert (third["dataset"]["digest"], third["applied"]) == (site.first["dataset"]["digest"], {})
    assert mill("audit")["passed"]


def test_only_the_units_that_hold_it_run_again(site, purged):
    shard = {"corpus": site.corpus, "tokenizer": "web", "name": "web", "splits": {"train": 1}}
    assert flow(purged, "shard", **shard)["ranges"] == {"total": 2, "encoded": 1}
    purged("purge", "--text", "A text that is nowhere.", "--yes")
    again = flow(purged, "shard", **shard)
    assert (again["ranges"]["encoded"], again["applied"], again["dropped"]) == (0, {1: 1}, {"takedown": 1})


@pytest.mark.filterwarnings("ignore:Logger .prefect")  # of a task with no flow around it
@pytest.mark.parametrize(
    ("which", "settings"),
    [
        ("shard", {"tokenizer": "web", "name": "new", "mask": ["email"]}),
        ("shard", {"tokenizer": "web", "name": "new", "exclude": "list.txt"}),
        ("grow", {"ref": "web", "source": "new", "add": 5, "splits": {"train": 1}}),
        ("contribute", {"ref": "web", "source": "new", "min_count": 1, "out": "out", "splits": {"train": 1}}),
        ("compare", {"tokenizers": ["web"], "html": "out.html"}),
    ],
)
def test_it_stays_out_of_each_flow_under_another_name(site, purged, tmp_path, monkeypatch, which, settings):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list.txt").write_text(sha256(SECRET))
    renamed = write_jsonl(tmp_path.with_name(f"{tmp_path.name}-corpus") / "other.jsonl", [*prose(40)[30:], SECRET])
    result = flow(purged, which, **{"on" if which == "compare" else "corpus": renamed}, **settings)
    assert (result["dropped"], result["applied"]) == ({"takedown": 1}, {1: 1})
    assert files_with([*site.traces, b"Quixotry"], tmp_path) == []


def test_a_document_found_by_its_masked_text_stays_out_with_no_mask(site, cli, tmp_path):
    """Only a sample names it, with both hashes, since a pulled tokenizer comes without its index."""
    flow(cli, "train", corpus=site.corpus, mask=["email"], **BUILD)
    other = type(cli)(tmp_path / "other")
    other("pull", "tokenizer/web", "--from", cli.home)
    found = other("find", "--text", SECRET)
    [masked] = set(found["hashes"]) - {sha256(SECRET)}
    assert (found["documents"], found["tokenizers"][0]["count"]) == (1, 1)
    (tmp_path / "masked.txt").write_text(masked)
    other("purge", tmp_path / "masked.txt", "--yes")
    assert flow(other, "shard", corpus=site.corpus, tokenizer="web", name="plain")["dropped"] == {"takedown": 1}
    assert files_with(site.traces, other.home) == []


def test_rows_mean_the_same_to_every_step_of_a_unit(mill, tmp_path):
    one, other = sorted(prose(), key=len)[-2:]
    corpus = write_jsonl(tmp_path / "near.jsonl", [SECRET, one, f"{one} Yes.", f"{one} No.", other])
    settings = {"corpus": corpus, "tokenizer": "web", "name": "near", "near_dedup": True, "splits": {"train": 1}}
    before = all_texts(flow(mill, "shard", **settings)["dataset"]["path"])
    mill("purge", "--text", SECRET, "--yes")
    after = flow(mill, "shard", **settings)
    assert after["dropped"] == {"near_duplicate": 2, "takedown": 1}
    assert all_texts(after["dataset"]["path"]) == [text for text in before if text != SECRET]


def test_near_copies_are_told_of_before_and_after_and_no_list_keeps_a_purged_id(mill, tmp_path):
    one, other = sorted(prose(), key=len)[-2:]
    records = [{"id": "the-keeper", "text": one}, f"{one} Yes.", {"id": "the-leak", "text": other}, "Three."]
    corpus, benchmark = write_jsonl(tmp_path / "near.jsonl", records), write_jsonl(tmp_path / "test.jsonl", [other])
    settings = {"corpus": corpus, "tokenizer": "web", "name": "near", "near_dedup": True}
    flow(mill, "shard", **settings, decontaminate=[str(benchmark)])
    assert mill("purge", "--text", other, "--yes")["dropped_by"] == ["dataset/near@1"]
    assert len({path.read_bytes() for path in files_with([b"the-leak"], mill.home)}) == 1  # that dataset's list
    for words in (["find"], ["purge", "--yes"], ["find"]):
        outcome = mill.run(*words, "--text", one, "--json")
        assert outcome.json()["near_copies"]["hashes"] == [sha256(f"{one} Yes.")] and "--near-copies" in outcome.stderr
    assert files_with([b"the-keeper"], mill.home) == []
    assert mill("purge", "--text", one, "--near-copies", "--yes")["documents"] == 2
    assert all_texts(flow(mill, "shard", **settings)["dataset"]["path"]) == ["Three."] and mill("audit")["passed"]


def test_a_run_warns_if_it_cuts_a_file_so_that_the_documents_are_not_met(mill, tmp_path):
    (corpus := tmp_path / "a.txt").write_text("One.\nAsk Mary Mallow.\nThree.\n")

    def warned(**settings):
        result = flow(mill, "shard", corpus=corpus, tokenizer="web", name="a", **settings)
        return any(f"Takedown 1 names documents of {corpus}" in each for each in result["warnings"])

    assert not warned(text_mode="line")
    mill("purge", "--contains", "Mallow", "--yes")
    assert (warned(text_mode="line"), warned()) == (False, True)


class SecondRow(ReadingStep[Read]):
    declaration = Declaration("second-row", 1, "pick", "Picking")

    def read(self, store, folder, tally):
        (folder / "text").write_text(next(self.documents(store, tally)).ragged("text").string(1))
        return Read()


def test_a_sparse_step_is_run_again_though_its_key_and_its_file_are_untouched(mill, tmp_path):
    [unit], reading = scan(write_jsonl(tmp_path / "a.jsonl", [SECRET, *prose(3)])).units, Reading(ReadOptions())

    def second_row():
        with inline_run(mill.home) as run:
            run.step(IndexRange(unit, reading, IndexRules(SplitOptions(), ("other",), 100, 0)))
            return run.step(SecondRow(unit, reading))

    before = second_row()
    mill("purge", "--text", SECRET, "--yes")
    after, again = second_row(), second_row()
    assert (after.reused, again.reused) == (False, True)
    assert before.artifact != after.artifact == again.artifact and before.key != after.key == again.key


def test_a_conversation_stays_out(mill, tmp_path):
    chats = [{"messages": dialogue("Who?", answer)} for answer in (f"It is {NAME}.", "Nobody.")]
    settings = {
        "corpus": write_jsonl(tmp_path / "chats.jsonl", chats),
        "tokenizer": "web",
        "name": "chat",
        "chat": True,
    }
    flow(mill, "shard", **settings)
    assert mill("find", "--contains", "im_start")["datasets"] == []
    assert "dataset/chat@1" in mill("purge", "--contains", NAME, "--yes")["versions"]
    again = flow(mill, "shard", **settings)
    assert (again["dropped"], again["dataset"]["documents"]) == ({"takedown": 1}, 1)


def test_an_episode_stays_out_of_the_tokenizer_and_the_shards(cli, tmp_path):
    episodes = list(np.random.default_rng(0).integers(0, 3, (4, 15, 2)))
    np.savez(path := tmp_path / "cells.npz", *episodes)

    def train_and_shard():
        trained = flow(cli, "actions train", episodes=path, name="arm", bins=[3], vocab_size=12)
        sharded = flow(cli, "actions shard", episodes=path, tokenizer="arm", name="arm")
        return trained["report"]["episodes"], trained["applied"], sharded["dropped"]

    assert train_and_shard() == (4, {}, {})
    (listing := tmp_path / "list.txt").write_text(episode_hash(episodes[0]).hex())
    assert cli("purge", listing, "--yes")["versions"] == ["dataset/arm@1"]
    assert train_and_shard() == (3, {1: 1}, {"takedown": 1})
    assert refs(cli("find", "--hashes", listing)["tokenizers"]) == ["tokenizer/arm@1"]


def test_distillation_data_that_holds_it_is_not_imported(purged, tmp_path):
    manifest = write(tmp_path / "d2", [Shard.of("train", [("a", 10, 6, [sha256(SECRET)])])])
    with pytest.raises(InputError, match="a takedown keeps out"):
        flow(purged, "import", source=str(manifest), name="d2")


@pytest.mark.filterwarnings("ignore:Logger .prefect")
def test_an_input_file_that_was_never_read_stays_out(mill, tmp_path):
    banned = write_jsonl(tmp_path / "new/banned.jsonl", ["One.", "Two."])
    write_jsonl(tmp_path / "new/fine.jsonl", ["Three."])
    assert mill("purge", "--source", shutil.copy(banned, tmp_path / "copy"), "--yes")["versions"] == []
    assert flow(mill, "shard", corpus=banned.parent, tokenizer="web", name="new")["dropped"] == {"takedown": 2}
    write_jsonl(tmp_path / "new/fine.jsonl", prose(40)[30:])
    grown = flow(mill, "grow", corpus=banned.parent, ref="web", source="new", add=5, splits={"train": 1})
    assert mill("find", "--source", banned)["tokenizers"] == []
    assert f"{grown['tokenizer']['ref']} grew from, only single" in mill.run("find", "--contains", NAME).stderr


def test_a_damaged_list_stops_runs_until_it_is_written_again(site, purged):
    with Registry.open(purged.home) as registry:
        [listing] = load_artifacts(registry, [registry.takedowns()[0].digest]).values()
        flip_byte(object_path(registry, listing.files[0]))
    outcome = purged.run("shard", site.corpus, "--tokenizer", "web", "--name", "web")
    assert (outcome.status, "The list of takedown 1 is damaged" in outcome.stderr) == (1, True)
    assert purged.run("audit").status == 1
    assert purged("purge", "--text", SECRET, "--yes")["takedown"] == 1
    assert purged("audit")["passed"]


def test_lists_are_matched_as_sets_would_be(tmp_path):
    """These hashes share their first eight bytes in groups, and end in zeros."""
    random = np.random.default_rng(0)
    pool = np.zeros((60, 32), np.uint8)
    pool[:, 0], pool[:, 20] = random.integers(0, 5, 60), np.arange(60)
    keys, lists = pool.view("S32")[:, 0], {}
    for name in "abc":
        lists[name] = [np.unique(random.choice(keys, count)) for count in (8, 2)]
        write_list(tmp_path / name, *lists[name])
    columns = {name: random.choice(keys, 200) for name in ("content_hash", "original_hash", "source")}
    documents = Documents({name: as_hashes(each) for name, each in columns.items()})
    documents, tally = documents.adding(domain=Ragged.of_strings(["web"] * 200), row=np.arange(200)), Tally()
    first = [
        next(
            (name for name, (docs, files) in lists.items() if {own, original} & set(docs) or source in set(files)), None
        )
        for own, original, source in zip(*columns.values(), strict=True)
    ]
    [kept] = Takedowns(list(lists), tmp_path.joinpath).sift([documents], tally)
    assert kept.array("row").tolist() == [row for row, name in enumerate(first) if name is None] != []
    assert tally.takedowns == {name: first.count(name) for name in lists}
