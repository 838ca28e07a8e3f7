"""From what was measured, and the limits, to the rule that drops each document."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.documents import Column, Documents
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.cleaning.language import UNDETERMINED, identify
from tokenmill.cleaning.quality.counts import COUNTS, count_texts
from tokenmill.cleaning.quality.options import Policy, QualityOptions
from tokenmill.cleaning.quality.rules import LANGUAGE, PROSE_RULES, RULES
from tokenmill.json_records import JsonRecord

ENGLISH_WORD_WIDTH = 5
MIN_NON_ASCII_SHARE = 0.1
MIN_OTHER_STOP_WORD_SHARE = 0.02


class Verdict(NamedTuple):
    reason: str
    match: str


class Findings(JsonRecord):
    """What the warnings need. The counts are of the documents that came before a rule for prose."""

    domains: list[str]
    other_language: int
    other_language_dropped: int
    few_stop_words: int


def count_columns(texts: Ragged, *, prose: bool, assume_english: bool) -> dict[str, Column]:
    counts = count_texts(texts, prose=prose, assume_english=assume_english)
    return {"counts": counts.view("<u4").reshape(-1, COUNTS.itemsize // 4)}


def language_columns(texts: Ragged) -> dict[str, Column]:
    codes, percents = identify(texts)
    return {"language": codes, "language_percent": percents}


def judge_texts(documents: Documents, options: QualityOptions) -> dict[int, Verdict]:
    """Measure and judge at once, where nothing is stored."""
    texts, english = documents.ragged("text"), options.assume_english
    columns = count_columns(texts, prose=True, assume_english=english)
    columns |= language_columns(texts) if options.language else {}
    return judge_documents(documents.adding(**columns), options.policy(), options.language, english)[0]


def judge_documents(
    documents: Documents, policy: Policy, languages: Sequence[str], assume_english: bool
) -> tuple[dict[int, Verdict], Findings]:
    """Return the verdict on each row that is dropped, in order. The documents have the columns that the rules need."""
    domains, codes = documents.ragged("domain").categories()
    named = [domain for domain in domains if domain in policy.named]
    groups = np.array([named.index(domain) if domain in named else -1 for domain in domains])[codes]
    verdicts: dict[int, Verdict] = {}
    other_language: list[int] = []
    for group, limits in enumerate([policy.others, *map(policy.limits, named)], -1):
        rows, other = np.flatnonzero(groups == group), np.zeros(len(documents), bool)
        if LANGUAGE in limits:
            refused, other = _judge_language(documents, rows, languages, limits[LANGUAGE])
            verdicts |= refused
            rows = np.setdiff1d(rows, list(refused))
        if limits.keys() - {LANGUAGE}:
            counts = documents.array("counts")[rows].view(COUNTS)[:, 0]
            other = other[rows] | is_other_language(counts)
            found = judge(counts, limits, other & (not assume_english))
            verdicts |= {int(rows[place]): verdict for place, verdict in found.items()}
            other_language += rows[other].tolist() if limits.keys() & PROSE_RULES else []
    findings = Findings(
        domains=domains,
        other_language=len(other_language),
        other_language_dropped=sum(verdicts[row].reason in PROSE_RULES for row in other_language if row in verdicts),
        few_stop_words=sum(verdict.reason == "few_stop_words" for verdict in verdicts.values()),
    )
    return dict(sorted(verdicts.items())), findings


def _judge_language(
    documents: Documents, rows: Array, languages: Sequence[str], least: float
) -> tuple[dict[int, Verdict], Array]:
    """Also flag all the documents that are known not to be English."""
    codes, shares = documents.ragged("language").strings(), (documents.array("language_percent") / 100).tolist()
    verdicts = {}
    for row in rows.tolist():
        if codes[row] not in languages:
            verdicts[row] = Verdict(LANGUAGE, f"{codes[row]} {shares[row]:g}, not {','.join(languages)}")
        elif shares[row] < least and codes[row] != UNDETERMINED:
            verdicts[row] = Verdict(LANGUAGE, f"{codes[row]} {shares[row]:g} < {least:g}")
    return verdicts, ~np.isin(codes, ["en", UNDETERMINED])


def is_other_language(counts: Array) -> Array:
    """Tell which documents show that they are not English. Junk that shows nothing is judged as English."""
    by_letters = counts["non_ascii_width"] > MIN_NON_ASCII_SHARE * counts["letter_width"]
    needed = np.maximum(counts["stop_word_uses"], MIN_OTHER_STOP_WORD_SHARE * counts["alphabetic_words"])
    return np.asarray(by_letters | (counts["other_stop_word_uses"] > needed))


def judge(counts: Array, limits: Mapping[str, float], other_language: Array) -> dict[int, Verdict]:
    """Return the verdict on each row that breaks one of the rules in `limits`, language apart."""
    columns, kept, verdicts = _columns(counts, other_language), np.ones(len(counts), bool), {}
    for name, rule in RULES.items():
        if name not in limits or name == LANGUAGE:
            continue
        values, limit = columns[rule.count] / (np.maximum(columns[rule.per], 1) if rule.per else 1), limits[name]
        sign, beyond = (">", values > limit) if rule.least is None else ("<", values < limit)
        rows = np.flatnonzero(kept & beyond & ~(other_language & rule.english_only))
        kept[rows] = False
        for row, value in zip(rows.tolist(), values[rows].tolist(), strict=True):
            verdicts[row] = Verdict(name, f"{_shown(value, limit)} {sign} {limit:.15g}")
    return verdicts


def _columns(counts: Array, other_language: Array) -> dict[str, Array]:
    """A language with long words says as much in fewer. So its letters count for as many words as in English."""
    columns = {name: counts[name] for name in counts.dtype.names or ()}
    columns |= {f"{n}gram_chars": chars for n, chars in enumerate(counts["ngram_chars"].T, 2)}
    columns["line_chars"] = counts["chars"] - counts["line_breaks"]
    words = np.maximum(counts["letter_width"] // ENGLISH_WORD_WIDTH, counts["alphabetic_words"])
    more = (words - counts["alphabetic_words"]) * other_language
    return columns | {name: counts[name] + more for name in ("tokens", "words", "alphabetic_words")}


def _shown(value: float, limit: float) -> str:
    """Round to three decimals, or to as many more as show which side of the limit it is on."""
    rounded = (round(value, digits) for digits in range(3, 15))
    return f"{next((near for near in rounded if (near - limit) * (value - limit) > 0), value):.15g}"
