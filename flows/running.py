"""The `run` flow: a pipeline's steps as subflows, and then, if all have passed, its aliases, folders and lock file."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import replace
from functools import partial

from tokenmill import progress
from tokenmill.errors import CheckError
from tokenmill.flows.base import recorded_flow, typed_result
from tokenmill.flows.catalog import FLOWS
from tokenmill.flows.context import IN_PIPELINE, InPipeline, RunContext
from tokenmill.flows.pipeline.file import naming
from tokenmill.flows.pipeline.forecast import forecast
from tokenmill.flows.pipeline.inputs import among
from tokenmill.flows.pipeline.lock import StepState, write_lock
from tokenmill.flows.pipeline.memory import LastRun, remember_step, surroundings
from tokenmill.flows.pipeline.outcome import digests_of, state_of
from tokenmill.flows.pipeline.plan import Plan, Planned
from tokenmill.flows.pipeline.references import MAKES
from tokenmill.flows.report.summary import versions_of
from tokenmill.flows.results import ExportResult, FlowResult, ForecastResult, PipelineResult, Published, TokenizerResult
from tokenmill.flows.server.trust import check_filter
from tokenmill.flows.server.watch import interrupts_as_cancellations
from tokenmill.flows.settings.base import FlowSettings
from tokenmill.flows.settings.running import PipelineSettings
from tokenmill.flows.stages.gate import as_promoted, gate_move
from tokenmill.io.leases import sweep_staging
from tokenmill.storage.upkeep.aliases import Move

_UNTOUCHED = "No alias, folder or lock file was changed."


@recorded_flow("run")
def run_pipeline(run: RunContext, settings: PipelineSettings) -> PipelineResult | ForecastResult:
    """Run a pipeline's steps in the order of their references, and move their aliases together."""
    plan = Plan.of(run, settings)
    if settings.dry_run:
        return forecast(plan)
    for setting in plan.pipeline.python_filters:  # each step checks its own, but only when its turn has come
        check_filter(setting)
    run.record_files([plan.pipeline.path], domain="(pipeline)")

    results, states, around = dict[str, FlowResult](), dict[str, StepState](), surroundings(run.registry)
    with _background() as in_background:
        for planned in plan.steps:
            key = planned.step.key
            progress.notice(f"Step {len(results) + 1} of {len(plan.steps)}: {planned.step.flow} {key}")
            with naming(plan.pipeline.path, key):
                result = _run_step(run, plan, planned, in_background)
            said = {warning for earlier in results.values() for warning in earlier.warnings}  # of a shared corpus
            run.warn(*(f"{key}: {warning}" for warning in result.warnings if warning not in said))
            results[key] = result
            if result.passed is False:
                return PipelineResult(steps=results, passed=False, message=f"{key}: {result.message} {_UNTOUCHED}")
            states[key] = state_of(plan, planned)
            remember_step(run.registry, plan.name, key, LastRun(run=result.run, state=states[key], surroundings=around))

    with ExitStack() as stack:  # the copies are made first, since a full disk must stop the aliases too
        swaps = [
            stack.enter_context(each.folder.staged(plan.made[each.step.key])) for each in plan.steps if each.folder
        ]
        try:
            _promote(run, plan, results)
        except CheckError as error:
            return PipelineResult(steps=results, passed=False, message=f"Not promoted: {error} {_UNTOUCHED}")
        replaced = [str(folder) for swap in swaps if (folder := swap())]
    steps = {each.step.key: _as_finished(plan, each, results[each.step.key]) for each in plan.steps}
    return PipelineResult(steps=steps, passed=True, folders=replaced, lock=_update_lock(run, plan, states))


@contextmanager
def _background() -> Iterator[Callable[[Callable[[], None]], None]]:
    """Yield what hands work to a thread, in the caller's context. All of it is done when the block ends."""
    futures: list[Future[None]] = []
    with ThreadPoolExecutor(1) as thread:
        yield lambda work: futures.append(thread.submit(copy_context().run, work))
    for future in futures:
        future.result()


