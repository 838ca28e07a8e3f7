"""A verdict holds for a document in its own domain, and the funnel says where each one went."""

import pytest

from tests.fixtures.corpora import prose, write_jsonl
from tokenmill.cleaning import funnel
from tokenmill.cleaning.funnel import Funnel, Funnels, funnel_warnings
from tokenmill.corpus.tally import Tally

SHORT = "Too short for the web, and fine as code."
WANTED = {
    "a-web": {"read": 5, "dropped": {"too_short": 3}, "kept": 2},
    "b-code": {"read": 1, "dropped": {}, "kept": 1},
    "other": {"read": 1, "dropped": {"empty": 1}, "kept": 0},
}


@pytest.mark.parametrize(
    "command",
    [
        ("shard", "--tokenizer", "web", "--name", "new", "--dedup"),
        ("train", "--name", "new", "--vocab-size", 300, "--domain-weights", "a-web=1,b-code=1"),
        ("grow", "--source", "new", "--min-frequency", 1, "web"),
    ],
    ids=lambda command: command[0],
)
def test_a_text_that_one_domain_rejects_stays_in_another_of_the_same_file(built_cli, tmp_path, command):
    texts = {"a-web": [SHORT, "No.", "Nor this.", *prose(2), ""], "b-code": [SHORT]}
    corpus = write_jsonl(tmp_path / "a.jsonl", [{"text": t, "kind": kind} for kind in texts for t in texts[kind]])
    flags = ("--domain-field", "kind", "--rule", "a-web=too_short=50", "--splits", "train=1")
    result = built_cli(*command, corpus, *flags)
    assert result["funnel"] == WANTED
    assert result["dropped"] == {"empty": 1, "too_short": 3}
    assert sum('too_short took 60% of the domain "a-web"' in warning for warning in result["warnings"]) == 1


def test_a_samples_funnel_joins_the_domains_with_no_weight_among_the_dropped_too(built_cli, tmp_path):
    corpus = write_jsonl(tmp_path / "a.jsonl", [{"text": text, "kind": "news"} for text in [SHORT, *prose(3)]])
    (tmp_path / "f.py").write_text("keep = lambda text, _: text if len(text) > 50 else None")
    flags = ("--domain-field", "kind", "--python-filter", f"{tmp_path}/f.py:keep", "--splits", "train=1")
    result = built_cli("train", corpus, "--name", "new", "--vocab-size", 300, *flags)
    assert result["funnel"] == {"other": {"read": 4, "dropped": {"python_filter": 1}, "kept": 3}}


def test_a_conversation_that_is_not_encoded_counts_under_its_own_domain(built_cli, tmp_path):
    records = [{"prompt": "Hi", "completion": "Hello. " * count, "kind": "talk"} for count in (1, 200)]
    flags = ("--chat", "--domain-field", "kind", "--max-length", 100, "--on-overlong", "drop", "--splits", "train=1")
    result = built_cli("shard", write_jsonl(tmp_path / "a.jsonl", records), "--tokenizer", "web", "--name", "a", *flags)
    assert result["funnel"] == {"talk": {"read": 2, "dropped": {"overlong": 1}, "kept": 1}}


def test_rules_that_take_most_of_a_domain_together_are_warned_of_and_other_reasons_are_not():
    funnels = {
        "mixed": Funnel(read=10, dropped={"few_words": 4, "language": 2}, kept=4),
        "half": Funnel(read=10, dropped={"few_words": 5}, kept=5),
        "chosen": Funnel(read=10, dropped={"where": 9}, kept=1),
    }
    [warning] = funnel_warnings(funnels)
    assert 'few_words above all, took 60% of the domain "mixed"' in warning


def test_the_smallest_of_many_domains_are_added_up(monkeypatch):
    monkeypatch.setattr(funnel, "MAX_DOMAINS_LISTED", 1)
    funnels, tally = Funnels(), Tally()
    tally.drop("file", "language", 2, domain="b")
    funnels.keep({"a": 1, "c": 5})
    funnels.drop(tally, "other")
    rest = Funnel(read=3, dropped={"language": 2}, kept=1)
    assert funnels.result() == {"c": Funnel(read=5, dropped={}, kept=5), funnel.REST: rest}
