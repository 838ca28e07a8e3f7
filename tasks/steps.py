"""What a step is. Its class is its one declaration: the fields are its input, and `run` makes its output.

A step is handed the store and an empty folder, never the registry, so it runs alike on a thread and on a cluster.
What it leaves in the folder becomes its artifact.
"""

import importlib.metadata
import platform
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar, dataclass_transform, get_args

from pydantic import PlainValidator

import tokenmill
from tokenmill.arrays.documents import Documents
from tokenmill.cleaning.reading import read_edited
from tokenmill.corpus.corrections import corrections_for
from tokenmill.corpus.inputs import Unit
from tokenmill.corpus.options import Reading
from tokenmill.corpus.tally import BAD_RECORD, Tally
from tokenmill.json_records import JsonRecord
from tokenmill.storage.records import PART, Artifact, StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.takedowns import open_takedowns

T = TypeVar("T")
Output = TypeVar("Output", bound=JsonRecord)
AnyOutput = TypeVar("AnyOutput", bound=JsonRecord, covariant=True)

Library = Literal[
    "gguf", "humanize", "jinja2", "pyarrow", "pycld2", "sentencepiece", "tokenizers", "torch", "transformers",
    "unicodedata",
]  # fmt: skip
"""What a step may declare. Every run records the versions of all of them."""

UNKEYED = "unkeyed"
Unkeyed = Annotated[T, UNKEYED]
"""Marks an input that cannot change the output, or that follows from the others. Every other input is in the key."""

StoredTally = Annotated[Tally, PlainValidator(Tally.from_json)]


@dataclass(frozen=True)
class Declaration:
    """`name` never changes. Raise `version` with any change to what the step writes, and say why in `corrections`."""

    name: str
    version: int
    title: str  # of one such step in the UI and the registry: a format string over its fields
    label: str  # of the progress bar
    libraries: tuple[Library, ...] = ()  # those that shape its bytes
    kind: str = PART  # of its artifact
    corrections: Mapping[int, str] = field(default_factory=dict)  # what each version after the first put right
    reusable: bool = True
    local: bool = False  # run in the flow's own process, one after another

    def __post_init__(self) -> None:
        assert sorted(self.corrections) == list(range(2, self.version + 1)), f"{self.name}: explain each version"

    def version_by_name(self) -> dict[str, str | None]:
        return {f"the step {self.name}": str(self.version)}


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
class Step(ABC, Generic[Output]):
    """Each subclass is a frozen dataclass. Keep its fields small, since they may cross a network."""

    declaration: ClassVar[Declaration]
    output_type: ClassVar[type[Any]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(cls, frozen=True, eq=False)
        for base in vars(cls).get("__orig_bases__", ()):
            (cls.output_type,) = get_args(base)

    @abstractmethod
    def run(self, store: Store, folder: Path) -> Output: ...

    def title(self) -> str:
        return self.declaration.title.format_map(vars(self)).removesuffix(".safetensors")

    def size(self) -> int:
        """Bytes of input, for progress and to start the largest first."""
        return 0

    def parents(self) -> Sequence[str]:
        """The digests of the artifacts that it is made from, for lineage."""
        return ()

    def linked(self) -> Iterable[StoredFile]:
        """Files already in the store that belong to its artifact too."""
        return ()

    def known_hashes(self, output: Output) -> Mapping[str, str]:
        """The SHA-256, by name, of the files that it has read back and hashed. The store hashes the others."""
        return {}

    def libraries(self) -> Sequence[Library]:
        """Those of the declared libraries that this input needs."""
        return self.declaration.libraries

    def reader_corrections(self) -> Mapping[str, str]:
        """Those that touch this input, by name."""
        return {}

    def is_reusable(self, output: Output | None = None) -> bool:
        return self.declaration.reusable

    def stand_ins(self, output: Output | None = None) -> list[Self]:
        """The steps, strictest first, that stop at a record where this one goes on.

        If one of them has finished, its output is this step's too. Given `output`, return only those that would have.
        """
        return []


@dataclass(frozen=True)
class Done(Generic[AnyOutput]):
    """A step that has been run or reused. `made` is None if it left no file."""

    key: str
    output: AnyOutput
    made: Artifact | None
    reused: bool

    @property
    def artifact(self) -> Artifact:
        assert self.made is not None, self.key
        return self.made


class Read(JsonRecord):
    """The output of a step that reads records. `drops` counts those that it left out, by reason.

    `takedowns` has the digest of each that names a document of the unit, and how many this step met.
    """

    drops: dict[str, int] = field(default_factory=dict)
    takedowns: dict[str, int] | None = None


ReadOutput = TypeVar("ReadOutput", bound=Read)


class UnitStep(Step[ReadOutput]):
    """Reads one unit of a corpus. The executor fills in `takedowns`, the lists of those that stand."""

    unit: Unit
    takedowns: Unkeyed[tuple[Artifact, ...]] = field(default=(), kw_only=True)

    @abstractmethod
    def read(self, store: Store, folder: Path, tally: Tally) -> ReadOutput: ...

    def run(self, store: Store, folder: Path) -> ReadOutput:
        tally = Tally()
        output = self.read(store, folder, tally)
        return replace(output, drops=tally.dropped, takedowns=dict(tally.takedowns) or None)

    def permitted(self, store: Store, batches: Iterable[Documents], tally: Tally) -> Iterator[Documents]:
        """Leave out what a takedown names. Nothing may be written before this."""
        return open_takedowns(store, self.takedowns).sift(batches, tally)

    def size(self) -> int:
        return self.unit.size


class ReadingStep(UnitStep[ReadOutput]):
    """Reads text or conversations. Where no record is bad, it is the same step whatever `--on-bad-record` says."""

    reading: Reading

    def documents(self, store: Store, tally: Tally) -> Iterator[Documents]:
        return self.permitted(store, read_edited(self.unit, self.reading, tally), tally)

    def reader_corrections(self) -> Mapping[str, str]:
        return corrections_for(self.unit, self.reading.options, chat=self.reading.chat_fields is not None)

    def stand_ins(self, output: ReadOutput | None = None) -> list[Self]:
        options = self.reading.options
        if options.on_bad_record == "fail" or (output and BAD_RECORD in output.drops):
            return []
        strict = replace(self.reading, options=options.model_copy(update={"on_bad_record": "fail"}))
        return [replace(self, reading=strict)]


def version_of(package: str) -> str | None:
    """Return the version of a library, of tokenmill or of Python; or None if it is not installed."""
    own = {
        "tokenmill": tokenmill.__version__,
        "python": platform.python_version(),
        "unicodedata": unicodedata.unidata_version,
    }
    try:
        return own.get(package) or importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None
