"""The steps on finished shards: taking documents out, drawing some for a mix, and joining shards into a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tokenmill.cleaning.rejections import Rejections
from tokenmill.dataset.losses import Losses, apply_losses, count_by_reason, write_dropped
from tokenmill.dataset.manifest import MANIFEST_FILE, DroppedEntry, Encoding, Manifest, ShardEntry, Sidecar
from tokenmill.dataset.shard import read_shard, write_shard
from tokenmill.dataset.writer import ShardWriter
from tokenmill.json_records import JsonRecord
from tokenmill.mixing.plan import Pick
from tokenmill.storage.records import StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.steps import Declaration, Done, Step, Unkeyed


class Shards(JsonRecord):
    """The output of each step that writes shards."""

    shards: list[tuple[ShardEntry, Sidecar]]


@dataclass(frozen=True)
class StoredShard:
    entry: ShardEntry
    sidecar: Sidecar
    file: StoredFile
    sidecar_file: StoredFile


def shards_of(done: Done[Shards]) -> list[StoredShard]:
    files = {file.name: file for file in done.made.files} if done.made else {}
    return [StoredShard(entry, side, files[entry.file], files[entry.sidecar]) for entry, side in done.output.shards]


class Cleaned(Shards):
    dropped: DroppedEntry
    lost: dict[str, dict[str, int]]  # documents by reason and input


class DropDocuments(Step[Cleaned]):
    declaration = Declaration("drop-documents", 1, "rewrite {shard.entry.file}", "Cleaning")
    shard: StoredShard
    encoding: Encoding
    losses: Losses
    rejected: Sequence[StoredFile] = ()  # of the shard's unit

    def run(self, store: Store, folder: Path) -> Cleaned:
        rejections = Rejections.read(list(map(store.file, self.rejected))) if self.rejected else None
        kept, dropped = apply_losses(read_shard(store.file(self.shard.file)), self.losses, rejections)
        shards = [write_shard(folder, kept, split=self.shard.sidecar.split, encoding=self.encoding)] if kept else []
        return Cleaned(shards=shards, dropped=write_dropped(folder, dropped), lost=count_by_reason(dropped))

    def size(self) -> int:
        return self.shard.file.size


class DrawDocuments(Step[Shards]):
    declaration = Declaration("draw-documents", 1, "draw {source} {split}", "Mixing")
    source: Unkeyed[str]
    picks: Sequence[tuple[StoredFile, Pick]]
    split: str
    encoding: Encoding
    shard_tokens: int

    def run(self, store: Store, folder: Path) -> Shards:
        writer = ShardWriter(folder, self.split, self.encoding, self.shard_tokens)
        for file, pick in self.picks:
            writer.add(read_shard(store.file(file)).take(pick.rows))
        return Shards(shards=list(writer.finish()))

    def size(self) -> int:
        return sum(file.size * pick.tokens // pick.entry.tokens for file, pick in self.picks)


class WriteManifest(Step[JsonRecord]):
    """`files` are all the dataset's others, and `sources` the digests of what it is made from."""

    declaration = Declaration(
        "write-manifest", 1, "write the manifest", "Writing the manifest", kind="dataset", local=True
    )
    manifest: Manifest
    files: Sequence[StoredFile]
    sources: Sequence[str]

    def run(self, store: Store, folder: Path) -> JsonRecord:
        self.manifest.write(folder / MANIFEST_FILE)
        return JsonRecord()

    def linked(self) -> Sequence[StoredFile]:
        return self.files

    def parents(self) -> Sequence[str]:
        return self.sources
