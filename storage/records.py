"""What the store and the registry hand out: plain frozen records, never database rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, Protocol, Self, TypedDict

from tokenmill.io.files import JsonObject
from tokenmill.io.hashing import artifact_digest

Status = Literal["running", "succeeded", "failed", "cancelled", "crashed", "paused"]
State = Literal["stored", "removed", "purged"]

PART = "part"
"""The kind of an intermediate for one range of the input: kept for reuse, and left out of lineage."""

SUBFLOW = "run"
"""The kind of a pipeline's step. Its key is the id of that step's own run."""

TAKEDOWN, TRACE = "takedown", "trace"
"""The kinds of a takedown's list of hashes, and of the hashes that are kept of the documents of what it erased."""

MODEL = "model"
EXTERNAL = "external"
"""The state of a model's artifact: its files' hashes are on record, and the files were never in the store."""


@dataclass(frozen=True)
class StoredFile:
    """One file of an artifact. `name` is relative to the artifact's folder, with forward slashes."""

    name: str
    sha256: str
    size: int


@dataclass(frozen=True)
class Artifact:
    """An immutable folder of files, sorted by name."""

    digest: str
    files: tuple[StoredFile, ...]

    @classmethod
    def of(cls, files: Iterable[StoredFile]) -> Self:
        named = {file.name: file for file in files}
        digest = artifact_digest({name: file.sha256 for name, file in named.items()})
        return cls(digest, tuple(named[name] for name in sorted(named)))

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def file(self, name: str) -> StoredFile:
        """Return the file with this name, or raise KeyError."""
        for file in self.files:
            if file.name == name:
                return file
        raise KeyError(name)

    def subfolder(self, name: str) -> "Artifact":
        """Return a folder within this one, such as a dataset's tokenizer, as an artifact of its own."""
        inside = (file for file in self.files if file.name.startswith(f"{name}/"))
        return Artifact.of(replace(file, name=file.name.removeprefix(f"{name}/")) for file in inside)


@dataclass(frozen=True)
class StepRecord:
    """The outcome of one step. A step that only checks something has no artifact."""

    key: str
    kind: str
    artifact: Artifact | None
    details: JsonObject
    reused: bool


@dataclass(frozen=True)
class Version:
    """A name and a number for an artifact. `path` is the folder with its files, or a URL on a remote store.

    A model's `path` is where its checkpoint lay when it was recorded.
    """

    ref: str
    kind: str
    name: str
    number: int
    digest: str
    path: str
    details: JsonObject
    artifact: Artifact = field(repr=False)
    verified: bool
    aliases: tuple[str, ...]
    state: State
    run: str
    created_at: datetime
    created_by: str


@dataclass(frozen=True)
class Listed:
    """A version in an overview. `checks` has the latest outcomes, and `tokenizers` are NAME@NUMBER."""

    kind: str
    name: str
    number: int
    aliases: list[str]
    tokenizers: list[str]
    size: int
    details: JsonObject
    checks: dict[str, bool]
    run: str
    prefect_run_id: str | None
    created_at: str


@dataclass(frozen=True)
class Run:
    """One execution of a flow. `folder` is its working directory, and `pipeline` the run that it is a step of."""

    id: str
    flow: str
    name: str | None
    status: Status
    settings: JsonObject
    packages: dict[str, str]
    result: Any
    message: str | None
    user: str
    host: str
    folder: str
    started_at: datetime
    ended_at: datetime | None
    prefect_run_id: str | None
    prefect_url: str | None
    settings_version: int = 1
    pipeline: str | None = None


class ReadFile(Protocol):
    @property
    def location(self) -> str: ...
    @property
    def sha256(self) -> str: ...
    @property
    def size(self) -> int: ...
    @property
    def domain(self) -> str: ...


@dataclass(frozen=True)
class Input:
    """A file that a run read. The counts are per content, so files that are copies of one another share them."""

    location: str
    sha256: str
    size: int
    domain: str
    read: int | None
    written: int | None
    dropped: dict[str, int]
    repaired: dict[str, int]


def is_corpus(file: Input) -> bool:
    """Other inputs, such as a benchmark or a list of exclusions, have their role as their domain, in parentheses."""
    return not file.domain.startswith("(")


@dataclass(frozen=True)
class UsedVersion:
    """The version that the reference `given` meant when a run used it."""

    given: str
    ref: str
    kind: str
    digest: str


@dataclass(frozen=True)
class RunStep:
    """A step as one run met it."""

    name: str
    key: str
    kind: str
    digest: str | None
    reused: bool


@dataclass(frozen=True)
class Check:
    digest: str
    name: str
    passed: bool
    detail: Any
    run: str
    checked_at: datetime


@dataclass(frozen=True)
class Alias:
    """`ref` is the version that `kind/name@alias` now means."""

    kind: str
    name: str
    alias: str
    ref: str


@dataclass(frozen=True)
class Event:
    """One change to the registry. `hash` covers the other fields and the previous event's hash."""

    number: int
    action: str
    ref: str
    digest: str
    who: str
    at: datetime
    why: str
    detail: JsonObject
    hash: str


@dataclass(frozen=True)
class Takedown:
    """Documents that every run leaves out, until it is lifted. It is unfinished while their files may remain.

    `digest` is that of their hashes. A purge by release 0.1.0 kept none, so it has no `digest` and no `documents`.
    """

    number: int
    state: Literal["unfinished", "standing", "lifted"]
    digest: str | None
    documents: int | None
    who: str
    at: datetime
    why: str


@dataclass(frozen=True)
class AppliedTakedown:
    """A takedown that took `documents` out of a run. `number` is the one that it has where the run was made."""

    number: int
    digest: str
    documents: int


@dataclass(frozen=True)
class Node:
    """An artifact in a lineage. An intermediate has no `refs`. `tombstone` is the event that removed or purged it."""

    digest: str
    kind: str
    refs: tuple[str, ...]
    state: State
    tombstone: Event | None
    run: str
    flow: str | None
    parents: tuple[str, ...]
    inputs: tuple[Input, ...] = ()


@dataclass(frozen=True)
class Lineage:
    """Nearer relatives come first. Descendants list no inputs, and only those parents that are in this lineage."""

    ref: str
    node: Node
    ancestors: tuple[Node, ...]
    descendants: tuple[Node, ...]


@dataclass(frozen=True)
class Ancestor:
    """An artifact in the outline of a lineage."""

    kind: str
    ref: str | None
    parents: list[str]


@dataclass(frozen=True)
class Holder:
    """A version that has a given file, under the name `file`."""

    ref: str
    digest: str
    file: str
    state: State


@dataclass(frozen=True)
class Rows:
    columns: tuple[str, ...]
    rows: list[tuple[Any, ...]]


class Filters(TypedDict):
    """What narrows a list of versions or of runs."""

    since: datetime | None
    until: datetime | None
    settings: Mapping[str, Any] | None
    limit: int | None
