"""`ls`, `show` and `runs`."""

from typing import Annotated

from cyclopts import Parameter

from tokenmill.cli.output import Home, Json, Switch, print_json, print_table, say
from tokenmill.cli.registry.common import (
    Limit,
    Settings,
    Since,
    Until,
    counted,
    cut,
    filters,
    line,
    open_registry,
    short,
    size,
    version_json,
    when,
)
from tokenmill.cli.registry.details import print_facts
from tokenmill.cli.registry.special_tokens import special_tokens
from tokenmill.dataset.lengths import by_length
from tokenmill.io.files import JsonObject
from tokenmill.json_records import to_json
from tokenmill.storage.records import MODEL, SUBFLOW, Check, Run, RunStep, State, Status, Version
from tokenmill.storage.registry import Registry

_CONTENTS = {"vocab_size": "ids", "documents": "documents", "tokens": "tokens"}
_CHECKS_READ = 200


def ls(
    name: str | None = None,
    *,
    kind: str | None = None,
    status: State | None = None,
    everything: Annotated[Switch, Parameter(name="--all")] = False,
    since: Since = None,
    until: Until = None,
    setting: Settings = None,
    limit: Limit = 50,
    home: Home = None,
    json: Json = False,
) -> None:
    """List versions, newest first.

    Args:
        name: Only versions of this name, or of this kind/name.
        kind: Only this kind: tokenizer, dataset, export or model.
        status: Only versions in this state. By default those that are stored.
        everything: Include versions that were removed or purged.
    """
    if name and "/" in name:
        kind, _, name = name.partition("/")
    with open_registry(home) as registry:
        state = status or (None if everything else "stored")
        found = registry.versions(kind=kind, name=name or None, state=state, **filters(since, until, setting, limit))
    versions = cut(found, limit)
    if json:
        print_json([version_json(version) for version in versions])
    elif versions:
        print_table(["Version", "Aliases", "Digest", "Created", "Size", "Contents"], map(_version_row, versions))
    else:
        say("No versions.")


def _version_row(version: Version) -> list[str]:
    details = version.details
    contents = [f"{details[key]:,} {unit}" for key, unit in _CONTENTS.items() if isinstance(details.get(key), int)]
    contents += ["hashes only"] if version.kind == MODEL else []
    stored = size(version.artifact.size) if version.state == "stored" else version.state
    created = when(version.created_at)
    return [version.ref, " ".join(version.aliases), short(version.digest), created, stored, ", ".join(contents)]


def show(ref: str, /, *, home: Home = None, json: Json = False) -> None:
    """Show a version: its folder, its details, its checks and the run that made it.

    Args:
        ref: A reference such as tokenizer/web@3, web@prod, or the start of a digest.
    """
    with open_registry(home) as registry:
        version = registry.get(ref, gone=True)
        run = registry.run(version.run)
        checks = _latest(registry.checks(version.ref, limit=_CHECKS_READ))
        history = [event for event in registry.events(digest=version.digest) if event.ref == version.ref]
        special = to_json(special_tokens(registry.store, version))
    if json:
        origin = {"flow": run.flow, "settings": run.settings, "packages": run.packages, "run_url": run.prefect_url}
        lists = {"files": version.artifact.files, "checks": checks, "history": history}
        lists |= {"special_tokens": special} if special is not None else {}
        own = version_json(version)
        print_json(own | {key: value for key, value in to_json(origin | lists).items() if key not in own})
        return
    stored = version.state == "stored"
    say(version.ref if stored else f"{version.ref} ({version.state})", style="bold")
    print_facts(
        {
            "digest": version.digest,
            "path": version.path if stored else None,
            "size": f"{size(version.artifact.size)} in {counted(len(version.artifact.files), 'file')}",
            "files": "not in the store; only their hashes are on record" if version.kind == MODEL else None,
            "aliases": version.aliases,
            "verified": None if version.kind == MODEL else version.verified,
            "created": f"{when(version.created_at)} by {version.created_by}",
            "run": f"{run.id} ({run.flow}; see `tokenmill runs {run.id}`)",
            "run page": run.prefect_url,
            "checks passed": [check.name for check in checks if check.passed],
            "checks FAILED": [check.name for check in checks if not check.passed],
        }
    )
    say()
    moves = [
        {"when": when(e.at), "who": e.who, "what": f"{e.action} {e.detail.get('alias', '')}".strip(), "why": e.why}
        for e in history[:-1]
    ]
    details = {key.replace("_", " "): value for key, value in version.details.items()}
    if isinstance(lengths := details.get("document lengths"), list):
        details["document lengths"] = [{"tokens": span, "documents": n} for span, n in by_length(lengths).items()]
    print_facts(details | {"special tokens": special, "history": moves})


