"""Reading single documents of a dataset, for people to look at. Only the shards that hold them are opened."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.dataset.manifest import TOKENIZER_FOLDER, Manifest
from tokenmill.dataset.shard import read_shard
from tokenmill.errors import CheckError, InputError, suggest
from tokenmill.io.files import is_inside
from tokenmill.splits import TRAIN
from tokenmill.tokenizer.engine import open_engine


@dataclass(frozen=True)
class Excerpt:
    """The first tokens of a document. `length` and `trained` count all of them; only a conversation has a mask."""

    index: int
    domain: str
    group: str
    id: str
    content_hash: str
    source: str
    record: int
    length: int
    tokens: list[int]
    pieces: list[str]
    trained: int | None = None
    loss_mask: list[int] | None = None


@dataclass(frozen=True)
class Browser:
    manifest: Manifest
    tokenizer: Path
    fetch: Callable[[str], Path]  # a shard's local path, given its name in the manifest

    @classmethod
    def of_folder(cls, folder: Path) -> Self:
        def fetch(name: str) -> Path:
            if not is_inside(folder, name):
                raise CheckError(f"{folder}: the manifest names {name}, which is outside it. Restore the manifest.")
            return folder / name

        return cls(Manifest.read(folder), folder / TOKENIZER_FOLDER, fetch)

    def choose_split(self, split: str | None) -> str:
        splits = self.manifest.splits
        if split is None:
            return min(splits, key=lambda name: (not splits[name].files, name != TRAIN), default=TRAIN)
        if split not in splits:
            raise InputError(
                f'There is no split "{split}"; the dataset has {", ".join(splits)}.{suggest(split, splits)}'
            )
        return split

    def documents(self, split: str, *, start: int, labels: dict[str, str], max_tokens: int) -> Iterator[Excerpt]:
        """Yield a split's documents whose columns have these labels, after the first `start` of them."""
        index = 0
        for entry in (entry for name, entry in self.manifest.shards() if name == split):
            if not labels and start >= entry.documents:
                start -= entry.documents
            else:
                shard = read_shard(self.fetch(entry.file))
                rows = np.arange(len(shard))
                for column, label in labels.items():
                    rows = _labelled(shard.ragged(column), rows, label)
                for row in rows[start:].tolist():
                    yield self._describe(shard, row, index + row, max_tokens)
                start = max(start - len(rows), 0)
            index += entry.documents

    def _describe(self, shard: Documents, row: int, index: int, max_tokens: int) -> Excerpt:
        tokens = shard.ragged("tokens")[row]
        mask = shard.ragged("loss_mask")[row] if "loss_mask" in shard.columns else None
        domain, group, id_ = (shard.ragged(name).string(row) for name in ("domain", "group", "id"))
        content_hash, source = (shard.array(name)[row].tobytes().hex() for name in ("content_hash", "source"))
        record, shown = int(shard.array("record")[row]), tokens[:max_tokens].tolist()
        found = Excerpt(
            index, domain, group, id_, content_hash, source, record, len(tokens), shown, self._pieces(shown)
        )
        if mask is None:
            return found
        return replace(found, trained=int(np.count_nonzero(mask)), loss_mask=mask[:max_tokens].tolist())

    def _pieces(self, tokens: list[int]) -> list[str]:
        """Return each token's text, with part of a character as \\xNN. An action token has no text but its id."""
        if self.manifest.kind == "actions":
            return list(map(str, tokens))
        engine = open_engine(self.tokenizer)
        if max(tokens, default=0) >= engine.vocab_size:
            raise CheckError(
                f"A document has an id outside the vocabulary of {self.tokenizer}. Run `tokenmill verify`."
            )
        return [engine.token_bytes(token).decode(errors="backslashreplace") for token in tokens]


def _labelled(column: Ragged, rows: Array, label: str) -> Array:
    wanted = label.encode(errors="replace")
    rows = rows[column.lengths[rows] == len(wanted)]
    for position, byte in enumerate(wanted):
        rows = rows[column.data[column.offsets[rows] + position] == byte]
    return np.asarray(rows)
