"""Verification as tasks: the folder, then each shard, then the checks across shards."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenmill.dataset.kinds import open_checker
from tokenmill.dataset.manifest import Encoding, Manifest, ShardEntry
from tokenmill.dataset.verify import (
    CROSS_CHECKS,
    FOLDER_CHECKS,
    SHARD_CHECKS,
    Failure,
    ShardToCheck,
    check_across,
    check_folder,
    check_shard,
    tokenizer_folders,
)
from tokenmill.storage.records import Artifact, StepRecord, StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.datasets import subfolder
from tokenmill.tasks.run import Run
from tokenmill.tasks.steps import Job, Output, run_job, run_jobs, step_task

TOKENIZER_PACKAGES = ("sentencepiece", "tokenizers", "tiktoken", "jinja2")

# Something to check is either in the store, which any worker can reach, or at a path.
Folder = Artifact | Path
File = StoredFile | Path


def _local(store: Store, thing: Folder | File) -> Path:
    if isinstance(thing, Artifact):
        return store.folder(thing)
    return store.file(thing) if isinstance(thing, StoredFile) else thing


def _outcome(checks: Iterable[str], failures: Iterable[Failure]) -> Output:
    found = [failure.to_json() for failure in failures]
    return Output(None, {"checks": list(checks), "failures": found}, reusable=not found)


@step_task
def verify_folder(store: Store, folder: Folder) -> Output:
    return _outcome(FOLDER_CHECKS, check_folder(_local(store, folder)))


@step_task
def verify_shard(
    store: Store,
    files: tuple[File, File],
    entry: ShardEntry,
    split: str,
    encoding: Encoding,
    tokenizers: dict[str, Folder],
    deep: bool,
) -> Output:
    checkers = {
        digest: open_checker(encoding.kind, _local(store, folder), encoding.framing)
        for digest, folder in tokenizers.items()
    }
    shard = ShardToCheck(_local(store, files[0]), _local(store, files[1]), entry, split, encoding)
    return _outcome((*SHARD_CHECKS, *checkers[encoding.tokenizer].checks), check_shard(shard, checkers, deep=deep))


@step_task
def verify_across_shards(store: Store, folder: Folder) -> Output:
    with store.scratch() as scratch:
        return _outcome(CROSS_CHECKS, check_across(_local(store, folder), scratch))


@dataclass
class Verification:
    """The outcome so far. A check is listed only if it was made."""

    checks: list[str]
    failures: list[dict[str, Any]]

    def add(self, steps: Iterable[StepRecord]) -> bool:
        """Take in these steps' outcomes, and tell whether everything has passed so far."""
        for step in steps:
            self.checks = list(dict.fromkeys([*self.checks, *step.details["checks"]]))
            self.failures += step.details["failures"]
        return not self.failures

    def record(self, run: Run, digest: str | None) -> dict[str, Any]:
        """Record each check against an artifact, and return this part of the command's JSON."""
        failed = {failure["check"]: failure["message"] for failure in reversed(self.failures)}
        # After a failure some checks were skipped, so none is claimed to have passed.
        checks = [{"name": name, "passed": not failed} for name in failed or self.checks]
        if digest:
            for name in failed or self.checks:
                run.recorder.record_check(digest, name, not failed, failed.get(name, ""))
        outcome = {"passed": not failed, "checks": checks, "failures": self.failures}
        if failed:
            remedy = "Restore the damaged files from a copy, or build the dataset again."
            outcome["message"] = f"Verification failed. {self.failures[0]['message']}. {remedy}"
        return outcome


def verify_dataset(run: Run, dataset: Folder, *, deep: bool = False) -> Verification:
    """Check a dataset. At a path every shard is checked; in the store, those that have not passed before."""
    verification = Verification([], [])
    whole = dataset.digest if isinstance(dataset, Artifact) else run.recorder.id

    def check_whole(task: Any, name: str) -> bool:
        job = Job(f"verify {name}", whole, (dataset,))
        return verification.add([run_job(run, task, job, kind="check", label=f"Verifying {name}", reuse=False)])

    if check_whole(verify_folder, "the folder"):
        steps = run_jobs(
            run,
            verify_shard,
            _shard_jobs(run.store, dataset, deep),
            kind="check",
            label="Verifying shards",
            packages=TOKENIZER_PACKAGES,
            reuse=isinstance(dataset, Artifact),
        )
        if verification.add(steps):
            check_whole(verify_across_shards, "the splits")
    return verification


def _shard_jobs(store: Store, dataset: Folder, deep: bool) -> list[Job]:
    folder = _local(store, dataset)
    manifest = Manifest.read(folder)
    stored = {file.name: file for file in dataset.files} if isinstance(dataset, Artifact) else {}
    tokenizers = {
        digest: subfolder(dataset, name) if isinstance(dataset, Artifact) else folder / name
        for digest, name in tokenizer_folders(folder, manifest).items()
    }
    encoding = manifest.encoding
    return [
        Job(
            f"verify {entry.file.removesuffix('.safetensors')}",
            [entry.model_dump(), split, encoding.model_dump(), sorted(tokenizers), deep],
            (
                [stored.get(n, folder / n) for n in (entry.file, entry.sidecar)],
                entry,
                split,
                encoding,
                tokenizers,
                deep,
            ),
            size=(folder / entry.file).stat().st_size,
        )
        for split, entry in manifest.shards()
    ]
