"""`tokenmill dropped`: the documents that cleaning took out of a dataset."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, validators

from tokenmill.cli.output import Home, Json, print_json, print_table, say
from tokenmill.dataset.losses import read_dropped
from tokenmill.dataset.manifest import Manifest
from tokenmill.errors import InputError
from tokenmill.storage.registry import Registry

_ROWS_SHOWN = 50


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
    if version.details.get("kind") == "d2":
        raise InputError(f"{version.ref} holds distillation data. Give the dataset that it was made from.")
    folder = registry.store.folder(version.artifact)
    files = {file.sha256: file.location for file in registry.inputs(version.run)}
    manifest = Manifest.read(folder)
    rows = (row for entry in manifest.dropped for row in _rows(folder / entry.file, files))
    if json:
        print_json(list(islice(rows, limit)))
        return
    shown = list(islice(rows, _ROWS_SHOWN if limit is None else limit))
    keys = ("reason", "file", "record", "id", "match")
    print_table([key.capitalize() for key in keys], [[row[key] for key in keys] for row in shown])
    say(f"{len(shown):,} of {sum(entry.documents for entry in manifest.dropped):,} dropped documents.", style="dim")


def _rows(path: Path, files: dict[str, str]) -> Iterator[dict[str, Any]]:
    documents = read_dropped(path)
    for row in range(len(documents)):
        texts = {name: documents.ragged(name).string(row) for name in ("reason", "match", "id", "domain")}
        hashes = {name: documents.array(name)[row].tobytes().hex() for name in ("content_hash", "source")}
        # A repeat matches the copy that was kept, and an excluded document the list: both by this hash.
        texts["match"] = texts["match"] or hashes["content_hash"]
        yield texts | hashes | {"file": files.get(hashes["source"]), "record": int(documents.array("record")[row])}
