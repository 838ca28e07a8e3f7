"""What one run did to its text: each rule that was in force and what it took, and what was not done."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tokenmill.cleaning.funnel import Funnel
from tokenmill.cleaning.quality.options import QualityOptions
from tokenmill.cleaning.quality.rules import LANGUAGE, PRESETS, PROSE_RULES, RULES
from tokenmill.flows.cards.history import History, Origin
from tokenmill.json_records import JsonRecord
from tokenmill.storage.records import AppliedTakedown, is_corpus

# A reason, and how a card says that nothing was dropped for it because nobody looked.
_OPTIONAL = {
    "duplicate": "removal of exact duplicates",
    "near_duplicate": "removal of near-duplicates",
    "contaminated": "screening for benchmarks",
    "language": "identification of languages",
}


class Rule(JsonRecord):
    """`documents` is None if the run kept no counts."""

    name: str
    setting: str
    documents: int | None


class Benchmark(JsonRecord):
    name: str
    sha256: str


class Cleaning(JsonRecord):
    """Of the run that gave the version `ref`. `languages` counts the documents that it kept."""

    ref: str
    run: str
    release: str
    files: int
    dropped: list[Rule]
    repaired: list[Rule]
    not_done: list[str]
    funnel: dict[str, Funnel]
    languages: dict[str, int] | None
    benchmarks: list[Benchmark]
    takedowns: list[AppliedTakedown]
    remarks: list[str]


def cleaning_of(history: History) -> list[Cleaning]:
    """Exports, models and imports leave nothing out."""
    cleaned = (each for each in history.origins if each.version.kind in ("dataset", "tokenizer"))
    return [_cleaning(origin) for origin in cleaned if origin.run.flow != "import"]


def reads_files(origin: Origin) -> bool:
    return origin.run.flow not in ("mix", "distill") and any(map(is_corpus, origin.inputs))


def _cleaning(origin: Origin) -> Cleaning:
    run, outcome = origin.run, origin.outcome
    rules, masks = (
        dict(_rules(origin)),
        {f"masked_{name}": "replaced by a stand-in" for name in run.settings.get("mask") or ()},
    )
    not_done = [text for reason, text in _OPTIONAL.items() if reason not in rules]
    not_done += ["quality rules"] * all(rules.keys().isdisjoint(preset) for preset in PRESETS.values())
    not_done += ["masking of addresses and secrets"] * (not masks)
    files = list(filter(is_corpus, origin.inputs)) if reads_files(origin) else []
    by_content = [file for file in {file.sha256: file for file in files}.values() if file.read is not None]
    return Cleaning(
        ref=origin.ref,
        run=run.id,
        release=str(run.packages.get("tokenmill", "unknown")),
        files=len(files),
        dropped=_with_counts(rules, outcome.dropped, [file.dropped for file in by_content]),
        repaired=_with_counts(masks, outcome.repaired, [file.repaired for file in by_content]),
        not_done=not_done if files else [],
        funnel=outcome.funnel or {},
        languages=outcome.languages,
        benchmarks=[Benchmark(name=name, sha256=sha256) for name, sha256 in _files(origin, "(benchmark)")],
        takedowns=origin.history.registry.applied_takedowns(run.id),
        remarks=list(_remarks(origin)),
    )


def _with_counts(rules: dict[str, str], total: dict[str, int] | None, each: Sequence[dict[str, int]]) -> list[Rule]:
    """A run that did not end well has no totals, but it may have counted each file."""
    counts = Counter(total) if total is not None else sum(map(Counter, each), Counter[str]())
    known = total is not None or bool(each)
    found = [Rule(name=n, setting=rules.get(n, ""), documents=counts[n] if known else None) for n in {*rules, *counts}]
    return sorted(found, key=lambda rule: (-(rule.documents or 0), rule.name))


def _files(origin: Origin, role: str) -> list[tuple[str, str]]:
    """Give names and hashes. A card is published, so it has no folder of this machine."""
    return [(file.location.rpartition("/")[2], file.sha256) for file in origin.inputs if file.domain == role]


def _rules(origin: Origin) -> Iterator[tuple[str, str]]:
    """Yield each reason for which the run's settings drop documents, with that setting."""
    given: dict[str, Any] = origin.run.settings
    if where := given.get("where"):
        yield "where", " and ".join(where)
    for _, sha256 in _files(origin, "(exclude)"):
        yield "excluded", f"the list with the SHA-256 {sha256}"
    if python := given.get("python_filter"):
        yield "python_filter", python.rpartition("/")[2]
    if given.get("decontaminate"):
        fields = f" with the fields {', '.join(names)} of" if (names := given.get("decontaminate_fields")) else " with"
        yield "contaminated", f"shares a run of {given.get('decontaminate_words')} words{fields} a benchmark"
    if given.get("near_dedup"):
        yield "near_duplicate", f"a similarity of {given.get('near_threshold')} or more"
    if given.get("dedup") or given.get("near_dedup"):
        yield "duplicate", "equal byte for byte" if given.get("dedup") else "counted as near_duplicate"
    if after := given.get("after"):
        yield "drawn_before", ", ".join(after)
    yield from _quality_rules(given)


def _quality_rules(given: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Spell the presets out: each rule with its limit, in the domains where that differs."""
    own = {name: given[name] for name in QualityOptions.model_fields if name in given}
    policy = QualityOptions.model_construct(**own).policy()  # not validated, which would need the language library
    for name in policy.rules():
        limits = {domain: _limit(name, each, given) for domain, each in policy.named.items()}
        elsewhere = _limit(name, policy.others, given)
        apart = [f"{limit} in {domain}" for domain, limit in limits.items() if limit != elsewhere]
        yield name, "; ".join([*apart, f"{elsewhere} elsewhere"]) if apart else elsewhere


def _limit(name: str, limits: Mapping[str, float], given: dict[str, Any]) -> str:
    if name not in limits:
        return "off"
    if name == LANGUAGE:
        return f"mainly {', '.join(given['language'])}" + (f" (at least {limits[name]:g})" if limits[name] else "")
    return f"at {'least' if RULES[name].most is None else 'most'} {limits[name]:,.10g}"


def _remarks(origin: Origin) -> Iterator[str]:
    outcome, given = origin.outcome, origin.run.settings
    if origin.run.status != "succeeded":
        yield f"The run gave this version, and its status is: {origin.run.status}."
    if origin.version.kind == "tokenizer" and origin.run.flow == "build":
        yield "These are the counts of the dataset that the run made from the same files."
    if origin.facts.mix:
        yield "A mix's counts are of what it could not draw from its datasets."
    if not given.get("assume_english") and dict(_quality_rules(given)).keys() & PROSE_RULES.keys():
        yield "Some of the quality rules are relaxed or off for text that is not English."
    if outcome.unread:
        yield f"Parts of damaged files that were not read, each counted as one bad record: {len(outcome.unread):,}."
    if passed := [f"{each.count:,} {reason}" for reason, each in outcome.passed_over.items()]:
        yield f"Files that were found and not read: {', '.join(passed)}."
