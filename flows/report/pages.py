"""The Markdown pages of a run's report, made from the JSON that its command prints.

The keys that flows share have pages of their own. Any other key is shown as a table on the summary, so a new flow
has a report without any code here.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from tokenmill.flows.report.markdown import MAX_ROWS, bar_chart, bullets, graph, plain, table, text

Result = Mapping[str, Any]
Lineage = tuple[Mapping[str, str], Iterable[tuple[str, str]]]  # the label of each artifact, and (parent, child) pairs

DESCRIPTIONS = {
    "sampling": "Quota against achieved share, for each domain.",
    "dropped": "What was dropped or repaired, and why.",
    "checks": "Each check and its outcome.",
    "charts": "Bytes per token, and the length of documents.",
}

_SHARED_KEYS = {
    "run",
    "warnings",
    "passed",
    "message",
    "sample",
    "dropped",
    "repaired",
    "checks",
    "failures",
    "ranges",
    "gate",
    "tokenizers",
}
_SIZES = {"vocab_size": "ids", "documents": "documents", "tokens": "tokens", "shards": "shards"}
_COMPARED = {
    "vocab_size": "Ids",
    "bytes_per_token": "Bytes per token",
    "byte_fallback_share": "Byte fallback",
    "round_trip_failures": "Failed round trips",
    "vocab_used_share": "Ids used",
}
_MAX_COLUMNS = 8
_MAX_DEPTH = 4


def versions_of(result: Result) -> list[Result]:
    """Return the versions that a run made or used."""
    parts = [part for value in result.values() for part in (value if isinstance(value, list) else [value])]
    return list({part["ref"]: part for part in parts if _is_version(part)}.values())


def _is_version(value: Any) -> bool:
    return isinstance(value, dict) and {"ref", "digest", "path"} <= value.keys()


def headline(result: Result) -> str:
    if result.get("passed") is False:
        return f"Failed: {result.get('message', 'A check failed.')}"
    published = [version for version in versions_of(result) if "new_version" in version]
    if made := [version["ref"] for version in published if version["new_version"]]:
        return f"Made {', '.join(made)}."
    if published:
        return f"No new version: nothing has changed since {', '.join(version['ref'] for version in published)}."
    return str(result.get("message") or ("All checks passed." if result.get("passed") else "Finished."))


def report(result: Result, lineage: Lineage) -> dict[str, str]:
    """Return the pages that have something to say, by key."""
    failed = result.get("passed") is False
    pages = {
        "failure": failure(result["run"], result.get("message", "A check failed."), []) if failed else "",
        "summary": _page(_summary(result, lineage)),
        "sampling": _page(_sampling(result.get("sample", {}).get("domains", {}))),
        "dropped": _page(_dropped(result)),
        "checks": _page(_checks(result)),
        "charts": _page(_charts(result)),
    }
    return {key: page for key, page in pages.items() if page}


def failure(run_id: str, cause: str, warnings: Sequence[str]) -> str:
    lines = [text(line) for line in cause.splitlines()[:MAX_ROWS]]
    after = f"Nothing stored is lost. The next run reuses the steps that run `{run_id}` finished."
    return _page(["## The run failed", *lines, after, *_warnings(warnings)])


def _page(blocks: Iterable[str]) -> str:
    return "\n\n".join(blocks)


def _warnings(warnings: Sequence[str]) -> list[str]:
    return ["### Warnings", bullets(warnings)] if warnings else []


def _summary(result: Result, lineage: Lineage) -> Iterator[str]:
    yield f"### {text(headline(result))}"
    if versions := versions_of(result):
        yield table(["Version", "State", "Size"], [[v["ref"], _state(v), _size(v)] for v in versions])
    if ranges := result.get("ranges"):
        yield f"Encoded {ranges['encoded']:,} of {ranges['total']:,} input ranges."
    yield from _warnings(result["warnings"])
    if gate := result.get("gate"):
        yield from _gate(gate)
    if compared := result.get("tokenizers"):
        yield table(["Tokenizer", *_COMPARED.values()], [[row["ref"], *map(row.get, _COMPARED)] for row in compared])
    if lineage[0]:
        yield from ("### Lineage", graph(*lineage))
    if versions:
        lines = [f"    {plain(version[key])}" for version in versions[:MAX_ROWS] for key in ("ref", "digest")]
        yield from ("### Digests", "\n".join(lines))  # indented, so shown as it is, and scrolled instead of folded
    own = {key: value for key, value in result.items() if key not in _SHARED_KEYS and not versions_of({key: value})}
    yield from _anything("", own, depth=0)
    yield f"Run `{result['run']}` in the registry."


def _gate(gate: Result) -> Iterator[str]:
    yield f"### {text(gate['alias'])}: {'promoted' if gate['promoted'] else 'not promoted'}"
    yield text(gate["reason"])
    if rows := [
        [name, d["current"], d["candidate"], f"{d['change_percent']:+.2f}%", d["held_out"], d["passed"]]
        for name, d in gate["domains"].items()
    ]:
        yield table(["Domain", "Bytes per token now", "Candidate", "Change", "Held out", "Passed"], rows)


def _state(version: Result) -> str:
    return "used" if "new_version" not in version else "new" if version["new_version"] else "unchanged"


def _size(version: Result) -> str:
    return ", ".join(f"{version[key]:,} {unit}" for key, unit in _SIZES.items() if isinstance(version.get(key), int))


def _sampling(domains: Result) -> Iterator[str]:
    if domains:
        rows = [
            [name, d["quota"], d["passages"], d["bytes"], f"{d['target_share']:.1%}", f"{d['share']:.1%}"]
            for name, d in domains.items()
        ]
        yield table(["Domain", "Quota", "Passages", "Bytes", "Target share", "Achieved share"], rows)


def _dropped(result: Result) -> Iterator[str]:
    rows = [[key, reason, count] for key in ("dropped", "repaired") for reason, count in result.get(key, {}).items()]
    if rows:
        yield table(["What", "Why", "Documents"], rows)
        yield "The registry has these counts for each input file."
    elif "dropped" in result:
        yield "No document was dropped or repaired."


def _checks(result: Result) -> Iterator[str]:
    if failures := result.get("failures"):
        yield bullets([failure["message"] for failure in failures])
    if checks := result.get("checks"):
        yield table(["Check", "Outcome"], [[c["name"], "passed" if c["passed"] else "FAILED"] for c in checks])


def _charts(result: Result) -> Iterator[str]:
    if compared := result.get("tokenizers"):
        yield "### Bytes per token"
        yield bar_chart("Bytes per token", {row["ref"]: row["bytes_per_token"] for row in compared})
    if sizes := [size for size in result.get("sizes", ()) if size["bytes_per_token"]]:
        yield "### Bytes per token by vocabulary size, as the mean of the domains"
        means = {f"{size['vocab_size']:,}": fmean(size["bytes_per_token"].values()) for size in sizes}
        yield bar_chart("Bytes per token by size", means)
    for version in versions_of(result):
        if isinstance(by_domain := version.get("bytes_per_token"), dict) and by_domain:
            yield f"### Bytes per token of {text(version['ref'])}, on held-out text"
            yield bar_chart("Bytes per token", by_domain)
        if any(lengths := version.get("document_lengths", ())):
            first = next(power for power, count in enumerate(lengths) if count)
            bars = {f"{2**p:,} – {2 ** (p + 1) - 1:,}": count for p, count in enumerate(lengths) if p >= first}
            yield f"### Documents of {text(version['ref'])}, by length in tokens"
            yield bar_chart("Document length", bars)


def _anything(title: str, value: Any, depth: int) -> Iterator[str]:
    """Show JSON of any shape: like records as one table, plain values as another, and the rest under headings."""
    heading = [f"### {text(title)}"] if title else []
    if isinstance(value, list) and all(map(_is_plain, value)):
        yield from [*heading, bullets(value)] if value else []
        return
    items = dict(enumerate(value, 1)) if isinstance(value, list) else value
    if items and all(isinstance(item, dict) and all(map(_is_plain, item.values())) for item in items.values()):
        columns = list(dict.fromkeys(key for item in items.values() for key in item))
        if title and len(columns) <= _MAX_COLUMNS:
            yield from heading
            yield table(["", *columns], [[key, *map(item.get, columns)] for key, item in items.items()])
            return
    if rows := [[key, item] for key, item in items.items() if _is_plain(item) and item is not None]:
        yield from (*heading, table(["Key", "Value"], rows))
    nested = [(key, item) for key, item in items.items() if not _is_plain(item)]
    for key, item in nested[:_MAX_COLUMNS] if depth < _MAX_DEPTH else ():
        yield from _anything(f"{title} › {key}" if title else str(key), item, depth + 1)


def _is_plain(value: Any) -> bool:
    return not isinstance(value, dict | list)