def _run_step(
    run: RunContext, plan: Plan, planned: Planned, in_background: Callable[[Callable[[], None]], None]
) -> FlowResult:
    """Run a step's flow, and note in the plan the versions that it stands for."""
    step, where = planned.step, {name: getattr(plan.settings, name) for name in FlowSettings.model_fields}
    pins = {each.given: version.ref for each in step.references if (version := plan.meaning(each))}
    within, settings = InPipeline(run, step.key, pins, in_background), planned.settings.model_copy(update=where)
    if locked := plan.lock[step.key] if plan.settings.locked else None:
        within, settings = _held_to(locked, plan, planned, within, settings)
    token = IN_PIPELINE.set(within)
    try:
        with interrupts_as_cancellations():
            result = typed_result(FLOWS[step.flow].load_flow(), settings)
    except CheckError as error:
        if locked and not all(plan.kept(planned).values()):
            raise CheckError(f"{error} Its tokenizer was kept from an earlier run: `tokenmill pull` it.") from error
        raise
    finally:
        IN_PIPELINE.reset(token)
    own = (each for each in versions_of(result) if isinstance(each, Published))
    refs = [each.ref for each in own if each.ref.partition("/")[0] in MAKES[step.flow]]
    plan.made[step.key] = [run.use(ref, intact=False) for ref in refs]  # which keeps them from `rm` until the end
    if locked and result.passed is not False and (found := digests_of(plan.made[step.key])) != locked.makes:
        raise CheckError(f"it gave {found}, and the lock file has {locked.makes}.")
    return result


def _held_to(
    locked: StepState, plan: Plan, planned: Planned, within: InPipeline, settings: FlowSettings
) -> tuple[InPipeline, FlowSettings]:
    """Let a step register only the lock's digests. It keeps the lock's tokenizer, or else trains that one again."""
    within, kept = replace(within, locked=locked.makes), plan.kept(planned)
    if all(kept.values()):
        pins = {name: version.ref for name, version in kept.items() if version}
        return replace(within, pins={**within.pins, **pins}), settings
    if planned.step.flow in ("train", "grow") and locked.trained_on and locked.trained_on.files:
        within = replace(within, select=partial(among, locked.trained_on, places=planned.places))
    return within, settings.model_copy(update={"on_rerun": "retrain"})


def _promote(run: RunContext, plan: Plan, results: Mapping[str, FlowResult]) -> None:
    """Move all the aliases in one transaction."""
    moves = []
    for step in (each.step for each in plan.steps):
        result, why = results[step.key], f"The pipeline {plan.name} passed in run {run.recorder.id}."
        gate = result.gate if isinstance(result, TokenizerResult) else None
        for version in plan.made[step.key]:
            if gate and version.ref == gate.candidate:
                moves.append(gate_move(run.recorder.id, gate))
            elif step.alias and step.owns(version):
                moves.append(Move(version.ref, step.alias, why))
    if moves and plan.settings.only:
        run.warn("No alias was moved, since --only runs a part of the pipeline. Run all of it to promote.")
    else:
        run.move_aliases(moves)


def _as_finished(plan: Plan, planned: Planned, result: FlowResult) -> FlowResult:
    """Add to a step's result what the pipeline has since done on its behalf."""
    if isinstance(result, TokenizerResult) and result.gate and not plan.settings.only:
        return replace(result, gate=as_promoted(result.gate))
    if isinstance(result, ExportResult) and planned.step.folder:
        return replace(result, export=replace(result.export, out=str(planned.step.folder)))
    return result


def _update_lock(run: RunContext, plan: Plan, states: Mapping[str, StepState]) -> str | None:
    """Return the file's path, unless it could not be written."""
    path, known = plan.pipeline.lock_path, plan.lock | dict(states)
    lock = {step.key: known[step.key] for step in plan.pipeline.steps if step.key in known}
    sweep_staging(path.parent)  # of a run that was killed just after it had written the file
    if lock != plan.lock and not plan.settings.locked:
        try:
            write_lock(path, lock)
        except OSError as error:
            run.warn(f"{path} could not be written ({error.strerror}). Put the pipeline in a folder that can be.")
            return None
    return str(path)
