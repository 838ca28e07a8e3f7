"""Models: a checkpoint's hashes as a version, with what it was trained on as its parents. The files stay outside."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress

from tokenmill import __version__
from tokenmill.errors import InputError
from tokenmill.json_records import Details, to_json
from tokenmill.proof.checkpoint import hash_checkpoint, local_place
from tokenmill.storage.db.artifacts import kinds_of, save_artifact
from tokenmill.storage.db.database import Connection
from tokenmill.storage.db.portable import is_safe_path
from tokenmill.storage.db.schema import VersionRow
from tokenmill.storage.db.values import as_json, as_text, current_user, now
from tokenmill.storage.db.versions import add_version, as_versions, latest_row, link, next_number, resolve, versions_of
from tokenmill.storage.recorder import Recorder
from tokenmill.storage.records import EXTERNAL, MODEL, Artifact, StoredFile, Version
from tokenmill.storage.refs import UnknownRefError, check_name, parse_ref
from tokenmill.storage.registry import Registry

RECORD_MODEL = "record-model"


class ModelDetails(Details):
    """`location` is where the checkpoint lay. The rest are digests: of `datasets` and their exports, and so on."""

    location: str
    single_file: bool
    datasets: list[str]
    tokenizers: list[str]
    base: str | None = None

    @property
    def parents(self) -> list[str]:
        return [*self.datasets, *self.tokenizers, *filter(None, [self.base])]


def record_model(
    registry: Registry,
    path: str | os.PathLike[str],
    name: str,
    datasets: Sequence[str],
    tokenizer: str | None = None,
    base: str | None = None,
) -> tuple[Version, bool]:
    """Return the model's version, and whether it is new. What it used may since have been removed or purged."""
    check_name(name)
    if not datasets:
        raise InputError("Say what the model was trained on: give at least one --dataset.")
    place, read = local_place(path), registry.database.read
    data = {ref: read(_resolve_among, ref, ("dataset", "export"), "--dataset") for ref in datasets}
    tokenizers = read(_tokenizers_of, list(data.values()))
    if tokenizer:
        tokenizers[tokenizer] = read(_resolve_among, tokenizer, ("tokenizer", "export"), "--tokenizer")
    start = {base: read(_resolve_among, base, (MODEL,), "--base")} if base else {}
    details = ModelDetails(
        location=str(place),
        single_file=place.is_file(),
        datasets=sorted({row.digest for row in data.values()}),
        tokenizers=sorted({row.digest for row in tokenizers.values()}),
        base=start[base].digest if base else None,
    )

    artifact = Artifact.of(StoredFile(*file) for file in hash_checkpoint(place))
    if odd := [file.name for file in artifact.files if as_text(file.name) != file.name or not is_safe_path(file.name)]:
        raise InputError(f"{place}: {odd[0]!r} is not UTF-8, has a backslash, or is over 32 folders deep. Rename it.")
    if artifact.digest == details.base:
        raise InputError(f"{place} has the very files of --base {base}. Give the checkpoint that was trained from it.")

    settings = {"path": str(place), "name": name, "datasets": list(datasets), "tokenizer": tokenizer, "base": base}
    with Recorder.start(registry, RECORD_MODEL, settings, {"tokenmill": __version__}) as recorder:
        used = [*data.items(), *tokenizers.items(), *start.items()]
        row, created = registry.database.write(_register, recorder.id, name, artifact, details, used)
        recorder.finish({MODEL: {"ref": row.ref, "digest": row.digest, "new_version": created}})
    return read(as_versions, registry.store, [row])[0], created


def _resolve_among(connection: Connection, ref: str, kinds: Sequence[str], flag: str) -> VersionRow:
    """Where two kinds share a name, the first is meant."""
    named = parse_ref(ref).kind if "/" in ref else None
    if named and named not in kinds:
        raise InputError(f"{flag} takes a {' or an '.join(kinds)}, and {ref} is not one. `tokenmill ls` lists them.")
    for kind in [named] if named else kinds:
        with suppress(UnknownRefError):
            return resolve(connection, ref, kind, gone=True)
    return resolve(connection, ref, named or kinds[0], gone=True)  # raises, with the nearest name


def _tokenizers_of(connection: Connection, data: Sequence[VersionRow]) -> dict[str, VersionRow]:
    """Return, by digest, the tokenizers that these datasets and exports name."""
    digests = {digest for row in data if isinstance(digest := json.loads(row.details).get("tokenizer"), str)}
    found = versions_of(connection, digests, kind="tokenizer")
    return {row.digest: row for row in sorted(found, key=lambda row: row.state == "stored")}


def _register(
    connection: Connection,
    run: str,
    name: str,
    artifact: Artifact,
    details: ModelDetails,
    used: Sequence[tuple[str, VersionRow]],
) -> tuple[VersionRow, bool]:
    """The same files with another origin or place are a new version, since a version's details never change."""
    if (kind := kinds_of(connection, [artifact.digest]).get(artifact.digest, MODEL)) != MODEL:
        raise InputError(f"{details.location} has only the files of a registered {kind}. Give the model's checkpoint.")
    text, latest = as_json(to_json(details)), latest_row(connection, MODEL, name)
    if latest and (latest.digest, latest.details) == (artifact.digest, text):
        row = latest
    else:
        save_artifact(connection, artifact, MODEL, run, details.parents, state=EXTERNAL)
        number, made = next_number(connection, MODEL, name), (run, now(), current_user())
        new = VersionRow(name, MODEL, number, artifact.digest, text, False, "stored", *made)
        row = add_version(connection, new, f"recorded by run {run}")
    for position, (given, parent) in enumerate(used):
        link(connection, run, position, "used", given, parent)
    link(connection, run, len(used), "made" if row.run == run else "unchanged", name, row)
    return row, row.run == run
