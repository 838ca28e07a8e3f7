"""Finding text that some tokenizers were not trained on."""

from tokenmill.arrays.documents import Documents
from tokenmill.compare.heldout import seen_domains
from tokenmill.flows.context import RunContext
from tokenmill.sampling.sample import HELD_OUT_FILE, Sample
from tokenmill.storage.lookups import load_artifacts
from tokenmill.storage.records import Artifact, StoredFile, Version


def samples_behind(run: RunContext, tokenizer: Version) -> list[Sample]:
    """Return the samples that a tokenizer, or one that it was grown from, was trained on."""
    stored, whole = _stored_samples(run, tokenizer)
    if not whole:
        run.warn(f"The sample behind {tokenizer.ref} is no longer stored, so it may have been trained on this text.")
    return [Sample(run.store.folder(artifact)) for artifact in stored]


def held_out_files(run: RunContext, tokenizer: Version) -> tuple[StoredFile, ...]:
    """Return the held-out passages of those samples, as far as they are still stored."""
    stored, _ = _stored_samples(run, tokenizer)
    return tuple(file for artifact in stored for file in artifact.files if file.name == HELD_OUT_FILE)


def _stored_samples(run: RunContext, tokenizer: Version) -> tuple[list[Artifact], bool]:
    samples = [node for node in run.registry.lineage(tokenizer.ref).ancestors if node.kind == "sample"]
    stored = load_artifacts(run.registry, [node.digest for node in samples if node.state == "stored"])
    return list(stored.values()), len(stored) == len(samples)


def warn_if_seen(run: RunContext, documents: Documents) -> list[str]:
    """Return the domains that had no held-out document."""
    if domains := seen_domains(documents):
        run.warn(
            f"No document of {', '.join(domains[:10])}{' and more' if domains[10:] else ''} is held out, so those "
            "figures come from text that a tokenizer was trained on, and flatter it. Add text, or enlarge val."
        )
    return domains
