"""What a dataset format must provide: its conventions, a writer, and a reader to check the writer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tokenmill.arrays.ragged import Array
from tokenmill.dataset.manifest import Manifest
from tokenmill.dataset.shard import token_dtype
from tokenmill.errors import CheckError, InputError
from tokenmill.exports.options import ExportOptions

CHUNK = 1 << 22

Separator = Literal["as stored", "before", "after"]


class Batch(NamedTuple):
    """Whole documents. `offsets` are their bounds, counted in tokens from the start of the split."""

    tokens: Array
    loss_mask: Array | None
    offsets: Array


@dataclass(frozen=True)
class Stream:
    """One split, as the target is to hold it. The totals are known beforehand, since headers come first."""

    split: str
    documents: int
    tokens: int
    batches: Iterator[Batch]


@dataclass(frozen=True)
class Contents:
    """One split as read back, each part in any number of arrays. A part that the files lack is empty."""

    tokens: Iterable[Array]
    ends: Iterable[Array] = ()
    loss_mask: Iterable[Array] = ()


class Target(ABC):
    """Writes the splits of one dataset into `folder`."""

    separator: ClassVar[Separator]
    holds_mask: ClassVar[bool] = False
    holds_boundaries: ClassVar[bool] = False
    max_vocab_size: ClassVar[int] = 2**32

    def __init__(self, folder: Path, manifest: Manifest, tokenizer: Path, options: ExportOptions) -> None:
        self.folder, self.manifest, self.tokenizer, self.options = folder, manifest, tokenizer, options
        self.masked = manifest.kind == "chat"
        self.warnings: list[str] = []
        if manifest.vocab_size > self.max_vocab_size:
            raise InputError(
                f"The {options.format} format holds {self.max_vocab_size:,} ids at most, and this vocabulary has "
                f"{manifest.vocab_size:,}. Choose another format, such as npy."
            )
        if self.masked and not self.holds_mask:
            raise InputError(
                f"The {options.format} format has no place for a loss mask, so prompts would be trained on. "
                "Export conversations as olmo, npy or datatrove."
            )

    @property
    def dtype(self) -> np.dtype[Any]:
        return token_dtype(self.manifest.vocab_size)

    @abstractmethod
    def write(self, stream: Stream) -> None: ...

    @abstractmethod
    def read(self, split: str) -> Contents:
        """Read a split from the files alone, as the target's reader would."""

    def finish(self) -> None:  # noqa: B027
        """Write whatever belongs to no one split."""

    def write_flat(self, stream: Stream, tokens: Path, loss_mask: Path | None = None) -> Iterator[Array]:
        """Append the bare tokens, and the mask if there is one, to these files. Yields each batch's offsets."""
        tokens.parent.mkdir(exist_ok=True)
        with ExitStack() as files:
            token_file = files.enter_context(tokens.open("ab"))
            mask_file = files.enter_context(loss_mask.open("ab")) if loss_mask and self.masked else None
            for batch in stream.batches:
                token_file.write(batch.tokens.astype(self.dtype, copy=False).data)
                if mask_file and batch.loss_mask is not None:
                    mask_file.write(batch.loss_mask.data)
                yield batch.offsets

    def read_mask(self, path: Path) -> Iterable[Array]:
        return read_chunks(path, np.uint8) if self.masked else ()


def read_chunks(path: Path, dtype: DTypeLike, start: int = 0, count: int | None = None) -> Iterator[Array]:
    """Yield `count` values from byte `start` on, or all up to the file's end, CHUNK at a time."""
    size = np.dtype(dtype).itemsize
    if count is None:
        count, rest = divmod(path.stat().st_size - start, size)
        expect(not rest, path, "it ends in part of a value")
    for done in range(0, count, CHUNK):
        yield np.fromfile(path, dtype, min(CHUNK, count - done), offset=start + done * size)


def expect(condition: object, path: Path, problem: str) -> None:
    if not condition:
        raise CheckError(f"{path.name} did not read back as written: {problem}. Nothing was exported; check the disk.")
