"""The gate: moving an alias to a run's new versions, if they have earned it."""

from typing import Any

from tokenmill.compare.gate import judge
from tokenmill.compare.heldout import add_absent_domains
from tokenmill.compare.options import GateOptions, HeldOutOptions
from tokenmill.corpus.inputs import Corpus
from tokenmill.errors import CheckError
from tokenmill.options import Options
from tokenmill.storage.records import Version
from tokenmill.storage.refs import format_ref
from tokenmill.storage.upkeep.aliases import GATE, move_alias
from tokenmill.tasks.comparing import choose_text, samples_behind, warn_if_seen
from tokenmill.tasks.run import Run
from tokenmill.tasks.steps import local_task
from tokenmill.tokenizer.engine import open_engine

Figures = dict[str, dict[str, Any]]


def promote(run: Run, result: dict[str, Any], corpus: Corpus, settings: Options) -> dict[str, Any]:
    """Return a flow's result with the decision under "gate". A refusal makes it a result that has not passed."""
    options = GateOptions.of(settings)
    if (alias := options.promote) is None:
        return result
    candidate = run.registry.get(result["tokenizer"]["ref"])
    current = _holder(run, candidate.name, alias)
    verified = result.get("passed") is not False
    gate = {
        "alias": alias,
        "candidate": candidate.ref,
        "current": current and current.ref,
        "max_regression": options.max_regression,
        "domains": _measure(run, candidate, current, corpus, settings) if verified and current else {},
    }
    objection = _objection(gate) if verified else "the dataset failed verification"
    if objection is None:
        objection = _move(run, [result[kind]["ref"] for kind in ("tokenizer", "dataset") if kind in result], gate)
    reason = f"Not promoted to {alias}: {objection}." if objection else f"Promoted to {alias}: {_grounds(gate)}."
    gate |= {"promoted": objection is None, "reason": reason}
    run.recorder.record_check(candidate.digest, GATE, objection is None, gate)
    refusal = {"passed": False, "message": result.get("message", reason)} if objection else {}
    return result | {"gate": gate} | refusal


def _holder(run: Run, name: str, alias: str) -> Version | None:
    """Return the tokenizer that has the alias now."""
    exists = any((each.kind, each.name, each.alias) == ("tokenizer", name, alias) for each in run.registry.aliases())
    return run.registry.get(format_ref("tokenizer", name, alias)) if exists else None


def _measure(run: Run, candidate: Version, current: Version, corpus: Corpus, settings: Options) -> Figures:
    if candidate.digest == current.digest:
        return {}
    earlier = samples_behind(run, current)
    samples = samples_behind(run, candidate) + earlier
    documents, _ = choose_text(corpus, samples, settings, HeldOutOptions().domain_bytes, run.workers)
    seen = warn_if_seen(run, documents)
    for sample in earlier:
        documents = add_absent_domains(documents, sample.held_out())
    new, old = (open_engine(run.store.folder(version.artifact)) for version in (candidate, current))
    domains = local_task(judge)(new, old, documents, GateOptions.of(settings).max_regression)
    if old.lossless and not new.lossless:
        run.warn(f"{candidate.ref} loses text that {current.ref} keeps, which flatters its compression.")
    trained = {name for sample in earlier for name, count in sample.manifest["corpus_domain_counts"].items() if count}
    for name in sorted(trained - domains.keys()):
        run.warn(f'{current.ref} was trained on "{name}", of which no held-out text is left to measure on.')
    return {name: figures | {"held_out": name not in seen} for name, figures in domains.items()}


def _objection(gate: dict[str, Any]) -> str | None:
    worse = sorted((d["change_percent"], name) for name, d in gate["domains"].items() if not d["passed"])
    if not worse:
        return None
    listed = ", ".join(f"{name} by {-change:.2f}%" for change, name in worse[:5]) + (" and more" if worse[5:] else "")
    return (
        f"{gate['candidate']} compresses worse than {gate['current']} ({listed}), and --max-regression is "
        f"{gate['max_regression']:g}. Raise it, or move the alias yourself with `tokenmill alias`"
    )


def _grounds(gate: dict[str, Any]) -> str:
    if gate["current"] is None:
        return f"{gate['candidate']} is the first to have the alias"
    if not gate["domains"]:
        return f"{gate['candidate']} is the tokenizer that had the alias"
    return f"in no domain is {gate['candidate']} over {gate['max_regression']:g}% worse than {gate['current']}"


def _move(run: Run, refs: list[str], gate: dict[str, Any]) -> str | None:
    """Move the tokenizer's alias, then any dataset's. Return why not, if the registry refuses."""
    why = f"Gate of run {run.recorder.id}: {_grounds(gate)}."
    try:
        move_alias(run.registry, refs[0], gate["alias"], why=why, expect=gate["current"])
    except CheckError as error:  # someone moved it while we measured, or the tokenizer has failed a check
        return str(error).rstrip(".")
    for ref in refs[1:]:
        move_alias(run.registry, ref, gate["alias"], why=why)
    return None
