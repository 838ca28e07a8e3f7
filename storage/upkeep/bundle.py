"""Versions in transit: their rows, checked on arrival, and the one-file form of both rows and files.

A bundle is a plain tar file of record.json, record.sha256 and objects/ab/abcd…. It is never unpacked: members are
looked up by the hashes that the record names, so no name inside it becomes a path.
"""

import hashlib
import io
import json
import re
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from sqlalchemy import Column, Table

from tokenmill import progress
from tokenmill.errors import CheckError, InputError
from tokenmill.io.files import atomic_file
from tokenmill.storage.db import schema
from tokenmill.storage.db.runs import SETTINGS_VERSION
from tokenmill.storage.records import Artifact, StoredFile
from tokenmill.storage.refs import MAX_NUMBER, is_name
from tokenmill.storage.store.base import object_key

SCHEMA = "tokenmill.bundle.v1"
MAX_RECORD_BYTES = 2 * 10**9

RUN_TABLES = (schema.settings, schema.inputs, schema.counts, schema.steps, schema.run_versions, schema.checks)
TABLES = (schema.runs, *RUN_TABLES, schema.artifacts, schema.files, schema.parents, schema.versions, schema.aliases)

Record = dict[str, list[dict[str, Any]]]
"""Rows by table name."""

_DIGEST = re.compile(r"sha256:[0-9a-f]{64}").fullmatch


@dataclass(frozen=True)
class Bundle:
    """Rows, and a way to read each file by its hash. `origin` names the source in messages."""

    origin: str
    record: Record
    open: Callable[[str], IO[bytes]]

    def rows(self, table: Table) -> list[dict[str, Any]]:
        return self.record[table.name]

    def artifacts(self) -> dict[str, Artifact]:
        files = defaultdict(list)
        for row in self.rows(schema.files):
            files[row["digest"]].append(StoredFile(row["name"], row["sha256"], row["size"]))
        return {row["digest"]: Artifact.of(files[row["digest"]]) for row in self.rows(schema.artifacts)}

    def stored_files(self) -> dict[str, StoredFile]:
        stored = {row["digest"] for row in self.rows(schema.artifacts) if row["state"] == "stored"}
        artifacts = self.artifacts()
        return {file.sha256: file for digest in sorted(stored) for file in artifacts[digest].files}

    def copy(self, file: StoredFile, target: IO[bytes]) -> None:
        """Copy a file out, checking its size and hash."""
        digest, size = hashlib.sha256(), 0
        try:
            with self.open(file.sha256) as source:
                while size <= file.size and (block := source.read(8 << 20)):
                    digest.update(block)
                    size += target.write(block)
        except (FileNotFoundError, tarfile.TarError):
            size = -1
        if size != file.size or digest.hexdigest() != file.sha256:
            raise self.refusal(f"{file.name} (sha256 {file.sha256[:12]}) is {'missing' if size < 0 else 'damaged'}")

    def refusal(self, problem: str) -> CheckError:
        return CheckError(f"{self.origin}: {problem}. Nothing was registered. Audit the source, and copy it again.")

    def check(self) -> None:
        """Refuse rows that are malformed, name an unsafe path, or do not agree with one another."""
        for table in TABLES:
            rows = self.record.get(table.name)
            if not isinstance(rows, list):
                raise self.refusal(f"the table {table.name} is missing")
            for number, row in enumerate(rows, 1):
                for column in table.columns:
                    if not isinstance(row, dict) or column.name not in row or not _fits(column, row[column.name]):
                        raise self.refusal(f"row {number} of {table.name} has a bad {column.name}")
        for problem in self._inconsistencies():
            raise self.refusal(problem)

    def _inconsistencies(self) -> Iterator[str]:
        states = {row["digest"]: row["state"] for row in self.rows(schema.artifacts)}
        runs = {row["id"] for row in self.rows(schema.runs)}
        for digest, artifact in self.artifacts().items():
            names = {file.name for file in artifact.files}
            if artifact.digest != digest:
                yield f"the files listed for {digest} do not give that digest"
            if any(str(folder) in names for name in names for folder in Path(name).parents):
                yield f"{digest} uses one name for a file and a folder"
        if any(row[end] not in states for row in self.rows(schema.parents) for end in ("digest", "parent")):
            yield "the lineage names an artifact that is not there"
        for row in self.rows(schema.versions):
            state = states.get(row["digest"])
            if row["run"] not in runs or state is None or (row["state"] == "stored" and state != "stored"):
                yield f"{row['kind']}/{row['name']}@{row['number']} comes without its run or its files"


def _is_safe_path(name: str) -> bool:
    parts = name.split("/")
    odd = "\\" in name or "\0" in name or len(parts) > 32
    return not odd and all(part not in ("", ".", "..") and len(part.encode()) <= 255 for part in parts)


def _is_object(text: str) -> bool:
    return isinstance(json.loads(text), dict)


