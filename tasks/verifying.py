"""The steps of verification: the folder, each shard, and the checks across shards."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tokenmill.dataset.checking import Failure
from tokenmill.dataset.manifest import Encoding, ShardEntry
from tokenmill.dataset.verify import CROSS_CHECKS, SHARD_CHECKS, ShardToCheck, check_across, check_shard
from tokenmill.json_records import JsonRecord
from tokenmill.kinds import KINDS, DatasetKind
from tokenmill.storage.records import Artifact, StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.steps import Declaration, Step, Unkeyed

# Something to check is either in the store, which any worker can reach, or at a path.
Folder = Artifact | Path
File = StoredFile | Path


def local_path(store: Store, thing: Folder | File) -> Path:
    if isinstance(thing, Artifact):
        return store.folder(thing)
    return store.file(thing) if isinstance(thing, StoredFile) else thing


class Checked(JsonRecord):
    checks: list[str]
    failures: list[Failure]


class VerifyFolder(Step[Checked]):
    declaration = Declaration(
        "verify-folder", 1, "verify the folder", "Verifying the folder", kind="check", reusable=False
    )
    dataset: Unkeyed[Folder]
    kind: Unkeyed[DatasetKind]

    def run(self, store: Store, folder: Path) -> Checked:
        failures = self.kind.check_folder(local_path(store, self.dataset))
        return Checked(checks=list(self.kind.folder_checks), failures=failures)


class VerifyShard(Step[Checked]):
    """`tokenizers` has the folder of each of the dataset's tokenizers, which `digests` name."""

    declaration = Declaration(
        "verify-shard", 1, "verify {entry.file}", "Verifying shards", ("sentencepiece", "tokenizers"), "check"
    )
    entry: ShardEntry
    split: str
    encoding: Encoding
    digests: Sequence[str]
    deep: bool
    tokenizers: Unkeyed[Mapping[str, Folder]]
    shard: Unkeyed[File]
    sidecar: Unkeyed[File]

    def run(self, store: Store, folder: Path) -> Checked:
        kind, encoding = KINDS[self.encoding.kind], self.encoding
        checkers = {
            digest: kind.open_checker(local_path(store, place), encoding.framing)
            for digest, place in self.tokenizers.items()
        }
        files = local_path(store, self.shard), local_path(store, self.sidecar)
        failures = check_shard(ShardToCheck(*files, self.entry, self.split, encoding), checkers, deep=self.deep)
        return Checked(checks=[*SHARD_CHECKS, *checkers[encoding.tokenizer].checks], failures=failures)

    def is_reusable(self, output: Checked | None = None) -> bool:
        """Only a pass is, and only for a file in the store, whose hash is checked whenever it is reused."""
        return isinstance(self.shard, StoredFile) and not (output and output.failures)

    def size(self) -> int:
        return self.shard.size if isinstance(self.shard, StoredFile) else self.shard.stat().st_size


class VerifySplits(Step[Checked]):
    declaration = Declaration(
        "verify-splits", 1, "verify the splits", "Verifying the splits", kind="check", reusable=False
    )
    dataset: Unkeyed[Folder]

    def run(self, store: Store, folder: Path) -> Checked:
        with store.scratch() as scratch:
            failures = list(check_across(local_path(store, self.dataset), scratch))
        return Checked(checks=list(CROSS_CHECKS), failures=failures)
