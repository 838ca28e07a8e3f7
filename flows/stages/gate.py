"""The gate: moving an alias to a run's new versions, if they have earned it."""

from dataclasses import replace
from typing import TypeVar

from tokenmill.compare.gate import Verdict, judge
from tokenmill.compare.heldout import add_absent_domains
from tokenmill.compare.options import GateOptions, HeldOutOptions
from tokenmill.errors import CheckError
from tokenmill.flows.context import RunContext
from tokenmill.flows.results import BuildResult, Gate, TokenizerResult
from tokenmill.flows.stages.cleaning import ScreenedCorpus
from tokenmill.flows.stages.heldout import samples_behind, warn_if_seen
from tokenmill.json_records import to_json
from tokenmill.storage.records import Version
from tokenmill.storage.refs import format_ref
from tokenmill.storage.upkeep.aliases import GATE, move_alias
from tokenmill.tasks.comparing import choose_text
from tokenmill.tasks.executor import local_task
from tokenmill.tokenizer.engine import open_engine

R = TypeVar("R", bound=TokenizerResult)


def promote(run: RunContext, result: R, screened: ScreenedCorpus, options: GateOptions) -> R:
    """Return a flow's result with the gate's decision. A refusal makes it a result that has not passed."""
    if (alias := options.promote) is None:
        return result
    candidate = run.registry.get(result.tokenizer.ref)
    current = _holder(run, candidate.name, alias)
    verified, limit = result.passed is not False, options.max_regression
    gate = Gate(
        alias=alias,
        candidate=candidate.ref,
        current=current.ref if current else None,
        max_regression=limit,
        domains=_measure(run, candidate, current, screened, limit) if verified and current else {},
    )
    dataset = result.dataset.ref if isinstance(result, BuildResult) and result.dataset else None
    objection = (_objection(gate) or _move(run, gate, dataset)) if verified else "the dataset failed verification"
    reason = f"Not promoted to {alias}: {objection}." if objection else f"Promoted to {alias}: {_grounds(gate)}."
    gate = replace(gate, promoted=objection is None, reason=reason)
    run.recorder.record_check(candidate.digest, GATE, gate.promoted, to_json(gate))
    if gate.promoted:
        return replace(result, gate=gate)
    return replace(result, gate=gate, passed=False, message=result.message or reason)


def _holder(run: RunContext, name: str, alias: str) -> Version | None:
    """Return the tokenizer that has the alias now."""
    exists = any((each.kind, each.name, each.alias) == ("tokenizer", name, alias) for each in run.registry.aliases())
    return run.registry.get(format_ref("tokenizer", name, alias)) if exists else None


def _measure(
    run: RunContext, candidate: Version, current: Version, screened: ScreenedCorpus, max_regression: float
) -> dict[str, Verdict]:
    if candidate.digest == current.digest:
        return {}
    earlier = samples_behind(run, current)
    samples = samples_behind(run, candidate) + earlier
    size, sieve = HeldOutOptions().domain_bytes, screened.sieve if screened.rejections else None
    documents, _ = choose_text(screened.corpus, samples, screened.reading, size, run.workers, sieve)
    seen = warn_if_seen(run, documents)
    for sample in earlier:
        documents = add_absent_domains(documents, sample.held_out())
    new, old = (open_engine(run.store.folder(version.artifact)) for version in (candidate, current))
    domains = local_task(judge)(new, old, documents, max_regression)
    if old.lossless and not new.lossless:
        run.warn(f"{candidate.ref} loses text that {current.ref} keeps, which flatters its compression.")
    trained = {name for sample in earlier for name, count in sample.manifest["corpus_domain_counts"].items() if count}
    for name in sorted(trained - domains.keys()):
        run.warn(f'{current.ref} was trained on "{name}", of which no held-out text is left to measure on.')
    return {name: replace(verdict, held_out=name not in seen) for name, verdict in domains.items()}


def _objection(gate: Gate) -> str | None:
    worse = sorted((verdict.change_percent, name) for name, verdict in gate.domains.items() if not verdict.passed)
    if not worse:
        return None
    listed = ", ".join(f"{name} by {-change:.2f}%" for change, name in worse[:5]) + (" and more" if worse[5:] else "")
    return (
        f"{gate.candidate} compresses worse than {gate.current} ({listed}), and --max-regression is "
        f"{gate.max_regression:g}. Raise it, or move the alias yourself with `tokenmill alias`"
    )


def _grounds(gate: Gate) -> str:
    if gate.current is None:
        return f"{gate.candidate} is the first to have the alias"
    if not gate.domains:
        return f"{gate.candidate} is the tokenizer that had the alias"
    return f"in no domain is {gate.candidate} over {gate.max_regression:g}% worse than {gate.current}"


def _move(run: RunContext, gate: Gate, dataset: str | None) -> str | None:
    """Move the tokenizer's alias, then any dataset's. Return why not, if the registry refuses."""
    why = f"Gate of run {run.recorder.id}: {_grounds(gate)}."
    try:
        move_alias(run.registry, gate.candidate, gate.alias, why=why, expect=gate.current)
    except CheckError as error:  # someone moved it while we measured, or the tokenizer has failed a check
        return str(error).rstrip(".")
    if dataset:
        move_alias(run.registry, dataset, gate.alias, why=why)
    return None
