"""Stored shards, and the step that joins them, with a manifest and their tokenizer, into a dataset."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from tokenmill.dataset.manifest import (
    ANCESTORS_FOLDER,
    MANIFEST_FILE,
    TOKENIZER_FOLDER,
    DroppedEntry,
    Encoding,
    Manifest,
    ShardEntry,
    Sidecar,
)
from tokenmill.storage.records import Artifact, StepRecord, StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.run import Run
from tokenmill.tasks.steps import Job, Output, artifact_of, run_job, step_task

MAX_DOMAINS_LISTED = 100


@dataclass(frozen=True)
class StoredShard:
    entry: ShardEntry
    sidecar: Sidecar
    file: StoredFile
    sidecar_file: StoredFile


def put_shards(store: Store, folder: Path, written: Iterable[tuple[ShardEntry, Sidecar]], /, **details: Any) -> Output:
    """Store the shards that a task has written. `shards_of` reads them back from the step."""
    shards = [[entry.model_dump(), sidecar.model_dump()] for entry, sidecar in written]
    return Output(store.put(folder) if any(folder.iterdir()) else None, {"shards": shards, **details})


def shards_of(step: StepRecord) -> list[StoredShard]:
    files = {file.name: file for file in step.artifact.files} if step.artifact else {}
    pairs = [(ShardEntry(**entry), Sidecar(**sidecar)) for entry, sidecar in step.details["shards"]]
    return [StoredShard(entry, sidecar, files[entry.file], files[entry.sidecar]) for entry, sidecar in pairs]


def subfolder(artifact: Artifact, name: str) -> Artifact:
    """Return a folder within an artifact, such as a dataset's tokenizer, as an artifact of its own."""
    prefix = f"{name}/"
    return Artifact.of(
        replace(f, name=f.name.removeprefix(prefix)) for f in artifact.files if f.name.startswith(prefix)
    )


@step_task
def write_manifest(store: Store, manifest: Manifest, linked: list[StoredFile]) -> Output:
    with store.scratch() as folder:
        manifest.write(folder / MANIFEST_FILE)
        return Output(store.put(folder, linked))


def assemble_dataset(
    run: Run,
    encoding: Encoding,
    splits: Sequence[str],
    shards: Sequence[StoredShard],
    *,
    tokenizers: Sequence[Artifact],
    parents: Sequence[str],
    dropped: Sequence[StepRecord] = (),
) -> StepRecord:
    """Join shards in the order given. `dropped` are the steps that took documents out of them."""
    linked: dict[str, StoredFile] = {}
    copies: Counter[str] = Counter()

    def link(file: StoredFile) -> str:
        """Equal files, as from equal inputs, need distinct names. The store still keeps only one."""
        copies[file.name] += 1
        stem, _, suffix = file.name.rpartition(".")
        name = file.name if copies[file.name] == 1 else f"{stem}-copy{copies[file.name]}.{suffix}"
        linked[name] = replace(file, name=name)
        return name

    entries: dict[str, list[ShardEntry]] = {name: [] for name in splits}
    for shard in shards:
        names = {"file": link(shard.file), "sidecar": link(shard.sidecar_file)}
        entries[shard.sidecar.split].append(shard.entry.model_copy(update=names))
    lists = []
    for step in dropped:
        entry = DroppedEntry(**step.details["dropped"])
        lists.append(entry.model_copy(update={"file": link(artifact_of(step).file(entry.file))}))
    for tokenizer in tokenizers:
        is_own = tokenizer.digest == encoding.tokenizer
        folder = TOKENIZER_FOLDER if is_own else f"{ANCESTORS_FOLDER}/{tokenizer.digest.removeprefix('sha256:')}"
        for file in tokenizer.files:
            link(replace(file, name=f"{folder}/{file.name}"))
    manifest = Manifest.of(encoding, entries, lists)
    identity = [manifest.model_dump(), sorted(linked), sorted(parents)]
    job = Job("write the manifest", identity, (manifest, list(linked.values())), parents=parents)
    return run_job(run, write_manifest, job, kind="dataset", label="Writing the manifest")


def describe_dataset(encoding: Encoding, splits: Sequence[str], shards: Sequence[StoredShard]) -> dict[str, Any]:
    """Return the details that a dataset's version records."""
    by_split = {name: Counter(documents=0, tokens=0, shards=0) for name in splits}
    by_domain: dict[str, Counter[str]] = {}
    lengths: list[int] = []
    for sidecar in (shard.sidecar for shard in shards):
        by_split[sidecar.split].update(documents=sidecar.documents, tokens=sidecar.tokens, shards=1)
        for name, amount in sidecar.domains.items():
            by_domain.setdefault(name, Counter()).update(dict(amount))
        lengths = [sum(pair) for pair in zip_longest(lengths, sidecar.lengths, fillvalue=0)]
    largest = sorted(by_domain, key=lambda name: (-by_domain[name]["tokens"], name))[:MAX_DOMAINS_LISTED]
    return {
        "kind": encoding.kind,
        "tokenizer": encoding.tokenizer,
        **{key: sum(split[key] for split in by_split.values()) for key in ("documents", "tokens", "shards")},
        "splits": {name: dict(totals) for name, totals in by_split.items()},
        "domains": {name: dict(by_domain[name]) for name in sorted(largest)},
        "document_lengths": lengths,
    }
