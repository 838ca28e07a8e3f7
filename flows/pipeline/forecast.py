"""`run --dry-run`: what would run, what would be reused, and why. It needs no Prefect, and records nothing."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

from tokenmill.flows.context import RunContext
from tokenmill.flows.pipeline.memory import stored_versions, surroundings
from tokenmill.flows.pipeline.plan import Plan, Planned
from tokenmill.flows.results import Forecast, ForecastResult
from tokenmill.flows.settings.running import PipelineSettings
from tokenmill.io.cores import available_cores
from tokenmill.storage.lookups import finished_steps
from tokenmill.storage.recorder import Recorder
from tokenmill.storage.records import StepRecord
from tokenmill.storage.registry import Registry


class _Unrecorded(Recorder):
    """Knows the hashes of remote files, so that a dry run downloads only those that have changed."""

    def reuse(self, names: Mapping[str, str], accept: Callable[[StepRecord], bool] = bool) -> dict[str, StepRecord]:
        return finished_steps(self.registry, names)

    def record_steps(self, *_: Any, **__: Any) -> Any: ...

    def remember_hashes(self, hashes: Mapping[str, tuple[str, str]]) -> None: ...


def dry_run(registry: Registry, settings: PipelineSettings) -> ForecastResult:
    workers = settings.workers or available_cores()
    no_executor = cast(Any, None)  # hashing the inputs is no step
    return forecast(Plan.of(RunContext(registry, _Unrecorded(registry), no_executor, workers), settings))


def forecast(plan: Plan) -> ForecastResult:
    steps, around = {}, surroundings(plan.run.registry)
    for planned in plan.steps:
        key, flow = planned.step.key, planned.step.flow
        reasons = _why_run(plan, planned, around)
        refs = ", ".join(version.ref for version in plan.made.get(key, ()))
        why = f"it keeps {refs}" if _only_keeps(planned) else f"nothing has changed since {refs}"
        steps[key] = Forecast(
            flow=flow, action="run" if reasons else "reuse", reasons=reasons or [why, *_still_to_do(plan, planned)]
        )
    return ForecastResult(steps=steps)


def _only_keeps(planned: Planned) -> bool:
    return planned.step.flow != "build" and planned.on_rerun == "keep"


def _still_to_do(plan: Plan, planned: Planned) -> Iterator[str]:
    """Say what the pipeline would do with a reused result, as after a failure or --only."""
    step, made = planned.step, plan.made[planned.step.key]
    if step.alias and not plan.settings.only:
        own = (version for version in made if step.owns(version) and step.alias not in version.aliases)
        yield from (f"{step.alias} would move to {version.ref}" for version in own)
    if planned.folder and not planned.folder.holds(made):
        yield f"{step.folder} would be written"


def _why_run(plan: Plan, planned: Planned, around: Mapping[str, str | None]) -> list[str]:
    """With no reason to run, also note the step's versions in the plan, for the steps after it."""
    step, registry, last = planned.step, plan.run.registry, plan.last_runs[planned.step.key]
    if not step.names:
        return ["it makes no version, so it runs each time"]
    kept = plan.kept(planned)
    if _only_keeps(planned) and all(kept.values()):
        plan.made[step.key] = list(filter(None, kept.values()))
        return []
    if last is None:
        return ["it has not run in this home"]
    waiting = dict.fromkeys(each.step for each in step.references if not plan.meaning(each))
    reasons = [*plan.differences(planned, last.state), *(f'it uses "{key}", which would run' for key in waiting)]
    reasons += (f"{what} has changed" for what, now in around.items() if last.surroundings.get(what) != now)
    if (versions := stored_versions(registry, last.state.makes)) is None:
        reasons.append("its last result has been removed or purged")
    elif any(each is None or each.digest not in last.state.makes.values() for each in kept.values()):
        reasons.append("its last tokenizer is no longer the one to keep")
    elif newer := [
        latest.ref
        for version in filter(step.owns, versions)
        if (name := f"{version.kind}/{version.name}") not in kept and (latest := registry.get(name)).ref != version.ref
    ]:
        reasons.append(f"{newer[0]} has been made since, so its result needs a new version")
    elif not reasons:
        plan.made[step.key] = versions
    return reasons
