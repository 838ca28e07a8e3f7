"""The `mix` flow."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tokenmill.dataset.details import DomainTotals, MixShare
from tokenmill.dataset.manifest import Amount, Encoding, Manifest
from tokenmill.dataset.verify import tokenizer_folders
from tokenmill.errors import InputError
from tokenmill.flows.base import recorded_flow
from tokenmill.flows.context import RunContext
from tokenmill.flows.results import DatasetResult
from tokenmill.flows.settings.mixing import MixSettings
from tokenmill.flows.stages.datasets import join_shards
from tokenmill.flows.stages.verifying import publish_dataset
from tokenmill.kinds import KINDS, kind_of
from tokenmill.mixing.left_out import count_left_out, count_repeats, leave_out
from tokenmill.mixing.plan import Draw, MixSource, plan_mix, split_names
from tokenmill.mixing.tokenizers import batches_by_tokenizer, common_encoding
from tokenmill.splits import TRAIN
from tokenmill.storage.records import Artifact, Version
from tokenmill.tasks.datasets import DrawDocuments, Shards, shards_of
from tokenmill.tasks.steps import Done


@recorded_flow("mix")
def mix(run: RunContext, settings: MixSettings) -> DatasetResult:
    """Blend datasets, or one dataset's domains, with exact shares of the tokens."""
    sources, datasets = [], {}
    for label, share in settings.shares.items():
        version = _documents_of(run, settings.dataset or label)
        folder = run.store.folder(version.artifact)
        if folder in datasets and not settings.dataset:
            raise InputError(f"{version.ref} is given twice. Add its shares together.")
        datasets[folder] = version.artifact
        sources.append(MixSource(label, share, folder, Manifest.read(folder), label if settings.dataset else None))
    sources.sort(key=lambda source: datasets[source.folder].digest)  # not by how a reference is spelled
    encoding = common_encoding(sources)

    earlier = [_documents_of(run, ref) for ref in sorted(settings.after)]
    with run.store.scratch() as scratch:
        folders = [run.store.folder(version.artifact) for version in sorted(earlier, key=lambda each: each.digest)]
        left_out = leave_out(sources, folders, scratch, dedup=settings.dedup)
        draws = list(
            plan_mix(sources, left_out, tokens=settings.tokens, max_epochs=settings.max_epochs, seed=settings.seed)
        )
        if not settings.dedup and (repeats := count_repeats(draws, scratch)).documents:
            run.warn(
                f"{repeats.documents:,} of the drawn documents repeat the text of another, "
                f"{repeats.across_sources:,} of them across sources. --dedup draws each text once."
            )
    dropped = count_left_out(sources, left_out)
    if earlier and "drawn_before" not in dropped:
        run.warn(f"--after left nothing out: no document of the sources is in {', '.join(v.ref for v in earlier)}.")
    planned = [
        (dataset.digest, step)
        for draw in draws
        for dataset in [datasets[draw.source.folder]]
        for step in _steps(draw, dataset, encoding, settings.shard_tokens)
    ]
    parts = run.steps(step for _, step in planned)

    drawn = [draw.source for draw in draws]
    tokenizers = {
        digest: datasets[source.folder].subfolder(folder)
        for source in drawn
        for digest, folder in tokenizer_folders(source.folder, source.manifest).items()
    }
    shards = [shard for part in parts for shard in shards_of(part)]
    parents = [each.digest for each in datasets.values()]
    whole = join_shards(run, encoding, split_names(drawn), shards, list(tokenizers.values()), parents)
    kind = KINDS[encoding.kind]
    why_few = "The earlier mixes may have drawn all of it." if earlier else ""
    more = {"mix": _shares(draws), "drawn": _by_dataset([digest for digest, _ in planned], parts)}
    result = publish_dataset(run, settings.name, whole, kind, why_few=why_few, dropped=dropped, repaired={}, **more)
    return replace(result, dropped=dropped, repaired={})


def _documents_of(run: RunContext, ref: str) -> Version:
    version = run.use(ref, "dataset")
    kind_of(version.details).require_documents(version.ref)
    return version


def _steps(draw: Draw, dataset: Artifact, encoding: Encoding, shard_tokens: int) -> Iterator[DrawDocuments]:
    files = {file.name: file for file in dataset.files}
    for picks in draw.passes:
        for tokenizer, batch in batches_by_tokenizer(draw.source.folder, picks, shard_tokens):
            made_by = encoding.model_copy(update={"tokenizer": tokenizer})
            stored = [(files[pick.entry.file], pick) for pick in batch]
            yield DrawDocuments(draw.source.label, stored, draw.split, made_by, shard_tokens)


def _by_dataset(digests: Sequence[str], parts: Sequence[Done[Shards]]) -> dict[str, dict[str, Amount]]:
    """Count what each dataset gave, in all splits. Two may have a domain of the same name, under other licences."""
    totals = defaultdict[str, DomainTotals](DomainTotals)
    for digest, part in zip(digests, parts, strict=True):
        for shard in shards_of(part):
            totals[digest].add(shard.sidecar)
    return {digest: each.largest() for digest, each in totals.items()}


def _shares(draws: Sequence[Draw]) -> dict[str, MixShare]:
    drawn = [draw for draw in draws if draw.split == TRAIN]
    total = sum(draw.tokens for draw in drawn)
    return {
        draw.source.label: MixShare(
            target_share=draw.source.share,
            share=draw.tokens / total,
            tokens=draw.tokens,
            epochs=draw.tokens / draw.available,
        )
        for draw in drawn
    }
