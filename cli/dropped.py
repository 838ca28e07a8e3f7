"""`tokenmill dropped`: the documents that a dataset left out, for every reason that its summary counts."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from tokenmill.cli.output import Home, Json, print_json, print_table, say, warn
from tokenmill.corpus.tally import BAD_RECORD, Tally
from tokenmill.dataset.losses import count_by_reason, read_dropped
from tokenmill.dataset.manifest import Manifest
from tokenmill.errors import list_counts
from tokenmill.kinds import kind_of
from tokenmill.storage.lookups import last_publisher, step_results
from tokenmill.storage.records import Input, is_corpus
from tokenmill.storage.registry import Registry

_ROWS_SHOWN = 50
_KEEPERS_INPUT = re.compile(r"(similarity \S+ to record \d+ of )input ([0-9a-f]{12})( \(sha256:\w+\))")


@dataclass(frozen=True)
class _Dropped:
    reason: str
    match: str
    id: str
    domain: str
    content_hash: str
    source: str
    file: str | None
    record: int


@dataclass(frozen=True)
class _Count:
    """`listed` of the `documents` have a row of their own. A mix or a distillation reads no file, and names none."""

    reason: str
    file: str | None
    source: str | None
    documents: int
    listed: int


def dropped(
    dataset: str,
    /,
    *,
    counts: bool = False,
    limit: Annotated[int | None, Parameter(validator=validators.Number(gte=0))] = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """List the documents that a dataset left out, and count those whose place was not recorded.

    Args:
        dataset: A dataset's reference.
        counts: Give only the counts, by file and reason.
        limit: The most to list. By default 50, or all with --json.
    """
    with Registry.open(home) as registry:
        version = registry.get(dataset, "dataset")
        kind = kind_of(version.details)
        if not counts:
            kind.require_documents(version.ref)
        # Other inputs can give the same dataset, as when all that was added is dropped.
        run = registry.run(last_publisher(registry, version))
        files = {file.sha256: file for file in reversed(registry.inputs(run.id)) if is_corpus(file)}
        folder = registry.store.folder(version.artifact)
        bad = sorted(_bad_records(registry, run.id, files), key=lambda row: (row.file, row.record))
    tables = [folder / entry.file for entry in Manifest.read(folder).dropped] if kind.has_documents else []
    places = {source[:12]: file.location for source, file in files.items()}
    rows = chain((row for path in tables for row in _rows(path, files, places)), bad)
    summary = (run.result or {}).get("dropped") or version.details.get("dropped") or {}
    totals = _counts(summary, files, _listed(tables, bad))
    unlisted = [count for count in totals if count.documents > count.listed]
    total, rest = sum(count.documents for count in totals), sum(each.documents - each.listed for each in unlisted)
    if json:
        print_json(list(islice(totals if counts else rows, limit)))
        if rest and not counts:
            warn(f"{rest:,} of the {total:,} dropped documents have no recorded place. --counts gives them by file.")
        return
    limit = _ROWS_SHOWN if limit is None else limit
    if counts:
        _print_counts("Documents", [(each.reason, each.file, each.documents) for each in totals], limit)
    else:
        cells = [(row.reason, row.file, row.record, row.id, row.match) for row in islice(rows, limit)]
        if cells:
            print_table(["Reason", "File", "Record", "Id", "Match"], cells)
        _print_counts("Only counted", [(c.reason, c.file, c.documents - c.listed) for c in unlisted], limit)
    by_reason = f": {list_counts(summary)}" if summary else ""
    say(f"{'' if counts else f'{len(cells):,} of '}{total:,} dropped documents{by_reason}.", style="dim")


def _print_counts(title: str, rows: Sequence[tuple[str, str | None, int]], limit: int) -> None:
    if rows:
        print_table(["Reason", "File", title], rows[:limit])
    if len(rows) > limit:
        say(f"{len(rows) - limit:,} more counts are not shown. Raise --limit.", style="dim")


def _bad_records(registry: Registry, run: str, files: Mapping[str, Input]) -> Iterator[_Dropped]:
    """Their places are kept with the steps that wrote shards. A record that was not read has no id and no hash."""
    for step in step_results(registry, run):
        if "written" in step.details and "tally" in step.details:
            for source, number, problem in Tally.from_json(step.details["tally"]).bad_records:
                yield _Dropped(
                    BAD_RECORD, problem, "", files[source].domain, "", source, files[source].location, number
                )


def _listed(tables: Sequence[Path], bad: Sequence[_Dropped]) -> Counter[tuple[str, str]]:
    """Count the rows by reason and source."""
    listed = Counter((row.reason, row.source) for row in bad)
    for documents in map(read_dropped, tables):
        for reason, counts in count_by_reason(documents).items():
            listed.update({(reason, source): count for source, count in counts.items()})
    return listed


def _counts(summary: Mapping[str, int], files: Mapping[str, Input], listed: Counter[tuple[str, str]]) -> list[_Count]:
    """Share out a summary's counts among the files, largest first."""
    found, rest = [], Counter(summary)
    for source, file in files.items():
        found += [_Count(why, file.location, source, n, listed[why, source]) for why, n in file.dropped.items()]
        rest.subtract(file.dropped)
    found += [_Count(reason, None, None, count, 0) for reason, count in (+rest).items()]
    return sorted(found, key=lambda count: (-count.documents, count.reason, count.file or ""))


def _rows(path: Path, files: Mapping[str, Input], places: Mapping[str, str]) -> Iterator[_Dropped]:
    """A dataset holds no path, so it names a kept near-duplicate's file by the start of its hash, as `places` does."""
    documents = read_dropped(path)
    for row in range(len(documents)):
        reason, match, id_, domain = (
            documents.ragged(name).string(row) for name in ("reason", "match", "id", "domain")
        )
        own, source = (documents.array(name)[row].tobytes().hex() for name in ("content_hash", "source"))
        record = int(documents.array("record")[row])
        file = files[source].location if source in files else None
        if (keeper := _KEEPERS_INPUT.fullmatch(match)) and keeper[2] in places:
            match = keeper[1] + places[keeper[2]] + keeper[3]
        # A repeat matches the copy that was kept, and an excluded document the list: both by this hash.
        yield _Dropped(reason, match or own, id_, domain, own, source, file, record)