def _latest(checks: list[Check]) -> list[Check]:
    """Keep the newest outcome of each check."""
    return list({check.name: check for check in reversed(checks)}.values())


def runs(
    run: str | None = None,
    /,
    *,
    flow: Annotated[str | None, Parameter(name=["--flow", "--kind"])] = None,
    name: str | None = None,
    status: Status | None = None,
    since: Since = None,
    until: Until = None,
    setting: Settings = None,
    limit: Limit = 50,
    home: Home = None,
    json: Json = False,
) -> None:
    """List runs, newest first, or show one in full.

    Args:
        run: A run's id, or the start of it.
        flow: Only runs of this command: build, shard, ...
        name: Only runs with this --name.
        status: Only runs with this outcome.
    """
    with open_registry(home) as registry:
        if run is not None:
            _show_run(registry, registry.run(run), json=json)
            return
        found = cut(registry.runs(flow=flow, name=name, status=status, **filters(since, until, setting, limit)), limit)
    if json:
        print_json([_run_json(each) for each in found])
    elif found:
        print_table(["Run", "Flow", "Name", "Status", "Started", "Took", "User", "Message"], map(_run_row, found))
    else:
        say("No runs.")


def _run_json(run: Run) -> JsonObject:
    """`run` repeats the id under the key that a making command prints it with."""
    return {"run": run.id, **to_json(run)}


def _took(run: Run) -> str:
    """Nobody saw when a crashed run ended."""
    ended = run.ended_at if run.status != "crashed" else None
    return f"{(ended - run.started_at).total_seconds():,.1f} s" if ended else ""


def _run_row(run: Run) -> list[str]:
    message = line(run.message or "")
    message = message if len(message) <= 60 else f"{message[:57]}..."
    return [run.id, run.flow, run.name or "", run.status, when(run.started_at), _took(run), run.user, message]


def _step_facts(registry: Registry, step: RunStep) -> JsonObject:
    if step.kind != SUBFLOW:
        return {"name": step.name, "kind": step.kind, "digest": short(step.digest or ""), "reused": step.reused}
    own = registry.run(step.key)
    return {"name": step.name, "flow": own.flow, "run": own.id, "status": own.status, "took": _took(own)}


def _show_run(registry: Registry, run: Run, *, json: bool) -> None:
    inputs, steps = registry.inputs(run.id), registry.steps(run.id)
    takedowns = registry.applied_takedowns(run.id)
    if json:
        print_json(_run_json(run) | {"inputs": inputs, "steps": steps, "takedowns": takedowns})
        return
    say(f"Run {run.id}: {run.flow}, {run.status}", style="bold")
    print_facts(
        {
            "message": run.message,
            "started": f"{when(run.started_at)} by {run.user} on {run.host}",
            "took": _took(run),
            "run page": run.prefect_url,
            "step of run": run.pipeline,
            "settings": run.settings,
            "packages": run.packages,
            "takedowns": [{"number": each.number, "documents": each.documents} for each in takedowns] or None,
            "inputs": [to_json(file) | {"sha256": short(file.sha256), "size": size(file.size)} for file in inputs],
            "steps": [_step_facts(registry, step) for step in steps],
        }
    )
