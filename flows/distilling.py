"""The `distill` flow."""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from humanize import naturalsize
from prefect import get_run_logger

from tokenmill import progress
from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Ragged, offsets_of
from tokenmill.dataset.manifest import TOKENIZER_FOLDER, Manifest
from tokenmill.dataset.shard import read_shard
from tokenmill.distill.format import FITTING_SPLITS, HELD_OUT_FAMILIES
from tokenmill.distill.options import DistillOptions
from tokenmill.distill.sequences import select_sequences
from tokenmill.distill.teacher import TeacherFiles, configure
from tokenmill.errors import InputError, list_counts
from tokenmill.flows.base import recorded_flow
from tokenmill.flows.context import RunContext
from tokenmill.flows.results import DistillResult, ShardReuse, VersionSummary
from tokenmill.flows.settings.base import cut
from tokenmill.flows.settings.distilling import DistillSettings
from tokenmill.flows.stages.verifying import publish_dataset
from tokenmill.io.hashing import artifact_digest, fingerprint
from tokenmill.kinds import D2, kind_of
from tokenmill.storage.records import Artifact
from tokenmill.tasks.distilling import DistillShard, TeacherSetup, WriteD2Manifest, open_teacher
from tokenmill.tasks.steps import Step


@recorded_flow("distill")
def distill(run: RunContext, settings: DistillSettings) -> DistillResult:
    """Store a teacher's hidden states and log-probabilities for a dataset, to train a draft model on."""
    source = run.use(settings.dataset, "dataset")
    if not kind_of(source.details).is_text:
        raise InputError(f"{source.ref} holds neither text nor conversations. Give a dataset made by `shard`.")
    setup = _set_up(run, source.artifact, settings.teacher, cut(settings, DistillOptions))

    manifest = Manifest.read(run.store.folder(source.artifact))
    planned, dropped, truncated = _plan(run, source.artifact, manifest, setup, settings.shard_bytes)
    if not planned:
        raise InputError(
            f"No document of {source.ref} gives a block ({list_counts(dropped)}). Each needs two generated tokens "
            f"within the first {setup.max_length:,}: lower --prompt-tokens, or raise --max-length."
        )
    if truncated:
        run.warn(f"{truncated:,} documents were cut to their first {setup.max_length:,} tokens.")

    try:
        shards = run.executor.run(planned, before=partial(_check_disk, run))
    finally:
        open_teacher.cache_clear()
    splits = {split: [done.output.entry for done in shards if done.output.split == split] for split in manifest.splits}
    whole = run.step(WriteD2Manifest(splits, [done.artifact for done in shards], source.digest, setup.teacher_digest))

    reuse = ShardReuse(total=len(shards), reused=sum(done.reused for done in shards))
    more: dict[str, Any] = {"tokenizer": manifest.tokenizer, "teacher": setup.teacher_digest, "shards": len(shards)}
    made = publish_dataset(run, settings.name, replace(whole, reused=reuse.reused == reuse.total), D2, **more)
    return DistillResult(
        **vars(replace(made, dropped=dict(dropped))),
        source=VersionSummary.of(source),
        disk_bytes=sum(step.size() for step in planned),
        shards=reuse,
        truncated=truncated,
    )


def _set_up(run: RunContext, dataset: Artifact, teacher: str, options: DistillOptions) -> TeacherSetup:
    """Find the teacher, refuse it if it does not fit the dataset, and record its files as the run's inputs."""
    files = TeacherFiles(teacher).pinned()
    paths = files.paths()
    config, max_length = configure(files.folder(), run.store.folder(dataset.subfolder(TOKENIZER_FOLDER)), options)
    digest = artifact_digest({path.name: sha256 for path, sha256 in run.record_files(paths, domain="teacher").items()})
    device, device_type = options.device, options.device.partition(":")[0]
    return TeacherSetup(
        digest, config, options.prompt_tokens, max_length, device_type, device, files, options.batch_tokens
    )


def _plan(
    run: RunContext, dataset: Artifact, manifest: Manifest, setup: TeacherSetup, shard_bytes: int
) -> tuple[list[DistillShard], Counter[str], int]:
    """Cut each shard into ranges of documents whose output fits `shard_bytes`. Count those dropped, and those cut."""
    stored = {file.name: file for file in dataset.files}
    steps, dropped, truncated, copies = [], Counter[str](), 0, Counter[str]()
    for split, entry in manifest.shards():
        documents = read_shard(run.store.file(stored[entry.file]))
        _refuse_held_out(documents, split)
        selection = select_sequences(documents, prompt_tokens=setup.prompt_tokens, max_length=setup.max_length)
        dropped += selection.dropped
        truncated += selection.truncated
        copies[entry.sha256] += 1  # a mix may list one shard several times
        ends = offsets_of(selection.stored_bytes(setup.config))
        for start, stop in Ragged(ends[:0], ends).spans(shard_bytes):
            rows = range(int(selection.rows[start]), int(selection.rows[stop - 1]) + 1)
            stem = fingerprint([split, entry.sha256, copies[entry.sha256], rows.start, rows.stop])[:20]
            size = int(ends[stop] - ends[start])
            steps.append(DistillShard(setup, stored[entry.file], rows, split, stem, dataset.digest, size))
    return steps, dropped, truncated


def _refuse_held_out(documents: Documents, split: str) -> None:
    held_out = sorted(set(documents.ragged("domain").strings()) & set(HELD_OUT_FAMILIES))
    if held_out and split in FITTING_SPLITS:
        raise InputError(
            f'A domain becomes a D2 family, and the family "{held_out[0]}" may not be in the split "{split}". '
            "Shard that corpus under another domain, with NAME=PATH."
        )


def _check_disk(run: RunContext, steps: Sequence[Step[Any]]) -> None:
    """Say how much space the unfinished shards need, before the first is begun. A remote store's come here too."""
    with run.store.scratch() as folder:
        needed, free = sum(step.size() for step in steps), shutil.disk_usage(folder).free
    statement = f"The teacher's output needs {naturalsize(needed)} of disk space, and {naturalsize(free)} is free"
    if needed > free:
        raise InputError(f"{statement}. Make room, or use fewer documents or --tap-layers, or a lower --max-length.")
    get_run_logger().info("%s.", statement)
    progress.notice(f"{statement}.")
