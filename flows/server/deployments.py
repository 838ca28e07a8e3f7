"""The deployments of `serve`: one for each flow, and one for each recipe or pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zoneinfo import available_timezones

from tokenmill.errors import InputError, suggest
from tokenmill.flows.catalog import FLOWS
from tokenmill.flows.pipeline.file import is_pipeline, read_pipeline
from tokenmill.flows.recipes import check_settings, read_recipe
from tokenmill.flows.report.markdown import text
from tokenmill.flows.settings.form import numbers_as_text
from tokenmill.io.files import JsonObject

if TYPE_CHECKING:
    from prefect import Flow
    from prefect.deployments.runner import RunnerDeployment

OWN_SCHEDULE = "from-the-file"
"""The slug that tells a file's schedule from those that were added in the UI."""

_SCHEDULE_EXAMPLE = 'schedule = { cron = "0 2 * * *", timezone = "Europe/Berlin" }'
_OF_A_SCHEDULE = ("schedule", "active", "parameters", "slug", "max_scheduled_runs")
_NOT_IN_NAMES = "/%&<>"  # Prefect's rule


@dataclass(frozen=True)
class Schedule:
    cron: str
    timezone: str


@dataclass(frozen=True)
class DeploymentSpec:
    """A deployment to be. Without a recipe it is just the flow's empty form."""

    flow: str
    name: str
    recipe: Path | None = None
    settings: JsonObject = field(default_factory=dict)
    schedule: Schedule | None = None
    python_filters: Sequence[str] = ()


def read_specs(recipes: Sequence[Path]) -> list[DeploymentSpec]:
    """Return the recipes' specs and then the flows' own. A recipe named like its flow takes that flow's place."""
    specs: dict[tuple[str, str], DeploymentSpec] = {}
    for spec in map(_read_spec, dict.fromkeys(path.absolute() for path in recipes)):
        if (other := specs.setdefault((spec.flow, spec.name), spec)) is not spec:
            raise InputError(f'{other.recipe} and {spec.recipe} would both be served as "{spec.name}". Rename one.')
    for flow in FLOWS:
        name = flow.replace(" ", "-")
        specs.setdefault((flow, name), DeploymentSpec(flow, name))
    return list(specs.values())


def _read_spec(path: Path) -> DeploymentSpec:
    if set(path.stem) & set(_NOT_IN_NAMES) or not path.stem.isprintable():
        raise InputError(f"{path}: a deployment is named after its recipe, and cannot have {_NOT_IN_NAMES}. Rename it.")
    if is_pipeline(path):  # each run reads the file again
        pipeline = read_pipeline(path)
        schedule, settings = _read_schedule(path, pipeline.schedule), {"pipeline": str(path), "name": path.stem}
        return DeploymentSpec("run", path.stem, path, settings, schedule, pipeline.python_filters)
    recipe = read_recipe(path)
    model, values = FLOWS[recipe.flow].load_settings(), recipe.values
    schedule = _read_schedule(path, recipe.schedule)
    settings = check_settings(model, values, path, flags=()).model_dump(mode="json", exclude_unset=True)
    filters = [settings["python_filter"]] if settings.get("python_filter") else []
    return DeploymentSpec(recipe.flow, path.stem, path, settings, schedule, filters)


def _read_schedule(path: Path, schedule: Any) -> Schedule | None:
    if schedule is None:
        return None
    table = {"cron": schedule} if isinstance(schedule, str) else schedule
    for key in table if isinstance(table, dict) else ():
        if key not in ("cron", "timezone"):
            raise InputError(
                f'{path}: "{key}" is not part of a schedule.{suggest(key, ["cron", "timezone"])} '
                "Settings go above [schedule], or TOML puts them inside it."
            )
    if not isinstance(table, dict) or "cron" not in table or not all(isinstance(part, str) for part in table.values()):
        raise InputError(f"{path}: cannot read the schedule. Write it like this: {_SCHEDULE_EXAMPLE}")
    timezone = table.get("timezone", "UTC")
    if timezone != "UTC" and timezone not in (zones := available_timezones()):
        raise InputError(f'{path}: there is no time zone "{timezone}".{suggest(timezone, zones)} Use its IANA name.')
    return Schedule(table["cron"], timezone)


def to_deployment(spec: DeploymentSpec, home: Path) -> "RunnerDeployment":
    from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
    from prefect.deployments.runner import RunnerDeployment
    from prefect.schedules import Cron
    from prefect.types.entrypoint import EntrypointType

    schedules = []
    if schedule := spec.schedule:
        try:
            schedules = [Cron(schedule.cron, timezone=schedule.timezone, slug=OWN_SCHEDULE)]
        except ValueError as error:
            raise InputError(
                f'{spec.recipe}: "{schedule.cron}" is not a cron expression (minute, hour, day, month, weekday). '
                f"Write it like this: {_SCHEDULE_EXAMPLE}"
            ) from error
    entry = FLOWS[spec.flow]
    origin = f" The settings come from {text(spec.recipe)}." if spec.recipe else ""
    one_at_a_time = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW)
    return RunnerDeployment.from_flow(
        _stand_in(spec.flow),
        name=spec.name,
        description=f"{entry.summary}{origin} Its home is {text(home)}.",
        parameters={"settings": {key: numbers_as_text(value) for key, value in spec.settings.items()}}
        if spec.recipe
        else {},
        schedules=schedules,
        concurrency_limit=one_at_a_time if spec.recipe else None,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


async def keep_added_schedules(deployment: "RunnerDeployment") -> int:
    """Give a deployment the schedules that were added to it in the UI, which applying it would delete. Count them."""
    from prefect import get_client
    from prefect.client.schemas.actions import DeploymentScheduleCreate
    from prefect.exceptions import ObjectNotFound

    own, added = list(deployment.schedules or ()), []
    async with get_client() as client:
        try:
            existing = await client.read_deployment_by_name(deployment.full_name)
        except ObjectNotFound:
            return 0
        for each in existing.schedules:
            is_same = any(each.schedule == new.schedule for new in own) and not each.parameters
            if each.slug != OWN_SCHEDULE and not (each.slug is None and is_same):  # release 0.1.0 gave no slug
                added.append(
                    DeploymentScheduleCreate(**each.model_dump(include=set(_OF_A_SCHEDULE), exclude_none=True))
                )
            elif not own:  # Prefect would leave one that has a slug
                await client.delete_deployment_schedule(existing.id, each.id)
    deployment.schedules = [*own, *added]
    return len(added)


def _stand_in(name: str) -> "Flow[..., None]":
    """Return a flow with the real one's name, entry point and form, so that `serve` need not load the algorithms."""
    from prefect import Flow

    def function(settings: Any) -> None: ...

    entry = FLOWS[name]
    function.__module__, function.__name__ = f"tokenmill.flows.{entry.module}", entry.function
    function.__annotations__["settings"] = entry.load_settings()
    return Flow(function, name=name.replace(" ", "-"))
