"""`find`: by a part of the text, a folder or a domain, and after a purge."""

import shutil
import tracemalloc
import unicodedata

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from tests.fixtures.commands import Cli
from tests.fixtures.corpora import code, prose, write_jsonl
from tests.takedowns.people import NAME, SECRET, flow, refs, sha256
from tokenmill.arrays.hash_sets import HashSet, hex_of
from tokenmill.arrays.ragged import Ragged
from tokenmill.cli.registry.findings import add_hashes
from tokenmill.dataset.containing import Needles, matching, token_search
from tokenmill.storage.upkeep import requests
from tokenmill.storage.upkeep.findings import Findings
from tokenmill.tokenizer.engine import open_engine

TEXTS = [SECRET, "Hello.", *prose(30), *code(10)]


@pytest.fixture
def looking(site):
    return Cli(site.home)


@pytest.mark.parametrize("needles", [[NAME], ["the ", "(self"], ["Hello.Zeb"], ["s>"]])
def test_contains_finds_what_python_finds(looking, monkeypatch, needles):
    monkeypatch.setattr(requests, "_SPAN_ITEMS", 300)
    found = looking("find", *(word for needle in needles for word in ("--contains", needle)))
    wanted = sorted(sha256(text) for text in TEXTS if any(needle in text for needle in needles))
    assert found["hashes"] == wanted
    assert sum(shard["count"] for each in found["datasets"] for shard in each["shards"]) == len(wanted)


def test_a_name_is_found_as_people_write_it():
    rows = ["Zoë Åberg", unicodedata.normalize("NFD", "Zoë Åberg"), "ZOË\r\n åberg", "Zoë\xa0Åberg", "ZoëÅberg", "a.*b"]
    texts = Ragged.of_bytes([*(row.encode() for row in rows), b"\xff Zo\xc3"])
    for needles, wanted in (
        (Needles(("Zoë Åberg",)), [0, 1]),
        (Needles(("zoë åberg",), loose=True), [0, 1, 2, 3]),
        (Needles((".*",)), [5]),
    ):
        assert np.flatnonzero(matching(texts, needles.pattern())).tolist() == wanted


def test_text_is_found_as_a_lossy_tokenizer_left_it(tmp_path):
    library = Tokenizer(models.WordPiece({"[UNK]": 0, "zoe": 1, "was": 2, "here": 3, "[SEP]": 4}, unk_token="[UNK]"))
    library.normalizer, library.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    library.decoder = decoders.WordPiece()
    library.add_special_tokens(["[SEP]"])
    library.save(str(tmp_path / "tokenizer.json"))
    engine, ids = open_engine(tmp_path / "tokenizer.json"), Ragged.of_rows([[1, 2, 3, 4], [3, 2, 4]], np.uint16)
    found = [token_search(engine, Needles((text,)))(ids).tolist() for text in ("Zoë  Was", "SEP")]
    assert found == [[True, False], [False, False]]


def test_nothing_found_says_what_was_searched_and_how(looking):
    printed = looking.run("find", "--text", NAME).stdout
    assert "Searched 1 dataset, 1 sample" in printed and "whole document" in printed and "--contains" in printed
    assert "--loose" in looking("find", "--contains", NAME.upper())["searched"]
    assert (
        looking("find", "--contains", "-", "--loose", stdin=f"{NAME.upper()}\r\n\r\n".encode("utf-16"))["documents"]
        == 1
    )


@pytest.mark.parametrize(
    "words",
    [["--contains", " "], ["--contains", "-"], ["--contains", "a" * 2001], ["--contains", "\udcff"], ["--source", ""],
     ["--text", "a", "--loose"], ["--source", "absent"], ["--source", "absent/a.jsonl"]],
)  # fmt: skip
def test_a_bad_request_is_refused(looking, words):
    assert looking.run("find", *words).status == looking.run("purge", *words, "--yes").status == 2
    assert looking("takedowns") == []


def test_a_source_is_a_folder_a_domain_or_a_site(site, mill, tmp_path):
    def hashes(source):
        return set(mill("find", "--source", source)["hashes"])

    people = {sha256(SECRET), sha256("Hello.")}
    assert (
        hashes(site.corpus / "web/people")
        == hashes(shutil.copytree(site.corpus / "web/people", tmp_path / "moved"))
        == people
    )
    assert hashes("code") == hashes("domain:Code") == set(map(sha256, code(10)))
    assert (hashes("example.org"), hashes("domain:absent")) == ({sha256(SECRET)}, set())

    gone = write_jsonl(tmp_path / "gone/a.jsonl", [{"text": "One.", "topic": "x"}, {"text": "Two.", "topic": "code"}])
    write_jsonl(tmp_path / "gone-not/a.jsonl", ["Three."])
    flow(mill, "shard", corpus=[str(gone), str(tmp_path / "gone-not")], tokenizer="web", name="a", domain_field="topic")
    shutil.rmtree(gone.parent)
    assert hashes(gone.parent) == hashes(gone) == {sha256("One."), sha256("Two.")}
    assert hashes("x") == {sha256("One.")}


