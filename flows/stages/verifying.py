"""Verifying a dataset of any kind, and giving a version only to one that passes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tokenmill.dataset.details import DatasetDetails, add_up
from tokenmill.dataset.manifest import MANIFEST_FILE, Manifest
from tokenmill.dataset.verify import tokenizer_folders
from tokenmill.flows.context import RunContext
from tokenmill.flows.results import CheckOutcome, DatasetResult, Verification
from tokenmill.kinds import DatasetKind
from tokenmill.storage.records import Artifact
from tokenmill.storage.store.base import Store
from tokenmill.tasks.steps import Done
from tokenmill.tasks.verifying import (
    Checked,
    Folder,
    VerifyFolder,
    VerifyShard,
    VerifySplits,
    in_folder,
    outline,
    read_all,
)


def publish_dataset(
    run: RunContext, name: str, made: Done[Any], kind: DatasetKind, *, why_few: str = "", **more: Any
) -> DatasetResult:
    """`why_few` may explain an empty split. `more` are the details that the dataset's own files do not tell."""
    dataset = made.artifact
    result = DatasetResult(**vars(record_checks(run, check_dataset(run, dataset, kind), dataset.digest)))
    if not result.passed:
        return result
    details = replace(_describe(run, dataset, kind), **more)
    for split, totals in details.splits.items() if kind.has_documents else ():
        if not totals.documents:
            advice = f"{why_few} Otherwise give the split" if why_few else "Give it"
            run.warn(f'The split "{split}" is empty. {advice} a larger share with --splits, or add documents.')
    return replace(result, dataset=run.publish("dataset", name, dataset, details, reused=made.reused))


def _describe(run: RunContext, dataset: Artifact, kind: DatasetKind) -> DatasetDetails:
    if not kind.has_documents:
        return run.spread.one(partial(in_folder, run.store, kind.describe), dataset)
    stored = {file.name: file for file in dataset.files}
    manifest = Manifest.parse(run.store.file(stored[MANIFEST_FILE]).read_bytes(), MANIFEST_FILE)
    sidecars = [stored[entry.sidecar] for _, entry in manifest.shards()]
    return add_up(manifest, run.spread.over(partial(read_all, run.store), sidecars))


def check_dataset(run: RunContext, dataset: Folder, kind: DatasetKind, *, deep: bool = False) -> list[Checked]:
    """Each round relies on the one before. At a path every shard is checked; in the store, those not yet passed."""
    checked = [run.step(VerifyFolder(dataset, kind, run.spread)).output]
    if kind.has_documents and not checked[0].failures:
        shards = list(_shard_checks(run.store, dataset, deep))
        checked += (done.output for done in run.steps(shards))
        if not any(each.failures for each in checked):
            checked.append(run.step(VerifySplits(shards, run.spread)).output)
    return checked


def _shard_checks(store: Store, dataset: Folder, deep: bool) -> Iterator[VerifyShard]:
    with outline(store, dataset) as folder:
        manifest = Manifest.read(folder)
        names = tokenizer_folders(folder, manifest)
    stored = {file.name: file for file in dataset.files} if isinstance(dataset, Artifact) else {}
    tokenizers = {
        digest: dataset.subfolder(name) if isinstance(dataset, Artifact) else folder / name
        for digest, name in names.items()
    }
    encoding, digests = manifest.encoding, sorted(tokenizers)
    for split, entry in manifest.shards():
        shard, sidecar = (stored.get(name) or folder / name for name in (entry.file, entry.sidecar))
        yield VerifyShard(entry, split, encoding, digests, deep, tokenizers, shard, sidecar)


def record_checks(run: RunContext, checked: Sequence[Checked], digest: str | None) -> Verification:
    """Record each check against an artifact. After a failure some were skipped, so none is claimed to have passed."""
    failures = [failure for each in checked for failure in each.failures]
    failed = {failure.check: failure.message for failure in reversed(failures)}
    names = failed or dict.fromkeys(name for each in checked for name in each.checks)
    if digest:
        for name in names:
            run.recorder.record_check(digest, name, not failed, failed.get(name, ""))
    remedy = "Restore the damaged files from a copy, or build the dataset again."
    return Verification(
        passed=not failed,
        message=f"Verification failed. {failures[0].message}. {remedy}" if failed else None,
        checks=[CheckOutcome(name=name, passed=not failed) for name in names],
        failures=failures,
    )
