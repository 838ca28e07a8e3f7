"""A dataset folder's manifest.json, and the sidecar beside each shard."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tokenmill.errors import CheckError
from tokenmill.io.files import write_json

MANIFEST_FILE = "manifest.json"
TOKENIZER_FOLDER = "tokenizer"
ANCESTORS_FOLDER = "ancestors"  # in a mix: the earlier tokenizers that made some of its shards, by hex digest

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
Total = Annotated[int, Field(ge=0)]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, validate_by_name=True, serialize_by_alias=True)

    @classmethod
    def parse(cls, data: bytes, place: object) -> Self:
        try:
            return cls.model_validate_json(data)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"])) or "its JSON"
            raise CheckError(
                f"{place}: {key}: {first['msg']}. Restore the file, or upgrade if a newer tokenmill wrote it."
            ) from None

    def write(self, path: Path) -> None:
        write_json(path, self.model_dump(mode="json"))


class ShardEntry(_Stored):
    file: str
    sha256: Sha256
    sidecar: str
    sidecar_sha256: Sha256
    documents: Total
    tokens: Total


class Split(_Stored):
    files: list[ShardEntry]


class DroppedEntry(_Stored):
    """A table of documents that were cleaned out: their origin, the reason and the match, without their text."""

    file: str
    sha256: Sha256
    documents: Total


class Encoding(_Stored):
    """What a shard's ids mean. `framing` depends on the kind; for text it is {"bos": id or null, "eos": id or null}."""

    kind: Literal["text", "chat", "actions"]
    framing: dict[str, Any]
    tokenizer: Digest
    vocab_size: Annotated[int, Field(gt=0, le=2**32)]


class Manifest(Encoding):
    format: Literal["tokenmill.dataset.v1"] = Field(validation_alias="schema", serialization_alias="schema")
    splits: dict[str, Split]
    dropped: list[DroppedEntry] = []

    @classmethod
    def of(cls, encoding: Encoding, splits: dict[str, list[ShardEntry]], dropped: list[DroppedEntry]) -> Self:
        files = {name: Split(files=entries) for name, entries in splits.items()}
        return cls(format="tokenmill.dataset.v1", splits=files, dropped=dropped, **dict(encoding))

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / MANIFEST_FILE
        if not path.is_file():
            raise CheckError(f"{folder}: no {MANIFEST_FILE} here. Give the folder that `tokenmill show` calls path.")
        return cls.parse(path.read_bytes(), path)

    @property
    def encoding(self) -> Encoding:
        return Encoding(kind=self.kind, framing=self.framing, tokenizer=self.tokenizer, vocab_size=self.vocab_size)

    def shards(self) -> Iterator[tuple[str, ShardEntry]]:
        """Yield each shard with its split's name."""
        for name, split in self.splits.items():
            for entry in split.files:
                yield name, entry


class Amount(_Stored):
    """`text_bytes` is 0 for kinds that are not made from text."""

    documents: Total
    tokens: Total
    text_bytes: Total


class Sidecar(_Stored):
    """A shard's summary. `lengths[i]` counts the documents of at least 2**i and under 2**(i + 1) tokens."""

    format: Literal["tokenmill.sidecar.v1"] = Field(validation_alias="schema", serialization_alias="schema")
    sha256: Sha256
    split: str
    tokenizer: Digest
    documents: Total
    tokens: Total
    domains: dict[str, Amount]
    lengths: list[Total]
