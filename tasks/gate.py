"""The gate: moving an alias to a run's new versions, if they have earned it."""

from typing import Any

import numpy as np
from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.utilities.annotations import opaque

from tokenmill.compare.gate import judge
from tokenmill.compare.options import GateOptions, HeldOutOptions
from tokenmill.corpus.inputs import Corpus
from tokenmill.documents import Documents
from tokenmill.errors import CheckError
from tokenmill.options import Options
from tokenmill.storage.aliases import GATE, move_alias
from tokenmill.storage.records import Version
from tokenmill.tasks.comparing import choose_text, samples_behind, warn_if_seen
from tokenmill.tasks.run import Run
from tokenmill.tokenizer.engine import open_engine

Figures = dict[str, dict[str, Any]]

judge_domains = task(judge, name="judge_domains", cache_policy=NO_CACHE, persist_result=False)


def promote(run: Run, result: dict[str, Any], corpus: Corpus, settings: Options) -> dict[str, Any]:
    """Return a flow's result with the decision under "gate". A refusal makes it a result that has not passed."""
    options = GateOptions.of(settings)
    if options.promote is None:
        return result
    candidate = run.registry.get(result["tokenizer"]["ref"])
    holders = (
        a.ref
        for a in run.registry.aliases()
        if (a.kind, a.name, a.alias) == ("tokenizer", candidate.name, options.promote)
    )
    current = next(map(run.registry.get, holders), None)
    verified = result.get("passed") is not False
    domains = _measure(run, candidate, current, corpus, settings) if verified and current else {}
    gate = {
        "alias": options.promote,
        "candidate": candidate.ref,
        "current": current and current.ref,
        "max_regression": options.max_regression,
        "domains": domains,
    }
    objection = _objection(gate) if verified else "the dataset failed verification"
    if objection is None:
        objection = _move(run, [candidate.ref, *([result["dataset"]["ref"]] if "dataset" in result else [])], gate)
    decision = (
        f"Not promoted to {options.promote}: {objection}."
        if objection
        else f"Promoted to {options.promote}: {_grounds(gate)}."
    )
    gate |= {"promoted": objection is None, "reason": decision}
    run.recorder.record_check(candidate.digest, GATE, objection is None, gate)
    refusal = {"passed": False, "message": result.get("message", decision)} if objection else {}
    return result | {"gate": gate} | refusal


def _measure(run: Run, candidate: Version, current: Version, corpus: Corpus, settings: Options) -> Figures:
    """Measure on the corpus, and on what the current tokenizer's sample holds out for domains that have left it."""
    if candidate.digest == current.digest:
        return {}
    earlier = samples_behind(run, current)
    samples = samples_behind(run, candidate) + earlier
    parts = [
        choose_text(opaque(corpus), opaque(samples), opaque(settings), HeldOutOptions().domain_bytes, run.workers)[0]
    ]
    seen = warn_if_seen(run, parts[0])
    for held_out in (sample.held_out() for sample in earlier):
        present = {name for part in parts for name in part.ragged("domain").categories()[0]}
        parts.append(
            held_out.take(np.flatnonzero([name not in present for name in held_out.ragged("domain").strings()]))
        )
    documents = Documents.concat(
        [Documents({name: part.columns[name] for name in parts[-1].columns}) for part in parts]
    )
    engines = [open_engine(run.store.folder(version.artifact)) for version in (candidate, current)]
    domains = judge_domains(
        opaque(engines[0]), opaque(engines[1]), opaque(documents), GateOptions.of(settings).max_regression
    )
    if engines[1].lossless and not engines[0].lossless:
        run.warn(f"{candidate.ref} loses text that {current.ref} keeps, which flatters its compression.")
    for name in sorted(
        {name for sample in earlier for name, passages in sample.manifest["corpus_domain_counts"].items() if passages}
        - domains.keys()
    ):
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
