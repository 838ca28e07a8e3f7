"""Domains from folders, each of which counts by its size."""

import gzip
import hashlib
import json

import pytest

from tests.fixtures.corpora import write_jsonl
from tokenmill.errors import InputError

TEXTS = {name: [f"{name} {n}" for n in range(size)] for name, size in {"web": 60, "books": 30, "lang=el": 10}.items()}
FLAGS = {"domains_from_folders": True, "input_sentence_size": 50}


@pytest.fixture
def raw(tmp_path):
    for name, texts in TEXTS.items():
        write_jsonl(tmp_path / "raw" / name / "a.jsonl", texts)
    return tmp_path / "raw"


def counts(taken):
    return taken.sample.manifest["corpus_domain_counts"]


def test_the_text_alone_decides_a_domains_size(take_sample, raw, tmp_path):
    taken = take_sample(raw, **FLAGS)
    assert taken.sample.manifest["domain_weights"] == {"web": 0.6, "books": 0.3, "lang=el": 0.1}
    assert (counts(taken), taken.warnings) == ({"web": 30, "books": 15, "lang=el": 5}, [])

    plain = raw / "web/a.jsonl"
    plain.with_suffix(".jsonl.gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    for number, text in enumerate(TEXTS["books"][:20]):
        (raw / f"books/{number}.txt").write_text(text)
    write_jsonl(raw / "books/a.jsonl", [{"text": text, "padding": "x" * 999} for text in TEXTS["books"][20:]])
    assert take_sample(raw, **FLAGS).digest == taken.digest


def test_what_is_excluded_has_no_size(take_sample, raw, tmp_path):
    (tmp_path / "gone").write_text("\n".join(hashlib.sha256(text.encode()).hexdigest() for text in TEXTS["web"][10:]))
    assert counts(take_sample(raw, exclude=str(tmp_path / "gone"), **FLAGS)) == {"web": 10, "books": 30, "lang=el": 10}


@pytest.mark.parametrize("flag", ["quota_weights", "domain_weights"])
def test_domains_with_no_weight_share_what_the_others_leave(take_sample, raw, flag):
    assert counts(take_sample(raw, **{flag: "lang=el=0.1,books=0.5"}, **FLAGS)) == {
        "web": 20,
        "books": 25,
        "lang=el": 5,
    }
    weights = take_sample(raw, **{flag: "web=0.2"}, **FLAGS).sample.manifest["domain_weights"]
    assert weights == {"web": 0.2, "books": 0.6, "lang=el": 0.2}
    with pytest.raises(InputError, match='"lang=el" has no weight'):
        take_sample(raw, **{flag: "web=3,books=1"}, **FLAGS)


def test_the_weights_of_a_profile_file_are_kept(take_sample, raw, tmp_path):
    (tmp_path / "profiles.json").write_text(json.dumps({"mine": {"domain_weights": {"web": 0.2}}}))
    taken = take_sample(raw, profile="mine", profile_file=str(tmp_path / "profiles.json"), **FLAGS)
    assert counts(taken) == {"web": 10, "books": 30, "lang=el": 10}


def test_a_domain_field_comes_before_the_folder(take_sample, raw):
    write_jsonl(raw / "web/a.jsonl", [{"text": text, "kind": "books"} for text in TEXTS["web"]])
    assert counts(take_sample(raw, domain_field="kind", **FLAGS)) == {"books": 45, "lang=el": 5}


def test_a_corpus_with_no_text_is_refused_as_that(take_sample, raw):
    with pytest.raises(InputError, match="No text is left"):
        take_sample(raw, where="id=absent", **FLAGS)
