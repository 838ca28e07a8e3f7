"""The steps of distillation: running a teacher over some documents, and joining the shards into a D2 dataset."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from tokenmill import progress
from tokenmill.dataset.shard import read_shard
from tokenmill.distill.format import D2Config, FileEntry
from tokenmill.distill.sequences import select_sequences
from tokenmill.distill.teacher import Teacher, TeacherFiles
from tokenmill.distill.writer import write_manifest, write_shard
from tokenmill.json_records import JsonRecord, to_json
from tokenmill.storage.records import Artifact, StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.steps import Declaration, Step, Unkeyed

_teaching = threading.Lock()  # one batch already fills the device, so a process's tasks take turns


@dataclass(frozen=True)
class TeacherSetup:
    """The batch size only shifts the last bits of a float, so a run that lacked memory can resume with less."""

    teacher_digest: str
    config: D2Config
    prompt_tokens: int
    max_length: int  # cut to the teacher's context
    device_type: str
    device: Unkeyed[str]
    files: Unkeyed[TeacherFiles]
    batch_tokens: Unkeyed[int]


@lru_cache(maxsize=1)
def open_teacher(files: TeacherFiles, digest: str, device: str) -> Teacher:
    """The digest is here so that changed weights in the same folder are loaded again."""
    return Teacher(files.folder(), device)


class Distilled(JsonRecord):
    split: str
    entry: FileEntry


class DistillShard(Step[Distilled]):
    declaration = Declaration("distill", 1, "distill {split}/{stem}", "Running the teacher", ("torch", "transformers"))
    setup: TeacherSetup
    source: StoredFile
    rows: range
    split: str
    stem: str
    dataset: Unkeyed[str]
    stored_bytes: Unkeyed[int]

    def run(self, store: Store, folder: Path) -> Distilled:
        setup, documents = self.setup, read_shard(store.file(self.source)).slice(self.rows.start, self.rows.stop)
        selection = select_sequences(documents, prompt_tokens=setup.prompt_tokens, max_length=setup.max_length)
        with _teaching:
            progress.check_cancelled()
            teacher = open_teacher(setup.files, setup.teacher_digest, setup.device)
            entry = write_shard(
                folder, self.split, self.stem, documents, selection,
                config=setup.config, teacher=teacher, batch_tokens=setup.batch_tokens,
            )  # fmt: skip
        return Distilled(split=self.split, entry=entry)

    def size(self) -> int:
        return self.stored_bytes

    def parents(self) -> list[str]:
        return [self.dataset]


class WriteD2Manifest(Step[JsonRecord]):
    declaration = Declaration("write-d2-manifest", 1, "write the manifest", "Writing the manifest", kind="dataset")
    splits: Mapping[str, Sequence[FileEntry]]
    shards: Sequence[Artifact]
    dataset: str
    teacher: str

    def run(self, store: Store, folder: Path) -> JsonRecord:
        write_manifest(folder, to_json(self.splits), dataset=self.dataset, teacher=self.teacher)
        return JsonRecord()

    def linked(self) -> list[StoredFile]:
        return [file for shard in self.shards for file in shard.files]

    def parents(self) -> list[str]:
        return [self.dataset, *(shard.digest for shard in self.shards)]
