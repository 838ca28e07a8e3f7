"""The steps of verification: the folder, each shard, and the checks across shards."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from tokenmill.dataset.checking import Failure
from tokenmill.dataset.manifest import ANCESTORS_FOLDER, MANIFEST_FILE, TOKENIZER_FOLDER, Encoding, ShardEntry
from tokenmill.dataset.repeats import Shard, ShardSet, open_path
from tokenmill.dataset.verify import (
    CROSS_CHECKS,
    SHARD_CHECKS,
    Apart,
    ShardToCheck,
    check_across,
    check_folder,
    check_shard,
)
from tokenmill.io.spread import Spread
from tokenmill.json_records import JsonRecord
from tokenmill.kinds import KINDS, DatasetKind
from tokenmill.storage.records import Artifact, StoredFile
from tokenmill.storage.store.base import Store, object_key
from tokenmill.storage.store.tables import open_table
from tokenmill.tasks.steps import Declaration, Step, Unkeyed

T = TypeVar("T")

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


@contextmanager
def outline(store: Store, dataset: Folder) -> Iterator[Path]:
    """Yield a folder with at least a dataset's manifest and tokenizers, without fetching a shard."""
    if isinstance(dataset, Path):
        yield dataset
        return
    with store.scratch() as scratch:
        for file in dataset.files:
            if file.name == MANIFEST_FILE or file.name.startswith((f"{TOKENIZER_FOLDER}/", f"{ANCESTORS_FOLDER}/")):
                (scratch / file.name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(store.file(file), scratch / file.name)
        yield scratch


def in_folder(store: Store, work: Callable[[Path], T], dataset: Folder) -> T:
    return work(local_path(store, dataset))


def read_all(store: Store, files: Sequence[StoredFile]) -> Iterator[bytes]:
    return (store.file(file).read_bytes() for file in files)


class VerifyFolder(Step[Checked]):
    """This and `VerifySplits` stay with the flow, and leave the reading to the workers."""

    declaration = Declaration(
        "verify-folder", 1, "verify the folder", "Verifying the folder", kind="check", reusable=False, local=True
    )
    dataset: Unkeyed[Folder]
    kind: Unkeyed[DatasetKind]
    spread: Unkeyed[Spread]

    def run(self, store: Store, folder: Path) -> Checked:
        if isinstance(self.dataset, Path) or not self.kind.has_documents:
            failures = self.spread.one(partial(in_folder, store, self.kind.check_folder), self.dataset)
        else:
            hashes = {file.name: file.sha256 for file in self.dataset.files}
            apart = Apart(hashes, lambda names: self.spread.each(store.hash, [object_key(hashes[n]) for n in names]))
            with outline(store, self.dataset) as partial_copy:
                failures = list(check_folder(partial_copy, apart))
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
        made = dict.fromkeys(name for checker in checkers.values() for name in checker.checks)
        return Checked(checks=[*SHARD_CHECKS, *made], failures=failures)

    def is_reusable(self, output: Checked | None = None) -> bool:
        """Only a pass is, and only for a file in the store, whose hash is checked whenever it is reused."""
        return isinstance(self.shard, StoredFile) and not (output and output.failures)

    def size(self) -> int:
        return self.shard.size if isinstance(self.shard, StoredFile) else self.shard.stat().st_size


class VerifySplits(Step[Checked]):
    declaration = Declaration(
        "verify-splits", 1, "verify the splits", "Verifying the splits", kind="check", reusable=False, local=True
    )
    passed: Unkeyed[Sequence[VerifyShard]]
    spread: Unkeyed[Spread]

    def run(self, store: Store, folder: Path) -> Checked:
        files, splits = [each.shard for each in self.passed], [each.split for each in self.passed]
        counts, names = [each.entry.documents for each in self.passed], [each.entry.file for each in self.passed]
        shards = ShardSet(files, splits, counts, partial(_open, store), self.spread)
        with store.scratch() as scratch:
            return Checked(checks=list(CROSS_CHECKS), failures=list(check_across(shards, names, scratch)))


def _open(store: Store, file: File) -> AbstractContextManager[Shard]:
    return open_table(store, file) if isinstance(file, StoredFile) else open_path(file)
