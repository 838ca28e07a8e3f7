"""What `serve` offers: a deployment for each flow, and one for each recipe."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zoneinfo import available_timezones

from tokenmill.errors import InputError, suggest
from tokenmill.flows.catalog import FLOWS
from tokenmill.flows.recipes import check_settings, read_recipe
from tokenmill.flows.report.markdown import text

if TYPE_CHECKING:
    from prefect import Flow
    from prefect.deployments.runner import RunnerDeployment

_SCHEDULE_EXAMPLE = 'schedule = { cron = "0 2 * * *", timezone = "Europe/Berlin" }'
_NOT_IN_NAMES = "/%&<>"  # Prefect's rule


@dataclass(frozen=True)
class Offer:
    """A deployment to be. Without a recipe it is just the flow's empty form."""

    flow: str
    name: str
    recipe: Path | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    cron: str | None = None
    timezone: str | None = None


def read_offers(recipes: Sequence[Path]) -> list[Offer]:
    """Return the recipes' offers and then the flows' own. A recipe named like its flow takes that flow's place."""
    offers: dict[tuple[str, str], Offer] = {}
    for offer in map(_read_offer, dict.fromkeys(path.absolute() for path in recipes)):
        if (other := offers.setdefault((offer.flow, offer.name), offer)) is not offer:
            raise InputError(f'{other.recipe} and {offer.recipe} would both be served as "{offer.name}". Rename one.')
    for flow in FLOWS:
        name = flow.replace(" ", "-")
        offers.setdefault((flow, name), Offer(flow, name))
    return list(offers.values())


def _read_offer(path: Path) -> Offer:
    recipe = read_recipe(path)
    if set(path.stem) & set(_NOT_IN_NAMES) or not path.stem.isprintable():
        raise InputError(f"{path}: a deployment is named after its recipe, and cannot have {_NOT_IN_NAMES}. Rename it.")
    model, values = FLOWS[recipe.flow].load_settings(), recipe.values
    cron, timezone = (None, None) if recipe.schedule is None else _read_schedule(path, recipe.schedule)
    if cron and "on_rerun" in model.model_fields:
        values = {"on_rerun": "keep", **values}  # retraining would change nearly every id, each night
    settings = check_settings(model, values, path).model_dump(mode="json", exclude_unset=True)
    return Offer(recipe.flow, path.stem, path, settings, cron, timezone)


def _read_schedule(path: Path, schedule: Any) -> tuple[str, str]:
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
    return table["cron"], timezone


def to_deployment(offer: Offer) -> "RunnerDeployment":
    from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
    from prefect.deployments.runner import RunnerDeployment
    from prefect.schedules import Cron
    from prefect.types.entrypoint import EntrypointType

    try:
        schedules = [] if offer.cron is None else [Cron(offer.cron, timezone=offer.timezone)]
    except ValueError as error:
        raise InputError(
            f'{offer.recipe}: "{offer.cron}" is not a cron expression (minute, hour, day, month, weekday). '
            f"Write it like this: {_SCHEDULE_EXAMPLE}"
        ) from error
    entry = FLOWS[offer.flow]
    one_at_a_time = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW)
    return RunnerDeployment.from_flow(
        _stand_in(offer.flow),
        name=offer.name,
        description=f"{entry.summary} The settings come from {text(offer.recipe)}." if offer.recipe else entry.summary,
        parameters={"settings": offer.settings} if offer.recipe else {},
        schedules=schedules,
        concurrency_limit=one_at_a_time if offer.recipe else None,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


def _stand_in(name: str) -> "Flow[..., None]":
    """Return a flow with the real one's name, entry point and form, so that `serve` need not load the algorithms."""
    from prefect import Flow

    def function(settings: Any) -> None: ...

    entry = FLOWS[name]
    function.__module__, function.__name__ = f"tokenmill.flows.{entry.module}", entry.function
    function.__annotations__["settings"] = entry.load_settings()
    return Flow(function, name=name.replace(" ", "-"))
