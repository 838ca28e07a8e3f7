"""`tokenmill dropped`: the documents that cleaning took out of a dataset."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from tokenmill.cli.output import Home, Json, print_json, print_table, say
from tokenmill.dataset.losses import read_dropped
from tokenmill.dataset.manifest import Manifest
from tokenmill.kinds import kind_of
from tokenmill.storage.registry import Registry

_ROWS_SHOWN = 50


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


def dropped(
    dataset: str,
    /,
    *,
    limit: Annotated[int | None, Parameter(validator=validators.Number(gte=0))] = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """List the documents dropped as duplicate, split_conflict, contaminated or excluded.

    Args:
        dataset: A dataset's reference.
        limit: The most to list. By default 50, or all with --json.
    """
    registry = Registry.open(home)
    version = registry.get(dataset, "dataset")
    kind_of(version.details).require_documents(version.ref)
    folder = registry.store.folder(version.artifact)
    files = {file.sha256: file.location for file in registry.inputs(version.run)}
    manifest = Manifest.read(folder)
    rows = (row for entry in manifest.dropped for row in _rows(folder / entry.file, files))
    if json:
        print_json(list(islice(rows, limit)))
        return
    shown = list(islice(rows, _ROWS_SHOWN if limit is None else limit))
    cells = [(row.reason, row.file, row.record, row.id, row.match) for row in shown]
    print_table(["Reason", "File", "Record", "Id", "Match"], cells)
    say(f"{len(shown):,} of {sum(entry.documents for entry in manifest.dropped):,} dropped documents.", style="dim")


def _rows(path: Path, files: dict[str, str]) -> Iterator[_Dropped]:
    documents = read_dropped(path)
    for row in range(len(documents)):
        reason, match, id_, domain = (
            documents.ragged(name).string(row) for name in ("reason", "match", "id", "domain")
        )
        own, source = (documents.array(name)[row].tobytes().hex() for name in ("content_hash", "source"))
        record = int(documents.array("record")[row])
        # A repeat matches the copy that was kept, and an excluded document the list: both by this hash.
        yield _Dropped(reason, match or own, id_, domain, own, source, files.get(source), record)
