"""The tokenizers of a comparison: versions in the registry, and others' from the hub, which get no version."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenmill.flows.context import RunContext
from tokenmill.flows.results import VersionSummary
from tokenmill.flows.settings.comparing import hub_source
from tokenmill.flows.stages.heldout import samples_behind
from tokenmill.sampling.sample import Sample
from tokenmill.storage.records import Artifact


@dataclass(frozen=True)
class Contender:
    summary: VersionSummary
    artifact: Artifact
    samples: Sequence[Sample] = ()  # what it is known to have been trained on


def open_contenders(run: RunContext, given: Sequence[str]) -> dict[str, Contender]:
    """Return each distinct tokenizer by its reference. `given` is resolved, so a hub id has its commit."""
    found = {}
    for text in given:
        if source := hub_source(text):
            contender = _from_hub(run, *source)
        else:
            version = run.use(text, "tokenizer")
            contender = Contender(VersionSummary.of(version), version.artifact, samples_behind(run, version))
        found[contender.summary.ref] = contender
    return found


def _from_hub(run: RunContext, hub_id: str, commit: str | None) -> Contender:
    from tokenmill.flows.importing import convert_tokenizer  # here, since most comparisons import nothing
    from tokenmill.tokenizer.formats.hub import download
    from tokenmill.tokenizer.options import ImportOptions

    folder = download(hub_id, commit)
    artifact, ref = convert_tokenizer(run, folder, ImportOptions()).artifact, f"{hub_id}@{folder.name[:7]}"
    run.warn(f"What {ref} was trained on is unknown, so this text may not be held out from it.")
    return Contender(VersionSummary(ref=ref, digest=artifact.digest, path=str(run.store.folder(artifact))), artifact)