def _is_settings(text: str) -> bool:
    return _is_object(text) and type(json.loads(text).get(SETTINGS_VERSION, 1)) is int


def _is_json(text: str) -> bool:
    json.loads(text)
    return True


_RULES: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("digest", "parent"), _DIGEST),
    **dict.fromkeys(("id", "run"), re.compile(r"[0-9a-f]{8,64}").fullmatch),
    **dict.fromkeys(("packages", "details", "dropped", "repaired"), _is_object),
    **dict.fromkeys(("result", "detail"), _is_json),
    **dict.fromkeys(("started_at", "ended_at", "finished_at", "created_at", "checked_at"), datetime.fromisoformat),
    **dict.fromkeys(("tm_versions.name", "tm_versions.kind", "tm_artifacts.kind", "alias"), is_name),
    "settings": _is_settings,
    "sha256": re.compile(r"[0-9a-f]{64}").fullmatch,
    "state": lambda state: state in ("stored", "removed", "purged"),
    "number": lambda number: 0 < number < MAX_NUMBER // 2,
    "position": lambda position: position <= MAX_NUMBER,
    "tm_files.name": _is_safe_path,
}


def _fits(column: Column[Any], value: Any) -> bool:
    if value is None:
        return bool(column.nullable)
    wanted = str if isinstance(column.type, schema.UserText) else column.type.python_type
    rule = _RULES.get(f"{column.table.name}.{column.name}") or _RULES.get(column.name)
    try:
        if type(value) is not wanted or (isinstance(value, int) and not 0 <= value < 2**63):
            return False
        return not (isinstance(value, str) and b"\0" in value.encode()) and (rule is None or bool(rule(value)))
    except (ValueError, RecursionError):
        return False


def write_bundle(bundle: Bundle, path: Path) -> None:
    record = json.dumps({"schema": SCHEMA, "tables": bundle.record}, sort_keys=True).encode()
    files = bundle.stored_files().values()
    with (
        atomic_file(path) as temporary,
        temporary.open("wb") as out,
        progress.stage("Bundling", sum(file.size for file in files)) as advance,
    ):
        for name, data in (("record.json", record), ("record.sha256", hashlib.sha256(record).hexdigest().encode())):
            with _member(out, name, len(data)):
                out.write(data)
        for file in files:
            with _member(out, object_key(file.sha256), file.size):
                bundle.copy(file, out)
            advance(file.size)
        out.write(bytes(2 * tarfile.BLOCKSIZE))


@contextmanager
def _member(out: IO[bytes], name: str, size: int) -> Iterator[None]:
    """Frame a tar member, whose bytes the caller writes so that it can hash them on the way."""
    header = tarfile.TarInfo(name)
    header.size = size
    out.write(header.tobuf())
    yield
    out.write(bytes(-size % tarfile.BLOCKSIZE))


def is_bundle(path: Path) -> bool:
    try:
        with tarfile.open(path, "r:") as archive:
            return (first := archive.next()) is not None and first.name == "record.json"
    except (tarfile.TarError, OSError):
        return False


@contextmanager
def read_bundle(path: Path, origin: str) -> Iterator[Bundle]:
    try:
        archive = tarfile.open(path, "r:")  # noqa: SIM115 - only the opening's errors mean "not a bundle"
    except tarfile.TarError:
        raise InputError(f"{origin} is not a bundle. Give a file from `tokenmill push`, uncompressed.") from None
    with archive:
        try:
            members = {member.name: member for member in archive if member.isreg() and not member.issparse()}
        except tarfile.TarError:
            raise CheckError(f"{origin} is cut short or damaged. Nothing was registered. Copy it again.") from None

        def open_member(name: str) -> IO[bytes]:
            if name not in members:
                raise FileNotFoundError(name)
            return archive.extractfile(members[name]) or io.BytesIO()

        if not {"record.json", "record.sha256"} <= members.keys():
            raise InputError(f"{origin} is not a bundle: it has no record.json. Give a file from `tokenmill push`.")
        if members["record.json"].size > MAX_RECORD_BYTES:
            raise InputError(f"{origin}: its record is over {MAX_RECORD_BYTES:,} bytes. Push fewer versions at once.")
        record = _parse_record(open_member("record.json").read(), open_member("record.sha256").read(64), origin)
        yield Bundle(origin, record, lambda sha256: open_member(object_key(sha256)))


def _parse_record(data: bytes, sha256: bytes, origin: str) -> Record:
    if hashlib.sha256(data).hexdigest().encode() != sha256:
        raise CheckError(f"{origin}: record.json is damaged. Nothing was registered. Copy the bundle again.")
    try:
        content = json.loads(data)
    except (ValueError, RecursionError):
        content = None
    match content:
        case {"schema": found, "tables": dict(tables)} if found == SCHEMA:
            return tables
    raise InputError(f"{origin}: not a {SCHEMA} bundle. If a newer tokenmill wrote it, upgrade.")
