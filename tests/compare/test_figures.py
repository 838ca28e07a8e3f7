import random

import numpy as np
import pytest

from tests.compare.tables import engine, table
from tokenmill.compare.bootstrap import interval, resampled_totals
from tokenmill.compare.gate import judge
from tokenmill.compare.heldout import DOCUMENT_BYTES, MAX_DOMAINS, choose, seen_domains
from tokenmill.compare.measure import measure
from tokenmill.compare.probe import Probe
from tokenmill.compare.scripts import split_by_script
from tokenmill.errors import InputError
from tokenmill.json_records import to_json


def test_figures_worked_by_hand():
    figures = to_json(measure(engine("ab", "a", "b", "zz"), Probe.of(table(web=["abab", "aba"], greek=["λ"]))))
    web, greek = figures["domains"]["web"], figures["domains"]["greek"]
    assert (web["documents"], web["bytes"], web["tokens"], web["bytes_per_token"]) == (2, 7, 4, 1.75)
    assert web["interval"] == [1.5, 2.0] and greek["interval"] is None
    assert (web["byte_fallback_share"], greek["byte_fallback_share"], figures["byte_fallback_share"]) == (0, 1, 2 / 6)
    assert (greek["characters_per_token"], figures["round_trip_failures"]) == (0.5, 0)
    assert figures["scripts"] == {"Latin": web, "Greek": greek}
    assert figures["vocab_used_share"] == 4 / 268
    assert (figures["seldom_seen"]["count"], figures["never_seen"]["count"]) == (4, 268 - 6 - 4)
    assert {"ab", "a", "\\xce"} < {token["text"] for token in figures["seldom_seen"]["examples"]}


def test_unknown_tokens_fail_the_round_trip():
    figures = to_json(measure(engine("a", "b", byte_fallback=False), Probe.of(table(web=["ab", "aλ"]))))
    assert (figures["unknown_share"], figures["round_trip_failures"]) == (1 / 4, 1)
    assert [document["record"] for document in figures["failed_documents"]] == [2]


def test_the_script_gap_passes_over_scripts_with_little_text():
    figures = to_json(measure(engine("abcd", "я"), Probe.of(table(web=["abcd" * 1000 + "\n" + "я" * 1000, "λ"]))))
    assert figures["script_gap"] == {"best": "Latin", "worst": "Cyrillic", "ratio": pytest.approx(2, rel=0.01)}
    assert figures["scripts"]["Greek"]["bytes_per_token"] == 1


@pytest.mark.parametrize(
    "parts",
    [
        [("Latin", "plain")],
        [("No letters", "1 + 2 → 😀")],
        [("Cyrillic", "1.\nЭто сказал Ivan.\n\n"), ("Latin", "Café\n42\n"), ("Han", "中文 ab")],
        [("Japanese", "日本語の文\n"), ("Hangul", "한국어\n"), ("Devanagari", "हिन्दी\n"), ("Other", "ᚠᚢᚦ")],
    ],
)
def test_lines_go_with_the_script_of_most_of_their_letters(parts):
    assert list(split_by_script("".join(text for _, text in parts))) == parts


@pytest.mark.parametrize("documents", [150, 6000])
def test_the_interval_covers_the_truth_about_95_times_in_100(documents):
    rng, trials = np.random.default_rng(1), 40
    covered = 0
    for _ in range(trials):
        samples = resampled_totals(rng.normal(100, 20, (documents, 1)))
        low, high = interval(samples[:, 0] / documents)
        assert high - low == pytest.approx(2 * 1.96 * 20 / documents**0.5, rel=0.25)
        covered += low < 100 < high
    assert covered >= 0.85 * trials


def test_the_choice_of_text_ignores_order_and_batches():
    texts = [f"document {number}" for number in range(400)]
    choices = []
    for seed, size in enumerate([400, 7, 50]):
        shuffled = random.Random(seed).sample(texts, len(texts))
        batches = [
            table(texts[:200], a=shuffled[at : at + size], b=shuffled[at : at + size]) for at in range(0, 400, size)
        ]
        choices.append(choose(batches * 2, 240).ragged("text").strings())
    assert choices[0] == choices[1] == choices[2]
    assert len(choices[0]) == 40 and len(set(choices[0])) == 20 and set(choices[0]) < set(texts[200:])


def test_seen_text_is_used_only_where_there_is_no_other():
    chosen = choose([table({"x", "y"}, a=["x", "new"], b=["y"], c=["€" * DOCUMENT_BYTES])], 10**6)
    assert chosen.ragged("text").strings() == ["new", "y", "€" * (DOCUMENT_BYTES // 3)]
    assert seen_domains(chosen) == ["b"]


def test_too_many_domains_are_refused():
    with pytest.raises(InputError, match="--domain-field"):
        choose([table(**{f"d{number}": ["x"] for number in range(MAX_DOMAINS + 1)})], 10)


@pytest.mark.parametrize(("limit", "passed"), [(0, False), (19.99, False), (20, True)])
def test_the_gate_holds_each_domain_to_the_stated_percentage(limit, passed):
    documents = table(code=["abcccd"], web=["dddd" * 100])
    domains = to_json(judge(engine("a", "b", "cc", "c", "d", "dddd"), engine("ab", "cc", "c", "d"), documents, limit))
    assert (domains["code"]["current"], domains["code"]["candidate"]) == (1.5, 1.2)
    assert (domains["code"]["change_percent"], domains["code"]["passed"]) == (-20, passed)
    assert domains["web"]["passed"]
