"""The gate: moving an alias to a run's new versions, if they have earned it."""

from collections.abc import Callable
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
from tokenmill.storage.upkeep.aliases import GATE, Move
from tokenmill.tasks.batches import local_task
from tokenmill.tasks.comparing import choose_text
from tokenmill.tokenizer.engine import open_engine

R = TypeVar("R", bound=TokenizerResult)


def promote(run: RunContext, result: R, screened: Callable[[], ScreenedCorpus], options: GateOptions) -> R:
    """Return a flow's result with the gate's decision. A refusal makes it a result that has not passed.

    A pipeline's step is only judged: the pipeline moves all the aliases at its end.
    """
    if (alias := options.promote) is None:
        return result
    candidate = run.registry.get(result.tokenizer.ref)
    current = _holder(run, candidate.name, alias)
    verified = result.passed is not False
    gate = Gate(
        alias=alias,
        candidate=candidate.ref,
        current=current.ref if current else None,
        max_regression=options.max_regression,
        metric=options.gate_metric,
        domains=_measure(run, candidate, current, screened, options) if verified and current else {},
    )
    objection = _objection(gate) if verified else "the dataset failed verification"
    if not (objection or run.pipeline):
        moves = [gate_move(run.recorder.id, gate)]
        if isinstance(result, BuildResult) and result.dataset:
            moves.append(Move(result.dataset.ref, alias, moves[0].why))
        try:
            run.move_aliases(moves)
        except CheckError as error:  # someone moved it while we measured, or a version has failed a check
            objection = str(error).rstrip(".")
    if objection:
        gate = replace(gate, reason=f"Not promoted to {alias}: {objection}.")
    else:
        gate = replace(gate, reason=f"Fit for {alias}: {_grounds(gate)}.") if run.pipeline else as_promoted(gate)
    run.recorder.record_check(candidate.digest, GATE, not objection, to_json(gate))
    if objection:
        return replace(result, gate=gate, passed=False, message=result.message or gate.reason)
    return replace(result, gate=gate)


def gate_move(run_id: str, gate: Gate) -> Move:
    return Move(gate.candidate, gate.alias, f"Gate of run {run_id}: {_grounds(gate)}.", expect=gate.current)


def as_promoted(gate: Gate) -> Gate:
    return replace(gate, promoted=True, reason=f"Promoted to {gate.alias}: {_grounds(gate)}.")


def _holder(run: RunContext, name: str, alias: str) -> Version | None:
    """Return the tokenizer that has the alias now."""
    exists = any((each.kind, each.name, each.alias) == ("tokenizer", name, alias) for each in run.registry.aliases())
    return run.registry.get(format_ref("tokenizer", name, alias)) if exists else None


def _measure(
    run: RunContext, candidate: Version, current: Version, screen: Callable[[], ScreenedCorpus], options: GateOptions
) -> dict[str, Verdict]:
    if candidate.digest == current.digest:
        return {}
    screened, earlier = screen(), samples_behind(run, current)
    samples = samples_behind(run, candidate) + earlier
    size, sieve = HeldOutOptions().domain_bytes, screened.sieve if screened.rejections else None
    documents, _ = choose_text(screened.corpus, samples, screened.reading, size, run.workers, run.takedowns, sieve)
    seen = warn_if_seen(run, documents)
    for sample in earlier:
        documents = add_absent_domains(documents, sample.held_out())
    new, old = (open_engine(run.store.folder(version.artifact)) for version in (candidate, current))
    domains = local_task(judge)(new, old, documents, options.max_regression, options.gate_metric)
    if old.lossless and not new.lossless and options.gate_metric == "bytes_per_token":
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
    fault = "needs more bits per byte" if gate.metric == "bits_per_byte" else "compresses worse"
    return (
        f"{gate.candidate} {fault} than {gate.current} ({listed}), and --max-regression is "
        f"{gate.max_regression:g}. Raise it, or move the alias yourself with `tokenmill alias`"
    )


def _grounds(gate: Gate) -> str:
    if gate.current is None:
        return f"{gate.candidate} is the first to have the alias"
    if not gate.domains:
        return f"{gate.candidate} is the tokenizer that had the alias"
    metric = " in bits per byte" if gate.metric == "bits_per_byte" else ""
    return f"in no domain is {gate.candidate} over {gate.max_regression:g}% worse than {gate.current}{metric}"