def test_after_a_purge_find_still_names_all_that_any_document_reached(site, purged):
    purged("gc", "--yes")
    for words, takedowns in (
        (["--text", SECRET], [1]),
        (["--source", site.corpus / "web/people/a.jsonl"], [1]),
        (["--text", "Hello."], []),
    ):
        found = purged("find", *words)
        assert (found["datasets"], found["others"], found["takedowns"]) == ([], [], takedowns)
        assert refs(found["purged"]) == found["models"][0]["datasets"] == ["dataset/web@1", "export/web-npy@1"]
        assert refs(found["tokenizers"]) == found["models"][0]["tokenizers"] == ["tokenizer/web@1"]
        assert found["tokenizers"][0]["count"] == found["purged"][0]["count"] == found["documents"]
    printed = purged.run("find", "--text", SECRET).stdout
    assert "tokenizer/web@1 learned from 1" in printed and "model/small@1 was trained on dataset/web@1" in printed
    other = purged("find", "--text", "A text that is nowhere.")
    assert other["purged"] == other["tokenizers"] == other["models"] == []


def test_contains_names_what_it_can_no_longer_answer_for(looking, purged, tmp_path):
    after = purged.run("find", "--contains", SECRET, "--out", tmp_path / "list")
    assert "may also have reached model/small@1, tokenizer/web@1," in after.stderr and "Next:" not in after.stdout
    assert "may also have reached" not in looking.run("find", "--contains", SECRET).stderr


@pytest.mark.filterwarnings("ignore:Logger .prefect")  # of a task with no flow around it
def test_a_text_is_followed_through_any_number_of_edits(mill, tmp_path):
    (tmp_path / "edit.py").write_text("def louder(text, *_): return text + '!'")
    texts = ["Go" + "!" * count for count in range(6)]
    corpus = write_jsonl(tmp_path / "a.jsonl", [*texts[:-1], "Stay"])
    flow(mill, "shard", corpus=corpus, tokenizer="web", name="a", python_filter=f"{tmp_path}/edit.py:louder")
    assert mill("find", "--text", "Go")["hashes"] == sorted(map(sha256, texts))


@pytest.mark.parametrize("collected", [False, True])
def test_a_model_of_a_removed_dataset_is_named_or_warned_of(mill, tmp_path, collected):
    mill("rm", "model/small@1", "export/web-npy@1", "dataset/web@1", "--yes")
    if collected:
        mill("gc", "--yes")
    mill("record-model", write_jsonl(tmp_path / "late/weights", ["1"]), "--name", "late", "--dataset", "dataset/web@1")
    found = mill("find", "--text", SECRET)
    wanted = ([], ["dataset/web@1"]) if collected else (["dataset/web@1"], [])
    assert (found["models"][0]["datasets"], found["unsearched"]) == wanted


def test_what_exclude_leaves_in_an_intermediate_is_found(site, cli, tmp_path):
    cli("pull", "tokenizer/web", "--from", site.home)
    (listing := tmp_path / "list.txt").write_text(sha256("Two."))
    corpus = write_jsonl(tmp_path / "a.jsonl", ["One.", "Two."])
    flow(cli, "shard", corpus=corpus, tokenizer="web", name="a", exclude=str(listing), splits={"train": 1})
    for words in (["--hashes", listing], ["--contains", "Two."]):
        found = cli("find", *words)
        assert found["datasets"] == [] and any(
            f["file"].startswith("train/") for o in found["others"] for f in o["files"]
        )
    assert cli("purge", listing, "--yes")["versions"] == [] and cli("audit")["passed"]

    outcome = cli.run("purge", "--contains", NAME, "--yes", "--json")  # only the pulled sample has it, and no index
    assert "cannot keep the documents out" in outcome.stderr
    assert (outcome.json()["documents"], refs(outcome.json()["tokenizers"])) == (0, ["tokenizer/web@1"])
    assert cli("find", "--contains", NAME)["others"] == []


def test_the_lineage_of_a_mix_tells_apart_the_inputs_that_it_drew_from(mill):
    assert mill("mix", "code=1", "--from", "web", "--tokens", 300, "--name", "mix")
    for _ in ("stored", "purged"):
        [source] = (node for node in mill("lineage", "mix@1")["ancestors"] if node["kind"] == "dataset")
        drawn = {file["location"].rpartition("/")[2]: file["drawn"] for file in source["inputs"]}
        assert drawn["a.jsonl"] == drawn["b.jsonl"] == 0 < drawn["c.jsonl"]
        assert mill.run("lineage", "mix@1").stdout.count("none drawn") == 2
        mill("purge", "--source", "code", "--yes")
    assert "drawn" not in mill.run("lineage", "dataset/web@1").stdout


def test_out_takes_no_memory_for_each_document(tmp_path):
    random, hashes, path = np.random.default_rng(0), HashSet(tmp_path), tmp_path / "list.txt"
    batches = [np.frombuffer(random.bytes(32 * 10_000), "S32") for _ in range(10)]
    path.write_text("# earlier\n" + "".join(f"sha256:{key.upper()} a note\n" for key in hex_of(batches[0][:5])))
    tracemalloc.start()
    for batch in [*batches, batches[0]]:
        hashes.add(batch)
    add_hashes(path, Findings({}, {}, hashes=hashes.sorted()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 * 100_000
    assert path.read_text().splitlines()[6:] == sorted(hex_of(np.concatenate(batches)[5:]))
