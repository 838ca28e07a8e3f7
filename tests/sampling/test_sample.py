"""Whole samples."""

import hashlib
import json
import random
from pathlib import Path

import pytest

from tests.fixtures.corpora import write_jsonl
from tests.fixtures.reading import scan
from tokenmill.arrays.ragged import Ragged
from tokenmill.arrays.tensors import map_tensors
from tokenmill.corpus.options import ReadOptions
from tokenmill.corpus.read import read_documents
from tokenmill.corpus.tally import Tally
from tokenmill.errors import InputError
from tokenmill.io.hashing import artifact_digest, hash_folder
from tokenmill.sampling import assemble, index
from tokenmill.sampling.sample import DOCUMENTS_FILE, SCHEMA
from tokenmill.splits import SplitOptions

WEB = [f"web page {n}\nwith a second line\n" for n in range(400)]
CODE = [f"def f{n}():\n    return {n}\n" for n in range(300)]


def trains_on(taken, texts):
    return taken.sample.trains_on(Ragged.of_strings(texts).sha256()).tolist()


def lowest(texts, count, seed=0):
    def key(text):
        return int.from_bytes(hashlib.sha256(seed.to_bytes(8, "little") + text.encode()).digest()[:8], "little")

    return sorted(set(texts), key=key)[:count]


@pytest.fixture
def folder(tmp_path):
    write_jsonl(tmp_path / "corpus/web/a.jsonl", WEB)
    write_jsonl(tmp_path / "corpus/code/b.jsonl", CODE)
    return tmp_path / "corpus"


@pytest.mark.parametrize("seed", [0, 7])
def test_each_domain_gives_its_lowest_keys_up_to_the_cap(take_sample, folder, seed):
    taken = take_sample(folder, quota_total_lines=580, input_sentence_size=58, seed=seed)
    assert taken.passages == lowest(lowest(CODE, 30, seed) + lowest(WEB, 28, seed), 58, seed)
    assert taken.warnings == []
    size = sum(map(len, lowest(WEB, 28, seed)))
    web = {"quota": 28, "passages": 28, "bytes": size, "target_share": 28 / 58, "share": 28 / 58}
    assert taken.details["domains"]["web"] == web
    assert taken.sample.manifest == {
        "profile": "standard",
        "seed": seed,
        "requested_input_sentence_size": 58,
        "effective_input_sentence_size": 58,
        "max_sentence_length": 2048,
        "quota_total_lines": 580,
        "domain_weights": {"code": 30 / 58, "web": 28 / 58},
        "derived_quotas": {"code": 300, "web": 280},
        "corpus_total_lines": 58,
        "corpus_domain_counts": {"code": 30, "web": 28},
    }
    assert trains_on(taken, WEB) == [text in taken.passages for text in WEB]


@pytest.mark.parametrize(("total", "mapped"), [(100, 0), (10_000, 0), (10_000, assemble.MAPPED_BYTES)])
def test_the_digest_ignores_how_documents_are_spread_over_files(
    take_sample, folder, tmp_path, monkeypatch, total, mapped
):
    monkeypatch.setattr(assemble, "PART_BYTES", 1500)
    settings = {"quota_total_lines": total, "max_sentence_length": 20, "splits": "train=0.8,val=0.2"}
    whole = take_sample(folder, **settings)
    assert len(whole.sample.parts) > (3 if total > 100 else 0)
    assert artifact_digest(hash_folder(whole.sample.folder)) == whole.digest

    monkeypatch.setattr(assemble, "MAPPED_BYTES", mapped)
    monkeypatch.setattr("tokenmill.corpus.inputs.SMALL_FILE_BYTES", 100)
    monkeypatch.setattr("tokenmill.corpus.read.BATCH_BYTES", 2000)
    monkeypatch.setattr(index, "_FILE_BYTES", 1500)
    for domain, texts in (("web", WEB), ("code", CODE)):
        shuffled = random.Random(0).sample(texts + texts[:50], len(texts) + 50)
        for part in range(5):
            (tmp_path / "other" / domain).mkdir(parents=True, exist_ok=True)
            (tmp_path / "other" / domain / f"{part}.json").write_text(json.dumps(shuffled[part::5]))
    assert take_sample(tmp_path / "other", **settings).digest == whole.digest


def test_a_repeated_passage_counts_once_also_across_domains(take_sample, tmp_path):
    write_jsonl(tmp_path / "c/code/a.jsonl", CODE[:10] * 20)
    write_jsonl(tmp_path / "c/web/a.jsonl", CODE[:10] + WEB[:10])
    taken = take_sample(tmp_path / "c", quota_overrides="code=10,web=10", on_shortfall="fail")
    assert sorted(taken.passages) == sorted(CODE[:10] + WEB[:10])


