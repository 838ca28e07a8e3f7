"""Bits per byte, against a plain reference."""

import hashlib
import math
import random
from collections import Counter
from dataclasses import replace
from itertools import product

import pytest

from tests.compare.tables import engine, table
from tests.fixtures.corpora import prose
from tokenmill import InputError
from tokenmill.arrays.ragged import Ragged
from tokenmill.compare.gate import judge
from tokenmill.compare.measure import measure
from tokenmill.compare.probe import Probe
from tokenmill.compare.ranking import rank
from tokenmill.tokenizer.engine import Engine
from tokenmill.tokenizer.text.nfkc import lossy_normalization


def kneser_ney(documents, size):
    pairs = Counter(pair for ids in documents for pair in zip(["start", *ids], ids, strict=False))
    contexts_of = Counter(token for _, token in pairs)

    def smoothed(counts, token, lower):
        return (max(counts[token] - 0.75, 0) + 0.75 * len(counts) * lower) / counts.total() if counts else lower

    def probability(before, token):
        after = Counter({second: count for (first, second), count in pairs.items() if first == before})
        return smoothed(after, token, smoothed(contexts_of, token, 1 / size))

    return probability


def plain_bits(tokenizer, texts):
    ids = {text: tokenizer.encode(Ragged.of_strings([text])).data.tolist() for text in texts}
    fold = {text: n % 10 for n, text in enumerate(sorted(ids, key=lambda t: hashlib.sha256(t.encode()).digest()))}
    bits = {}
    for text, own in ids.items():
        model = kneser_ney([ids[other] for other in texts if fold[other] != fold[text]], tokenizer.vocab_size)
        bits[text] = sum(-math.log2(model(*pair)) for pair in zip(["start", *own], own, strict=False))
    return bits


def test_the_reference_is_a_distribution():
    model = kneser_ney([[0, 1, 1, 2], [1, 1]], 5)
    assert [sum(model(before, token) for token in range(5)) for before in ("start", 1, 4)] == pytest.approx([1] * 3)


@pytest.mark.parametrize("count", [2, 7, 25])
def test_each_domain_has_the_bits_of_the_reference(count):
    rng, tokenizer = random.Random(count), engine("a", "b", "ab", "aab", " ")
    texts = ["".join(rng.choices("aaab λ\n", k=rng.randint(1, 40))) for _ in range(count)]
    domains = {"one": texts[::2], "two": [*texts[1::2], texts[0]]}  # a text in two domains must not help itself
    bits, found = plain_bits(tokenizer, [*texts, texts[0]]), measure(tokenizer, Probe.of(table(**domains)))
    for figures, own in [(found, [*texts, texts[0]]), *((found.domains[name], domains[name]) for name in domains)]:
        assert figures.bits_per_byte == pytest.approx(sum(map(bits.get, own)) / len("".join(own).encode()))


def test_one_document_has_nothing_to_be_fitted_on():
    documents = table(web=["abab"])
    assert measure(engine("a"), Probe.of(documents)).bits_per_byte is None
    with pytest.raises(InputError, match="two held-out documents"):
        judge(engine("a"), engine("b"), documents, 1, "bits_per_byte")


@pytest.mark.parametrize("loss", ["unknown", "normalised", "all"])
def test_losing_text_does_not_pay(loss):
    texts = [f"{text}\n{chr(0x4E00 + n * 97) * 9}" for n, text in enumerate(prose(40))]
    letters = sorted(set("".join(prose(40))))
    whole, lossy = engine(*letters), engine(*(letters if loss == "unknown" else "~"), byte_fallback=False)
    if loss == "normalised":
        lossy = Engine(replace(whole.model, normalization=lossy_normalization()))
    [by_tokens] = judge(lossy, whole, table(web=texts), 1).values()
    [by_bits] = judge(lossy, whole, table(web=texts), 1, "bits_per_byte").values()
    assert (by_tokens.passed, by_bits.passed) == (True, False)
    assert by_bits.candidate == pytest.approx(by_bits.current * (1 - by_bits.change_percent / 100))
    assert by_bits.interval[0] < by_bits.change_percent < by_bits.interval[1] < 0


def test_only_the_words_that_are_lost_are_charged():
    texts, lossy = ["a λa a", "a a\na"], engine("a", " ", "\n", byte_fallback=False)
    bits = sum(plain_bits(lossy, texts).values()) + 32 * len("λa ".encode())
    assert measure(lossy, Probe.of(table(web=texts))).bits_per_byte == pytest.approx(bits / 12)


def test_fewer_tokens_that_cost_more_bits_are_not_called_better():
    texts = list(map("".join, product("abcd", repeat=3)))
    engines = {"letters": engine(*"abcd"), "memorised": engine(*"abcd", *texts)}
    probe = Probe.of(table(web=texts))
    [lead] = rank(engines, {ref: measure(each, probe) for ref, each in engines.items()}, probe)
    assert (lead.best, lead.sure, lead.bits_interval[1] < 0) == ("memorised", False, True)
    assert f"memorised needs {-lead.bits_saved_percent:.2f}% more bits per byte" in lead.sentence
