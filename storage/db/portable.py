"""A registry's rows in transit, and what they must satisfy before another registry takes them."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from sqlalchemy import Column, Table

from tokenmill.io.files import JsonObject
from tokenmill.storage.db import schema
from tokenmill.storage.db.runs import SETTINGS_VERSION
from tokenmill.storage.db.schema import VersionRow
from tokenmill.storage.records import EXTERNAL, MODEL, TAKEDOWN, TRACE, Artifact, StoredFile
from tokenmill.storage.refs import MAX_NUMBER, is_name

RUN_TABLES = (
    schema.settings,
    schema.inputs,
    schema.counts,
    schema.steps,
    schema.run_versions,
    schema.checks,
    schema.run_takedowns,
)
TABLES = (
    schema.runs,
    *RUN_TABLES,
    schema.artifacts,
    schema.files,
    schema.parents,
    schema.versions,
    schema.aliases,
    schema.erasures,
    schema.takedowns,
)
_LATER = (schema.run_takedowns, schema.erasures, schema.takedowns)  # than the first bundles


@dataclass(frozen=True)
class Tables:
    """Rows by table name, as a bundle's JSON has them. Read those from outside only if `problems` gives none."""

    rows: dict[str, list[JsonObject]]

    def __post_init__(self) -> None:
        for table in _LATER:
            self.rows.setdefault(table.name, [])

    def __getitem__(self, table: Table) -> list[JsonObject]:
        return self.rows[table.name]

    def versions(self) -> list[VersionRow]:
        return [VersionRow._make(row[name] for name in VersionRow._fields) for row in self[schema.versions]]

    def artifacts(self) -> dict[str, Artifact]:
        files = defaultdict(list)
        for row in self[schema.files]:
            files[row["digest"]].append(StoredFile(row["name"], row["sha256"], row["size"]))
        return {row["digest"]: Artifact.of(files[row["digest"]]) for row in self[schema.artifacts]}

    def stored(self, kind: str | None = None) -> dict[str, JsonObject]:
        """Return the rows of the artifacts that come with their files, by digest."""
        rows = self[schema.artifacts]
        return {row["digest"]: row for row in rows if row["state"] == "stored" and kind in (None, row["kind"])}

    def stored_files(self) -> dict[str, StoredFile]:
        artifacts = self.artifacts()
        return {file.sha256: file for digest in sorted(self.stored()) for file in artifacts[digest].files}

    def add_trace(self, digest: str, trace: Artifact) -> None:
        """The trace's files must be among those of the artifact that it stands for."""
        [row] = (row for row in self[schema.artifacts] if row["digest"] == digest)
        self[schema.erasures].append({"digest": digest, "files": "[]", "takedown": None, "trace": trace.digest})
        if trace.digest not in self.stored():
            own = {"digest": trace.digest, "kind": TRACE, "size": trace.size, "state": "stored"}
            self[schema.artifacts].append(row | own)
            self[schema.files].extend({"digest": trace.digest, **vars(file)} for file in trace.files)

    def problems(self) -> Iterator[str]:
        """Name rows that are malformed, have an unsafe path, or do not agree with one another. Stop at the first."""
        for table in TABLES:
            if not isinstance(self.rows.get(table.name), list):
                yield f"the table {table.name} is missing"
            for number, row in enumerate(self[table], 1):
                for column in table.columns:
                    if not isinstance(row, dict) or column.name not in row or not _fits(column, row[column.name]):
                        yield f"row {number} of {table.name} has a bad {column.name}"
        states = {row["digest"]: row["state"] for row in self[schema.artifacts]}
        runs = {row["id"] for row in self[schema.runs]}
        for digest, artifact in self.artifacts().items():
            names = {file.name for file in artifact.files}
            if artifact.digest != digest:
                yield f"the files listed for {digest} do not give that digest"
            if any(str(folder) in names for name in names for folder in Path(name).parents):
                yield f"{digest} uses one name for a file and a folder"
        if any(row[end] not in states for row in self[schema.parents] for end in ("digest", "parent")):
            yield "the lineage names an artifact that is not there"
        traces, lists = self.stored(TRACE), self.stored(TAKEDOWN).keys() & {row["digest"] for row in self[schema.files]}
        if any(row["trace"] not in traces for row in self[schema.erasures]):
            yield "a purged artifact's trace is not there"
        if any(row["digest"] not in lists or row["documents"] is None for row in self[schema.takedowns]):
            yield "a takedown's list is not there"
        for version in self.versions():
            state, whole = states.get(version.digest), ("stored", EXTERNAL if version.kind == MODEL else "stored")
            if version.run not in runs or state is None or (version.state == "stored" and state not in whole):
                yield f"{version.ref} comes without its run or its files"


def is_safe_path(name: str) -> bool:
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
    **dict.fromkeys(("digest", "parent"), re.compile(r"sha256:[0-9a-f]{64}").fullmatch),
    **dict.fromkeys(("id", "run"), re.compile(r"[0-9a-f]{8,64}").fullmatch),
    **dict.fromkeys(("packages", "details", "dropped", "repaired"), _is_object),
    **dict.fromkeys(("result", "detail"), _is_json),
    **dict.fromkeys(("started_at", "ended_at", "finished_at", "created_at", "checked_at"), datetime.fromisoformat),
    **dict.fromkeys(("tm_versions.name", "tm_versions.kind", "tm_artifacts.kind", "alias"), is_name),
    "settings": _is_settings,
    "sha256": re.compile(r"[0-9a-f]{64}").fullmatch,
    "state": lambda state: state in ("stored", "removed", "purged"),
    "tm_artifacts.state": lambda state: state in ("stored", "removed", "purged", EXTERNAL),
    "tm_takedowns.state": lambda state: state in ("unfinished", "standing"),
    "tm_artifacts.run": re.compile(r"([0-9a-f]{8,64})?").fullmatch,  # no run makes a trace
    "number": lambda number: 0 < number < MAX_NUMBER // 2,
    "position": lambda position: position <= MAX_NUMBER,
    "tm_files.name": is_safe_path,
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