def test_every_document_with_a_sampled_passage_is_known(take_sample, tmp_path):
    texts = ["one shared line\n" + tail for tail in ("and a first end", "and a second end")]
    taken = take_sample(write_jsonl(tmp_path / "a.jsonl", texts), max_sentence_length=20)
    assert sorted(taken.passages) == ["and a first end", "and a second end", "one shared line\n"]
    assert trains_on(taken, [*texts, "another"]) == [True, True, False]


@pytest.mark.parametrize("group_field", [None, "site"])
def test_held_out_splits_stay_out_whatever_the_seed(take_sample, tmp_path, group_field):
    path = write_jsonl(tmp_path / "web/a.jsonl", [{"text": text, "site": n % 20} for n, text in enumerate(WEB)])
    [documents] = read_documents(scan(path).units[0], ReadOptions(group_field=group_field), Tally())
    splits = SplitOptions(splits="train=0.7,val=0.2,test=0.1")
    held = {text for text, split in zip(WEB, splits.assign_splits(documents), strict=True) if split}
    taken = take_sample(path, splits=splits.splits, group_field=group_field, seed=5)
    assert set(taken.passages) == set(WEB) - held
    assert set(taken.sample.held_out().ragged("text").strings()) == held != set()
    assert set(taken.sample.held_out().ragged("domain").strings()) == {"web"}
    assert not any(trains_on(taken, held))
    stored = map_tensors(taken.sample.folder / DOCUMENTS_FILE, schema=SCHEMA)["held_out"]
    assert sorted(map(bytes, stored)) == sorted(map(bytes, Ragged.of_strings(held).sha256()))


def test_held_out_text_is_bounded(take_sample, folder, monkeypatch):
    monkeypatch.setattr("tokenmill.flows.stages.sampling.HELD_OUT_BYTES", 5 * 2048)
    held = take_sample(folder, splits="train=0.5,val=0.5").sample.held_out()
    assert sorted(held.ragged("domain").strings()) == ["code"] * 5 + ["web"] * 5


def test_a_shortfall_is_reported_or_scaled(take_sample, folder):
    settings = {"quota_total_lines": 1000, "quota_weights": "code=3,web=1"}
    warned, scaled = take_sample(folder, **settings), take_sample(folder, on_shortfall="scale", **settings)
    assert warned.sample.manifest["corpus_domain_counts"] == {"code": 300, "web": 250}
    assert "code (300 of 750)" in warned.warnings[0]
    assert scaled.sample.manifest["corpus_domain_counts"] == {"code": 300, "web": 100}
    assert len(scaled.passages) == 400


def test_domains_from_a_field(take_sample, tmp_path):
    records = [{"text": text, "set": ["Code", "wiki", "news", "blog"][n % 4]} for n, text in enumerate(WEB)]
    path = write_jsonl(tmp_path / "web/a.jsonl", records)
    taken = take_sample(path, domain_field="set", quota_weights="wiki=0.16", quota_total_lines=50)
    assert taken.sample.manifest["corpus_domain_counts"] == {"code": 30, "other": 4, "wiki": 16}
    assert "200 documents are in domains with no weight" in taken.warnings[0]


def test_only_what_changed_is_read_again(take_sample, folder):
    first = take_sample(folder)
    again = take_sample(folder)
    assert (again.ran, again.digest, again.warnings) == ([], first.digest, first.warnings)
    write_jsonl(folder / "tools/c.jsonl", ["a tool", ""])
    grown = take_sample(folder)
    assert (grown.ran, grown.details["dropped"]) == (["index tools/c", "sample tools/c", "sample"], {"empty": 1})
    assert not any(name.startswith("index") for name in take_sample(folder, quota_total_lines=9).ran)


@pytest.mark.parametrize(
    "texts, settings, message",
    [
        ([], {}, "No text is left"),
        (["", ""], {"domain_field": "set"}, "2 empty"),
        (["a"], {"splits": "train=0.000001,val=0.999999"}, "held out"),
        (["a"], {"splits": "val=1"}, '"train"'),
    ],
)
def test_an_empty_sample_is_refused(take_sample, tmp_path, texts, settings, message):
    with pytest.raises(InputError, match=message):
        take_sample(write_jsonl(tmp_path / "a.jsonl", texts), **settings)


def test_the_command_writes_the_manifest_and_learns_from_a_long_line(cli, corpus):
    write_jsonl(corpus / "greek.jsonl", [" ".join(f"καλημέρα{n}" for n in range(1100)), "a\ud800b"])
    result = cli("train", corpus, "--name", "t", "--vocab-size", 600, "--splits", "train=1", "--profile", "kaggle")
    manifest = json.loads(Path(result["tokenizer"]["path"], "training_manifest.json").read_text())
    assert (manifest["profile"], manifest["corpus_domain_counts"]["other"]) == ("kaggle", 12)
    assert result["repaired"] == {"lone_surrogate": 1}
    assert len(cli("encode", "t", stdin=" καλημέρα")) <= 2
