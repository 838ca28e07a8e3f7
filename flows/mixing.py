"""The `mix` flow."""

from collections.abc import Sequence
from typing import Any

from tokenmill.dataset.manifest import Manifest
from tokenmill.errors import InputError
from tokenmill.flows.base import Result, recorded_flow
from tokenmill.flows.settings.mixing import MixSettings
from tokenmill.mixing.plan import Draw, MixSource, find_conflicts, plan_mix
from tokenmill.splits import TRAIN
from tokenmill.tasks.mixing import common_encoding, write_mix
from tokenmill.tasks.run import Run


@recorded_flow("mix")
def mix(run: Run, settings: MixSettings) -> Result:
    """Blend datasets, or one dataset's domains, with exact shares of the tokens."""
    sources, datasets = [], {}
    for label, share in settings.shares.items():
        version = run.use(settings.dataset or label, "dataset")
        if version.details.get("kind") == "d2":
            raise InputError(f"{version.ref} holds distillation data. Mix the datasets that it was made from.")
        folder = run.store.folder(version.artifact)
        if folder in datasets and not settings.dataset:
            raise InputError(f"{version.ref} is given twice. Add its shares together.")
        datasets[folder] = version.artifact
        sources.append(MixSource(label, share, folder, Manifest.read(folder), label if settings.dataset else None))
    sources.sort(key=lambda source: datasets[source.folder].digest)  # not by how a reference is spelled
    encoding = common_encoding(sources)
    with run.store.scratch() as scratch:
        conflicts = find_conflicts(sources, scratch)
    draws = list(
        plan_mix(sources, conflicts, tokens=settings.tokens, max_epochs=settings.max_epochs, seed=settings.seed)
    )
    lost = sum(map(len, conflicts.values()))
    counts: Result = {"dropped": {"split_conflict": lost} if lost else {}, "repaired": {}}
    details = {"mix": _describe(draws), **counts}
    made = write_mix(
        run, draws, datasets, encoding, name=settings.name, shard_tokens=settings.shard_tokens, details=details
    )
    return made | counts


def _describe(draws: Sequence[Draw]) -> dict[str, Any]:
    drawn = [draw for draw in draws if draw.split == TRAIN]
    total = sum(draw.tokens for draw in drawn)
    return {
        draw.source.label: {
            "target_share": draw.source.share,
            "share": draw.tokens / total,
            "tokens": draw.tokens,
            "epochs": draw.tokens / draw.available,
        }
        for draw in drawn
    }
