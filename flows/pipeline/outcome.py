"""What a step that has run leaves for the lock file."""

from collections.abc import Sequence

from tokenmill.flows.pipeline.inputs import Inputs, content_hash, reading_hash, summarize_inputs
from tokenmill.flows.pipeline.lock import StepState, locked_settings
from tokenmill.flows.pipeline.memory import stored_version
from tokenmill.flows.pipeline.plan import Plan, Planned
from tokenmill.flows.pipeline.references import TOKENIZER
from tokenmill.storage.records import Version, is_corpus


def state_of(plan: Plan, planned: Planned) -> StepState:
    """Describe a step that has run, and warn if its tokenizer may not be the one that was meant."""
    step, made = planned.step, plan.made[planned.step.key]
    tokenizers = [each for each in filter(step.owns, made) if each.kind == TOKENIZER and planned.on_rerun != "retrain"]
    for tokenizer in tokenizers:
        _warn_if_replaced(plan, planned, tokenizer)
    return StepState(
        flow=step.flow,
        settings=locked_settings(step.flow, planned.settings),
        inputs={name: summarize_inputs(files, planned.places) for name, files in planned.files.items()},
        reading=reading_hash(planned.settings, planned.files.values()),
        uses={each.given: version.digest for each in step.references if (version := plan.meaning(each))},
        makes=digests_of(made),
        trained_on=_trained_on(plan, planned, tokenizers[0]) if tokenizers and "corpus" in planned.files else None,
    )


def _warn_if_replaced(plan: Plan, planned: Planned, version: Version) -> None:
    key, name = planned.step.key, f"{TOKENIZER}/{version.name}"
    locked = plan.lock[key].makes.get(name, version.digest) if key in plan.lock else version.digest
    if locked == version.digest:
        return
    is_here = stored_version(plan.run.registry, name, locked)
    if planned.on_rerun == "keep" or not is_here:
        plan.run.warn(
            f"{key}: {version.ref} is not the tokenizer that the lock file had ({locked}), so ids may now mean "
            f"something else. To go back, restore the lock file, {'' if is_here else '`pull` that one, '}"
            "and use --locked."
        )


def _trained_on(plan: Plan, planned: Planned, tokenizer: Version) -> Inputs | None:
    key, now = planned.step.key, planned.files["corpus"]
    corpus = list(filter(is_corpus, plan.run.registry.inputs(tokenizer.run)))
    if (sha256 := content_hash(corpus)) == content_hash(now):
        return None
    marks = {mark for file in now for mark in (file.sha256, file.location)}
    if corpus and marks.isdisjoint(mark for file in corpus for mark in (file.sha256, file.location)):
        plan.run.warn(
            f"{key}: {tokenizer.ref} is kept, though it was trained on none of this step's files. "
            "If it is another pipeline's, give the step a name of its own."
        )
    # The record has the paths of the machine that trained it, so the lock's own names come first.
    known = [plan.lock[key].trained_on, plan.lock[key].inputs.get("corpus")] if key in plan.lock else []
    same = (each for each in known if each and each.sha256 == sha256)
    return next(same, None) or summarize_inputs(corpus, planned.places)


def digests_of(versions: Sequence[Version]) -> dict[str, str]:
    return {f"{version.kind}/{version.name}": version.digest for version in versions}
