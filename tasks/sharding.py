"""From units of input to a verified, registered dataset: encode each, drop what must go, join, verify, publish."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from tokenmill.arrays.documents import Documents, as_keys
from tokenmill.arrays.ragged import Array
from tokenmill.corpus.tally import Tally
from tokenmill.dataset.kinds import open_encoder
from tokenmill.dataset.losses import Losses, apply_losses, find_repeats, plan_losses, write_dropped
from tokenmill.dataset.manifest import Encoding
from tokenmill.dataset.options import ShardSizeOptions
from tokenmill.dataset.repeats import ShardSet
from tokenmill.dataset.shard import read_shard, write_shard
from tokenmill.dataset.writer import write_splits
from tokenmill.errors import CheckError, InputError, list_counts
from tokenmill.options import Options
from tokenmill.splits import SplitOptions
from tokenmill.storage.records import PART, Artifact, StepRecord, StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.cleaning import Dropping
from tokenmill.tasks.datasets import StoredShard, assemble_dataset, describe_dataset, put_shards, shards_of
from tokenmill.tasks.run import Run
from tokenmill.tasks.steps import Job, Output, artifact_of, run_jobs, step_task
from tokenmill.tasks.verifying import TOKENIZER_PACKAGES, verify_dataset


class InputUnit(Protocol):
    """What one task encodes: a range of a corpus, or some episodes."""

    @property
    def name(self) -> str: ...
    @property
    def size(self) -> int: ...
    def identity(self) -> Any: ...


def _count_sources(sources: Array) -> dict[str, int]:
    keys, counts = np.unique(np.ascontiguousarray(sources).view("V32")[:, 0], return_counts=True)
    return {key.hex(): count for key, count in zip(keys.tolist(), counts.tolist(), strict=True)}


@step_task
def encode_range(store: Store, unit: InputUnit, tokenizer: Artifact, encoding: Encoding, settings: Options) -> Output:
    encoder = open_encoder(encoding.kind, store.folder(tokenizer), settings)
    splits, ceiling = SplitOptions.of(settings), ShardSizeOptions.of(settings).shard_tokens
    tally = Tally()
    with store.scratch() as folder:
        shards = list(write_splits(folder, encoder.encode(unit, tally), encoding, splits, ceiling))
        written: Counter[str] = Counter()  # counted from the files, apart from the tally that it must balance
        for entry, _ in shards:
            written.update(_count_sources(read_shard(folder / entry.file).array("source")))
        return put_shards(store, folder, shards, tally=tally.to_json(), written=dict(written))


@step_task
def drop_documents(store: Store, shard: StoredFile, split: str, encoding: Encoding, losses: Losses) -> Output:
    kept, dropped = apply_losses(read_shard(store.file(shard)), losses)
    reasons, codes = dropped.ragged("reason").categories()
    lost = {reason: _count_sources(dropped.array("source")[codes == code]) for code, reason in enumerate(reasons)}
    with store.scratch() as folder:
        shards = [write_shard(folder, kept, split=split, encoding=encoding)] if len(kept) else []
        return put_shards(store, folder, shards, dropped=write_dropped(folder, dropped).model_dump(), lost=lost)


def shard_units(
    run: Run,
    units: Sequence[InputUnit],
    tokenizer: Artifact,
    settings: Options,
    *,
    kind: str,
    name: str,
    dropping: Dropping | None = None,
    dedup: bool = False,
    grouped: bool = False,
) -> tuple[dict[str, Any], Tally]:
    """Make a dataset, and return its part of the command's JSON with the counts of its inputs.

    `settings` holds the split and shard-size options, and whatever the kind's encoder reads.
    """
    encoder = open_encoder(kind, run.store.folder(tokenizer), settings)
    encoding = Encoding.model_validate(
        {"kind": kind, "framing": encoder.framing, "tokenizer": tokenizer.digest, "vocab_size": encoder.vocab_size}
    )
    splits = SplitOptions.of(settings)
    shared = [encoding.model_dump(), encoder.identity, splits.splits, ShardSizeOptions.of(settings).shard_tokens]
    jobs = [
        Job(f"shard {unit.name}", [unit.identity(), shared], (unit, tokenizer, encoding, settings), unit.size)
        for unit in units
    ]
    parts = run_jobs(run, encode_range, jobs, kind=PART, label="Encoding", packages=TOKENIZER_PACKAGES)
    placed = [(unit, shard) for unit, part in zip(units, parts, strict=True) for shard in shards_of(part)]
    placed.sort(key=lambda pair: splits.split_names.index(pair[1].sidecar.split))
    losses = _plan_losses(run, placed, dropping, dedup=dedup, grouped=grouped)
    shards, rewrites = _drop_losses(run, [shard for _, shard in placed], losses, encoding)
    tally = _balance(run, parts, rewrites)
    if not shards:
        reasons = list_counts(tally.dropped) or "none was found"
        raise InputError(f"No document is left to train on ({reasons}). Check the inputs and the flags that drop them.")
    step = assemble_dataset(
        run, encoding, splits.split_names, shards, tokenizers=[tokenizer], parents=[tokenizer.digest], dropped=rewrites
    )
    counts = {"dropped": dict(tally.dropped), "repaired": dict(tally.repaired)}
    ranges = {"total": len(parts), "encoded": sum(not part.reused for part in parts)}
    details = describe_dataset(encoding, splits.split_names, shards) | counts
    return publish_dataset(run, name, step, details) | counts | {"ranges": ranges}, tally


def publish_dataset(run: Run, name: str, step: StepRecord, details: dict[str, Any]) -> dict[str, Any]:
    """Verify a dataset, and only if it passes give it a version."""
    artifact = artifact_of(step)
    outcome = verify_dataset(run, artifact).record(run, artifact.digest)
    if not outcome["passed"]:
        return outcome
    for split, totals in details["splits"].items():
        if not totals["documents"]:
            run.warn(f'The split "{split}" is empty. Give it a larger share with --splits, or add documents.')
    return {"dataset": run.publish("dataset", name, artifact, details=details, reused=step.reused), **outcome}


def _drop_losses(
    run: Run, shards: Sequence[StoredShard], planned: Iterator[Losses | None], encoding: Encoding
) -> tuple[list[StoredShard], list[StepRecord]]:
    """Return the shards after their losses, and the steps that rewrote some of them."""
    jobs = {
        number: Job(
            f"rewrite {shard.entry.file.removesuffix('.safetensors')}",
            [shard.entry.sidecar_sha256, hashlib.sha256(losses.codes.data).hexdigest(), sorted(losses.matches.items())],
            (shard.file, shard.sidecar.split, encoding, losses),
            shard.file.size,
        )
        for number, (shard, losses) in enumerate(zip(shards, planned, strict=True))
        if losses
    }
    steps = run_jobs(run, drop_documents, list(jobs.values()), kind=PART, label="Cleaning")
    rewritten = {number: shards_of(step) for number, step in zip(jobs, steps, strict=True)}
    return [kept for number, shard in enumerate(shards) for kept in rewritten.get(number, [shard])], steps


def _plan_losses(
    run: Run, placed: Sequence[tuple[Any, StoredShard]], dropping: Dropping | None, *, dedup: bool, grouped: bool
) -> Iterator[Losses | None]:
    excluded = np.sort(as_keys(dropping.excluded)) if dropping else np.empty(0, "S32")
    counts = [shard.entry.documents for _, shard in placed]
    with run.store.scratch() as scratch:
        codes: Iterator[Array] = (np.zeros(count, np.uint8) for count in counts)
        if dedup or grouped:  # without groups a text's own hash decides its split, so it cannot lie in two
            paths = [run.store.file(shard.file) for _, shard in placed]
            shards = ShardSet(paths, [shard.sidecar.split for _, shard in placed], counts)
            codes = find_repeats(shards, scratch, dedup=dedup)
        for (unit, shard), own in zip(placed, codes, strict=True):
            listed: Documents | None = dropping.contaminated(unit) if dropping else None
            may_lose = own.any() or len(excluded) or listed is not None
            yield plan_losses(run.store.file(shard.file), own, excluded, listed) if may_lose else None


def _balance(run: Run, parts: Sequence[StepRecord], rewrites: Sequence[StepRecord]) -> Tally:
    """Check that, for each input file, read = written + dropped, and record the counts."""
    tally, written = Tally(), Counter[str]()
    for part in parts:
        tally.add(Tally.from_json(part.details["tally"]))
        written.update(part.details["written"])
    for step in rewrites:
        for reason, lost in step.details["lost"].items():
            written.subtract(lost)
            for source, count in lost.items():
                tally.drop(source, reason, count)
    counts = {source: {**file, "written": written[source]} for source, file in tally.per_file.items()}
    for source, file in counts.items():
        if file["read"] != file["written"] + sum(file["dropped"].values()):
            raise CheckError(f"The input with SHA-256 {source} does not balance: {file}. This is a fault in tokenmill.")
    run.recorder.record_input_counts(counts)
    return tally
