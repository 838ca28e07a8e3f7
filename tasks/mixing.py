"""The steps of a mix: check that the sources fit together, copy the drawn rows, and join them."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tokenmill.dataset.manifest import TOKENIZER_FOLDER, Encoding, Sidecar
from tokenmill.dataset.shard import read_shard
from tokenmill.dataset.verify import tokenizer_folders
from tokenmill.dataset.writer import ShardWriter
from tokenmill.errors import InputError
from tokenmill.mixing.plan import Draw, MixSource, Pick, split_names
from tokenmill.storage.records import PART, Artifact, StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.datasets import assemble_dataset, describe_dataset, put_shards, shards_of, subfolder
from tokenmill.tasks.run import Run
from tokenmill.tasks.sharding import publish_dataset
from tokenmill.tasks.steps import Job, Output, run_jobs, step_task
from tokenmill.tokenizer.ancestry import read_ancestors


def common_encoding(sources: Sequence[MixSource]) -> Encoding:
    """Return the encoding of the source whose tokenizer can read all the others."""
    newest = max(sources, key=lambda source: len(read_ancestors(source.folder / TOKENIZER_FOLDER)))
    encoding = newest.manifest.encoding
    readable = {encoding.tokenizer, *read_ancestors(newest.folder / TOKENIZER_FOLDER)}
    for source in sources:
        other, both = source.manifest, f"{source.label} and {newest.label}"
        if other.tokenizer not in readable:
            raise InputError(
                f"{both} were made by different tokenizers ({other.tokenizer[:19]} and {encoding.tokenizer[:19]}), "
                "and neither was grown from the other. Shard them with one tokenizer."
            )
        if other.kind != encoding.kind:
            raise InputError(f"{both} are {other.kind} and {encoding.kind} datasets. Mix datasets of one kind.")
        if other.framing != encoding.framing:
            raise InputError(f"{both} frame their documents differently. Shard them with the same flags.")
    return encoding


@step_task
def copy_documents(
    store: Store, picks: list[tuple[StoredFile, Pick]], split: str, encoding: Encoding, shard_tokens: int
) -> Output:
    with store.scratch() as folder:
        writer = ShardWriter(folder, split, encoding, shard_tokens)
        for file, pick in picks:
            writer.add(read_shard(store.file(file)).take(pick.rows))
        return put_shards(store, folder, writer.finish())


def _batches(folder: Path, picks: Sequence[Pick], shard_tokens: int) -> Iterator[tuple[str, list[Pick]]]:
    """Group picks into about a shard each. A shard has one tokenizer, whose digest comes with each group."""
    by_tokenizer: dict[str, list[Pick]] = {}
    for pick in picks:
        sidecar = Sidecar.parse((folder / pick.entry.sidecar).read_bytes(), pick.entry.sidecar)
        by_tokenizer.setdefault(sidecar.tokenizer, []).append(pick)
    for tokenizer, group in by_tokenizer.items():
        batch: list[Pick] = []
        tokens = 0
        for pick in group:
            if batch and tokens + pick.tokens > shard_tokens:
                yield tokenizer, batch
                batch, tokens = [], 0
            batch.append(pick)
            tokens += pick.tokens
        yield tokenizer, batch


def _jobs(draw: Draw, dataset: Artifact, encoding: Encoding, shard_tokens: int) -> Iterator[Job]:
    files = {file.name: file for file in dataset.files}
    for picks in draw.passes:
        for tokenizer, batch in _batches(draw.source.folder, picks, shard_tokens):
            made_by = encoding.model_copy(update={"tokenizer": tokenizer})
            rows = [[pick.entry.sha256, hashlib.sha256(pick.rows.data).hexdigest()] for pick in batch]
            yield Job(
                f"draw {draw.source.label} {draw.split}",
                [rows, draw.split, made_by.model_dump(), shard_tokens],
                ([(files[pick.entry.file], pick) for pick in batch], draw.split, made_by, shard_tokens),
                size=sum(files[pick.entry.file].size * pick.tokens // pick.entry.tokens for pick in batch),
            )


def write_mix(
    run: Run,
    draws: Sequence[Draw],
    datasets: Mapping[Path, Artifact],
    encoding: Encoding,
    *,
    name: str,
    shard_tokens: int,
    details: dict[str, Any],
) -> dict[str, Any]:
    """Write, verify and register a mix. `datasets` gives the artifact in each source's folder."""
    jobs = [job for draw in draws for job in _jobs(draw, datasets[draw.source.folder], encoding, shard_tokens)]
    parts = run_jobs(run, copy_documents, jobs, kind=PART, label="Mixing")
    shards = [shard for part in parts for shard in shards_of(part)]
    sources = [draw.source for draw in draws]
    tokenizers = {
        digest: subfolder(datasets[source.folder], folder)
        for source in sources
        for digest, folder in tokenizer_folders(source.folder, source.manifest).items()
    }
    splits = split_names(sources)
    parents = [dataset.digest for dataset in datasets.values()]
    step = assemble_dataset(run, encoding, splits, shards, tokenizers=list(tokenizers.values()), parents=parents)
    return publish_dataset(run, name, step, describe_dataset(encoding, splits, shards) | details)
