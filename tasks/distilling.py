"""Running a teacher over a dataset, one step for each D2 shard."""

import shutil
import threading
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from prefect import get_run_logger
from rich.filesize import decimal

from tokenmill import progress
from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Ragged, offsets_of
from tokenmill.dataset.manifest import Manifest
from tokenmill.dataset.shard import read_shard
from tokenmill.distill.format import FITTING_SPLITS, HELD_OUT_FAMILIES, D2Config
from tokenmill.distill.options import DistillOptions
from tokenmill.distill.sequences import select_sequences
from tokenmill.distill.teacher import Teacher, TeacherFiles, configure
from tokenmill.distill.writer import write_manifest, write_shard
from tokenmill.errors import InputError, list_counts
from tokenmill.io.hashing import artifact_digest, fingerprint
from tokenmill.storage.records import PART, StepRecord, StoredFile, Version
from tokenmill.storage.store.base import Store
from tokenmill.tasks.datasets import subfolder
from tokenmill.tasks.run import Run
from tokenmill.tasks.steps import Job, Output, artifact_of, run_job, run_jobs, step_task

_teaching = threading.Lock()  # one batch already fills the device, so a process's tasks take turns


@dataclass(frozen=True)
class Course:
    """What the tasks of one run have in common."""

    teacher: TeacherFiles
    teacher_digest: str
    config: D2Config
    options: DistillOptions  # with `max_length` cut to the teacher's context

    def identity(self) -> list[Any]:
        """The batch size only shifts the last bits of a float, so a run that lacked memory can resume with less."""
        shaping = self.options.prompt_tokens, self.options.max_length, self.options.device.partition(":")[0]
        return [self.teacher_digest, self.config.model_dump(), *shaping]


@dataclass
class Plan:
    splits: list[str]
    jobs: list[Job] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    truncated: int = 0


@lru_cache(maxsize=1)
def _open_teacher(files: TeacherFiles, digest: str, device: str) -> Teacher:
    """The digest is here so that changed weights in the same folder are loaded again."""
    return Teacher(files.folder(), device)


@step_task
def distill_shard(store: Store, course: Course, source: StoredFile, split: str, stem: str, rows: range) -> Output:
    options = course.options
    documents = read_shard(store.file(source)).slice(rows.start, rows.stop)
    selection = select_sequences(documents, prompt_tokens=options.prompt_tokens, max_length=options.max_length)
    with store.scratch() as folder:
        with _teaching:
            progress.check_cancelled()
            teacher = _open_teacher(course.teacher, course.teacher_digest, options.device)
            entry = write_shard(
                folder, split, stem, documents, selection,
                config=course.config, teacher=teacher, batch_tokens=options.batch_tokens,
            )  # fmt: skip
        return Output(store.put(folder), {"split": split, "entry": entry.model_dump()})


@step_task
def write_d2_manifest(store: Store, splits: dict[str, Any], origin: dict[str, str], linked: list[StoredFile]) -> Output:
    with store.scratch() as folder:
        write_manifest(folder, splits, **origin)
        return Output(store.put(folder, linked))


def prepare_course(run: Run, dataset: Version, teacher: str, options: DistillOptions) -> Course:
    """Find the teacher, refuse it if it does not fit the dataset, and record its files as the run's inputs."""
    if dataset.details.get("kind") not in ("text", "chat"):
        raise InputError(f"{dataset.ref} holds neither text nor conversations. Give a dataset made by `shard`.")
    files = TeacherFiles(teacher).pinned()
    paths = files.paths()
    config, max_length = configure(files.folder(), run.store.folder(subfolder(dataset.artifact, "tokenizer")), options)
    hashes = run.record_files(paths, domain="teacher")
    digest = artifact_digest({path.name: sha256 for path, sha256 in hashes.items()})
    return Course(files, digest, config, options.model_copy(update={"max_length": max_length}))


def plan_shards(run: Run, dataset: Version, course: Course) -> Plan:
    """Cut each of the dataset's shards into ranges of documents whose output fits `shard_bytes`."""
    manifest, options = Manifest.read(run.store.folder(dataset.artifact)), course.options
    stored = {file.name: file for file in dataset.artifact.files}
    plan, copies = Plan(list(manifest.splits)), Counter[str]()
    for split, entry in manifest.shards():
        documents = read_shard(run.store.file(stored[entry.file]))
        _refuse_held_out(documents, split)
        selection = select_sequences(documents, prompt_tokens=options.prompt_tokens, max_length=options.max_length)
        plan.dropped += selection.dropped
        plan.truncated += selection.truncated
        copies[entry.sha256] += 1  # a mix may list one shard several times
        ends = offsets_of(selection.stored_bytes(course.config))
        for start, stop in Ragged(ends[:0], ends).spans(options.shard_bytes):
            rows = range(int(selection.rows[start]), int(selection.rows[stop - 1]) + 1)
            stem = fingerprint([split, entry.sha256, copies[entry.sha256], rows.start, rows.stop])[:20]
            arguments = (course, stored[entry.file], split, stem, rows)
            size = int(ends[stop] - ends[start])
            plan.jobs.append(
                Job(f"distill {split}/{stem}", [stem, course.identity()], arguments, size, [dataset.digest])
            )
    if not plan.jobs:
        counts = list_counts(plan.dropped)
        raise InputError(
            f"No document of {dataset.ref} gives a block ({counts}). Each needs two generated tokens within the first "
            f"{options.max_length:,}: lower --prompt-tokens, or raise --max-length."
        )
    return plan


def _refuse_held_out(documents: Documents, split: str) -> None:
    held_out = sorted(set(documents.ragged("domain").strings()) & set(HELD_OUT_FAMILIES))
    if held_out and split in FITTING_SPLITS:
        raise InputError(
            f'A domain becomes a D2 family, and the family "{held_out[0]}" may not be in the split "{split}". '
            "Shard that corpus under another domain, with NAME=PATH."
        )


def run_teacher(run: Run, dataset: Version, course: Course, plan: Plan) -> tuple[StepRecord, list[StepRecord]]:
    """Return the step of the whole D2 dataset, and those of its shards."""
    try:
        steps = run_jobs(
            run,
            distill_shard,
            plan.jobs,
            kind=PART,
            label="Running the teacher",
            packages=["torch", "transformers"],
            before=partial(_check_disk, run),
        )
    finally:
        _open_teacher.cache_clear()
    splits: dict[str, list[Any]] = {split: [] for split in plan.splits}
    for step in steps:
        splits[step.details["split"]].append(step.details["entry"])
    origin = {"dataset": dataset.digest, "teacher": course.teacher_digest}
    linked = [file for step in steps for file in artifact_of(step).files]
    parents = [dataset.digest, *(artifact_of(step).digest for step in steps)]
    job = Job("write the manifest", [splits, origin], (splits, origin, linked), parents=parents)
    return run_job(run, write_d2_manifest, job, kind="dataset", label="Writing the manifest"), steps


def _check_disk(run: Run, jobs: list[Job]) -> None:
    """Say how much space the unfinished shards need, before the first is begun.

    A remote store's shards come here too, to be checked.
    """
    with run.store.scratch() as folder:
        needed, free = sum(job.size for job in jobs), shutil.disk_usage(folder).free
    statement = f"The teacher's output needs {decimal(needed)} of disk space, and {decimal(free)} is free"
    if needed > free:
        raise InputError(f"{statement}. Make room, or use fewer documents or --tap-layers, or a lower --max-length.")
    get_run_logger().info("%s.", statement)
    progress.notice(f"{statement}.")
