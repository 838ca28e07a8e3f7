"""Which tokenizer compresses best, and how surely. Both encode the same documents, so their differences are paired."""

from collections.abc import Mapping

import numpy as np

from tokenmill.compare.gate import Verdict, judge_bits, judge_counts
from tokenmill.compare.measure import Measurement
from tokenmill.compare.probe import Probe
from tokenmill.json_records import JsonRecord
from tokenmill.tokenizer.engine import Engine

MIN_DOCUMENTS = 30  # resampling fewer gives intervals that are too narrow
_DOMAINS_NAMED = 3


class Lead(JsonRecord):
    """The gain in bytes per token of the tokenizer with the fewest tokens over one other."""

    best: str
    other: str
    change_percent: float
    interval: list[float] | None
    sure: bool
    sentence: str
    bits_saved_percent: float | None = None
    bits_interval: list[float] | None = None


def rank(engines: Mapping[str, Engine], measured: Mapping[str, Measurement], probe: Probe) -> list[Lead]:
    """Each of the `engines` must have been measured on this `probe`."""
    best, *others = sorted(measured, key=lambda ref: measured[ref].tokens)
    sizes, ours = probe.domains.texts.lengths, probe.costs[engines[best]]
    leads = []
    for other in others:
        theirs = probe.costs[engines[other]]
        columns = np.column_stack([sizes, ours.tokens, theirs.tokens])
        whole, by_domain = judge_counts(columns), {n: judge_counts(columns[r]) for n, r in probe.domains.rows().items()}
        lossy = {ref: count for ref in (best, other) if (count := measured[ref].round_trip_failures)}
        saved = None
        if ours.bits is not None and theirs.bits is not None:
            saved = judge_bits(np.column_stack([sizes, ours.bits, theirs.bits]))
        sure = _sign(whole) > 0 and best not in lossy and not (saved and _sign(saved) < 0)
        sentences = [_overall(best, other, whole, sure=sure), *_in_bits(best, saved)]
        if worse := [f"{name} ({each.change_percent:+.1f}%)" for name, each in by_domain.items() if _sign(each) < 0]:
            more = " and more" if worse[_DOMAINS_NAMED:] else ""
            sentences.append(f"{best} is worse on {', '.join(worse[:_DOMAINS_NAMED])}{more}.")
        sentences += [
            f"{ref} does not give back the text of {count:,} of the documents, which flatters its bytes per token."
            for ref, count in lossy.items()
        ]
        leads.append(
            Lead(
                best=best,
                other=other,
                change_percent=whole.change_percent,
                interval=whole.interval,
                sure=sure,
                sentence=" ".join(sentences),
                bits_saved_percent=saved.change_percent if saved else None,
                bits_interval=saved.interval if saved else None,
            )
        )
    return leads


def _sign(verdict: Verdict) -> int:
    """Return 1 for a sure gain, -1 for a sure loss, and else 0."""
    if verdict.documents < MIN_DOCUMENTS or not verdict.interval:
        return 0
    return (verdict.interval[0] > 0) - (verdict.interval[1] < 0)


def _overall(best: str, other: str, whole: Verdict, *, sure: bool) -> str:
    gain = f"{whole.change_percent:.2f}% more bytes per token"
    if whole.documents < MIN_DOCUMENTS or not whole.interval:
        few = f"{whole.documents} documents are" if whole.documents > 1 else "one document is"
        return f"{best} has {gain} than {other}, but {few} too few to say which is better."
    low, high = whole.interval
    grounds = f"95% interval {low:+.2f}% to {high:+.2f}%, paired over {whole.documents:,} documents"
    if sure:
        return f"{best} is better than {other}: it has {gain} ({grounds})."
    if low > 0:
        return f"{best} has {gain} than {other} ({grounds}), but is not shown to be better."
    return f"Neither {best} nor {other} is surely better: the first has {gain} ({grounds})."


def _in_bits(best: str, saved: Verdict | None) -> list[str]:
    if saved is None or saved.documents < MIN_DOCUMENTS or not saved.interval:
        return []
    if not _sign(saved):
        return ["In bits per byte, neither is surely ahead."]
    low, high = sorted(map(abs, saved.interval))
    amount = f"{abs(saved.change_percent):.2f}% {'fewer' if _sign(saved) > 0 else 'more'}"
    return [f"{best} needs {amount} bits per byte ({low:.2f}% to {high:.2f}%)."]


def doubts(measured: Mapping[str, Measurement]) -> list[str]:
    """Return warnings about what the figures can bear."""
    documents = next(iter(measured.values())).documents
    few = f"With under {MIN_DOCUMENTS} documents (here {documents}) the intervals are too narrow. Give --on more text."
    found = [few] if documents < MIN_DOCUMENTS else []
    for ref, figures in measured.items():
        if figures.unknown_share:
            found.append(f"{ref} gives one unknown token for text of any length, which flatters its figures.")
        elif failures := figures.round_trip_failures:
            found.append(f"{ref} is lossy: {failures:,} of {documents:,} documents do not decode to themselves.")
    return found
