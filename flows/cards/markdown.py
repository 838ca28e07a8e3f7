"""A card as Markdown, with the front matter of the Hugging Face hub. Every value passes through `_text`."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence

from humanize import naturalsize

from tokenmill.flows.cards.card import Card
from tokenmill.flows.cards.cleaning import Cleaning
from tokenmill.flows.cards.contents import NOT_STATED, Contents
from tokenmill.flows.report.markdown import text

# The hub refuses a licence that is not on its list. These are the ones on it that suit text and code.
_HUB_LICENSES = re.compile(
    r"apache-2\.0|mit|isc|zlib|unlicense|wtfpl|bsl-1\.0|mpl-2\.0|epl-[12]\.0|afl-3\.0|artistic-2\.0|bsd(-[23]-clause)?"
    r"|a?gpl-3\.0|gpl(-2\.0)?|lgpl(-2\.1|-3\.0)?|gfdl|cc0-1\.0|cc-by-(2\.0|2\.5|[34]\.0)|cc-by-sa-[34]\.0|cc-by-nd-4\.0"
    r"|cc-by-nc(-sa)?-[234]\.0|cc-by-nc-nd-[34]\.0|odc-by|odbl|pddl|cdla-sharing-1\.0|cdla-permissive-[12]\.0|openrail"
)
_SIZES = ("1K", "10K", "100K", "1M", "10M", "100M", "1B", "10B", "100B", "1T")
_PLAIN_URL = re.compile(r"https?://[\w.~:/?#@!$&'()*+,;=%-]+", re.ASCII)


class _Url(str):
    """What was given as an address. It becomes a link if it is a plain one on the web."""


def as_markdown(card: Card) -> str:
    # JSON is also YAML, and quotes every string.
    header = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in _front_matter(card).items() if value)
    return "\n".join(["---", *header, "---", "", "\n\n".join(filter(None, _body(card))), ""])


def _front_matter(card: Card) -> dict[str, object]:
    """The licences of its text are not a model's or a tokenizer's own, so only data has any here."""
    languages = [code for code in card.languages or () if re.fullmatch("[a-z]{2,3}", code)]
    if not card.is_data:
        return {"language": languages, "tags": ["tokenmill"]}
    return {
        "pretty_name": card.name,
        "license": sorted(set(map(_hub_license, card.licenses))),
        "language": languages,
        "size_categories": [_size_category(card.facts.documents or 0)],
        "tags": ["tokenmill"],
    }


def _hub_license(stated: str) -> str:
    name = re.sub(r"\s+", "-", stated.lower())
    return "unknown" if stated == NOT_STATED else name if _HUB_LICENSES.fullmatch(name) else "other"


def _size_category(documents: int) -> str:
    step = len(str(documents)) - 3
    return "n<1K" if step < 1 else "n>1T" if step >= len(_SIZES) else f"{_SIZES[step - 1]}<n<{_SIZES[step]}"


def _body(card: Card) -> Iterator[str]:
    facts = card.facts
    yield f"# {_text(card.ref)}"
    yield from (f"> **{_text(alert)}**" for alert in card.alerts)
    summary = {
        "Digest": card.digest,
        "Registered": f"{card.created_at:%Y-%m-%d}, by tokenmill {card.release}",
        "Files": f"{len(card.files):,} ({naturalsize(sum(file.size for file in card.files))})",
        "Type": facts.model_type or facts.kind,
        "Format": facts.format,
        "Ids": facts.vocab_size,
        "Documents": facts.documents,
        "Tokens": facts.tokens,
        "Licences of its sources": "; ".join(card.licenses),
        "Languages": ", ".join(card.languages or ()) or "not known",
        "Checks passed": ", ".join(name for name, passed in card.checks.items() if passed) or None,
    }
    yield _table(["Property", "Value"], [pair for pair in summary.items() if pair[1] is not None])
    yield _table(["Split", "Documents", "Tokens"], [(name, s.documents, s.tokens) for name, s in facts.splits.items()])

    yield "## Sources"
    for contents in card.contents:
        yield f"### {_text(contents.ref)}" if contents.ref != card.ref or card.contents[1:] else ""
        yield _shares(contents)
    drawn = [(name, each.tokens, f"{each.share:.1%}", each.epochs) for name, each in facts.mix.items()]
    yield _table(["Drawn for the train split from", "Tokens", "Share", "Epochs"], drawn)
    described = [s for s in card.sources if s.url or s.collected or s.description]
    rows = [(s.domain, s.ref, s.url and _Url(s.url), s.collected, s.description) for s in described]
    yield _table(["Domain", "Of", "URL", "Collected", "Description"], rows)

    yield "## Cleaning" if card.cleaning else ""
    for cleaning in card.cleaning:
        yield from _cleaning(cleaning)
    yield from ("## Takedowns", _bullets(card.takedowns), "## Limits of this card", _bullets(card.limits))
    if card.ancestors:
        yield "## Made from"
        yield _table(["Artifact", "Digest", "State"], [(each.name, each.digest, each.state) for each in card.ancestors])
    if card.reproduce:
        yield "## Reproducing its data" if card.kind == "model" else "## Reproducing"
        yield "This needs the registry, or a pull from it, and the input files that `tokenmill lineage` lists."
        yield "\n".join(["```sh", *card.reproduce, "```"])


def _shares(contents: Contents) -> str:
    shares = contents.shares
    columns: dict[str, list[object]] = {"Domain": [share.domain for share in shares]}
    if any(source.ref != contents.ref for share in shares for source in share.sources):
        columns["From"] = ["; ".join(source.ref for source in share.sources) for share in shares]
    columns["Licence"] = ["; ".join(source.license for source in share.sources) for share in shares]
    for unit, title in (("documents", "Documents"), ("tokens", "Tokens"), ("bytes", "Sampled bytes")):
        amounts: list[int | None] = [getattr(share, unit) for share in shares]
        if total := sum(filter(None, amounts)):
            columns[title] = ["not known" if amount is None else amount for amount in amounts]
            columns[f"Share of {unit}"] = [None if amount is None else _percent(amount, total) for amount in amounts]
    return _table(list(columns), zip(*columns.values(), strict=True))


def _percent(amount: int, total: int) -> str:
    """Rounding never makes a source look absent, or the only one."""
    share = amount / total
    return "under 0.1%" if 0 < share < 0.001 else "over 99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def _cleaning(cleaning: Cleaning) -> Iterator[str]:
    yield f"### {_text(cleaning.ref)}"
    read = f" Files read: {cleaning.files:,}." if cleaning.files else ""
    yield _text(" ".join([f"Run {cleaning.run}, by tokenmill {cleaning.release}.{read}", *cleaning.remarks]))
    for rules, title, verb in ((cleaning.dropped, "Rule", "dropped"), (cleaning.repaired, "Change", "altered")):
        rows = [(r.name, r.setting, "not known" if r.documents is None else r.documents) for r in rules]
        yield _table([title, "Setting", f"Documents {verb}"], rows)
    funnels = [
        (
            domain,
            funnel.read,
            ", ".join(f"{count:,} {name}" for name, count in funnel.dropped.items()) or 0,
            funnel.kept,
        )
        for domain, funnel in cleaning.funnel.items()
    ]
    yield _table(["Domain", "Read", "Dropped", "Kept"], funnels)
    yield _table(["Language", "Documents kept"], (cleaning.languages or {}).items())
    yield _table(["Benchmark screened for", "SHA-256"], [(each.name, each.sha256) for each in cleaning.benchmarks])
    yield "Only matching runs of words are found, and no paraphrase or translation." if cleaning.benchmarks else ""
    yield _text(f"Not done: {'; '.join(cleaning.not_done)}.") if cleaning.not_done else ""


def _table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Unlike a report's table this is never cut short, since any row may hold the licence that matters."""
    lines = [[f"<{c}>" if isinstance(c, _Url) and _PLAIN_URL.fullmatch(c) else _text(c) for c in row] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines]) if lines else ""


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {_text(item)}" for item in items)


def _text(value: object) -> str:
    """People also read a card's source, so a number's full stop stays escaped only where it could start a list."""
    escaped = text(value)
    return escaped if re.match(r"\d+&", escaped) else escaped.replace("&#46;", ".").replace("&#41;", ")")
