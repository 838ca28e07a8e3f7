"""What the registry's commands share: opening it, their filters, and the form of times, sizes and records."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import humanize
from cyclopts import Parameter, validators

from tokenmill.cli.output import Switch, say, warn
from tokenmill.commas import SETTING, split_all
from tokenmill.errors import InputError
from tokenmill.flows.server.connection import NO_TELEMETRY, prefect_environment
from tokenmill.io.files import JsonObject
from tokenmill.io.locations import redact
from tokenmill.json_records import to_json
from tokenmill.storage.home import resolve_home
from tokenmill.storage.lookups import last_change
from tokenmill.storage.records import Filters, Version
from tokenmill.storage.registry import SQLITE_FILE, Registry

Yes = Annotated[Switch, Parameter(help="Do it. Without this, only say what would be done.")]
Why = Annotated[str, Parameter(show_default=False, help="A note for the registry's history.")]
Since = Annotated[
    str | None, Parameter(help="From this date or time on: 2025-03-01, 2025-03-01T14:30, or 7d ago as 7d.")
]
Until = Annotated[str | None, Parameter(help="Up to this time, or to the end of this date.")]
Settings = Annotated[
    list[str] | None,
    Parameter(negative=(), json_list=False, help="NAME=VALUE among the run's settings, like vocab_size=32000."),
]
Limit = Annotated[int, Parameter(validator=validators.Number(gte=0, lt=2**31), help="The most to list, or 0 for all.")]

_AGES = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@contextmanager
def open_registry(home: str | None) -> Iterator[Registry]:
    """Where there is no registry yet, answer from an empty one elsewhere, so that looking leaves nothing behind."""
    folder = resolve_home(home)
    is_used = any((folder / name).exists() for name in (SQLITE_FILE, "store/objects"))
    if os.environ.get("TOKENMILL_REGISTRY") or is_used or folder.is_file():
        with Registry.open(folder) as registry, shown_to_the_team(registry):
            yield registry
        return
    say(f"There is no registry in {folder} yet. The first run makes one; --home names another.", stderr=True)
    with tempfile.TemporaryDirectory() as empty, Registry(Path(empty)) as registry:
        yield registry


@contextmanager
def shown_to_the_team(registry: Registry) -> Iterator[None]:
    """Pass a command's changes on to the registry's page on a team's server. On our own, `serve` keeps it current."""
    before = last_change(registry) if os.environ.get("PREFECT_API_URL") else None
    yield
    if before and before != last_change(registry):
        with prefect_environment(NO_TELEMETRY):
            from tokenmill.flows.report.inventory import UNREACHABLE, Inventory

            try:
                Inventory(registry).refresh()
            except UNREACHABLE as error:
                warn(f"The registry's page at PREFECT_API_URL is out of date until the next run: {redact(str(error))}")


def filters(since: str | None, until: str | None, settings: list[str] | None, limit: int) -> Filters:
    """Turn the flags into `Registry`'s keywords. One more than the limit is fetched, to learn whether any is left."""
    wanted: dict[str, list[str]] = {}
    for setting in split_all(settings, SETTING):
        name, equals, value = setting.partition("=")
        if not (name and equals):
            raise InputError(f"--setting {setting!r} is not NAME=VALUE. Write it like vocab_size=32000.")
        wanted.setdefault(name, []).append(value)
    return {
        "since": _moment("--since", since) if since else None,
        "until": _moment("--until", until) if until else None,
        "settings": wanted,
        "limit": limit + 1 if limit else None,
    }


def _moment(flag: str, text: str) -> datetime:
    try:
        if text[:-1].isdigit() and text[-1] in _AGES:
            return (datetime.now() - timedelta(**{_AGES[text[-1]]: int(text[:-1])})).astimezone()
        whole_day = flag == "--until" and len(text) <= len("2025-03-01")
        return (datetime.fromisoformat(text) + timedelta(days=whole_day)).astimezone()
    except (ValueError, OverflowError):
        raise InputError(f"{flag} {text!r} is not a time. Write 2025-03-01, 2025-03-01T14:30, or 12h or 7d.") from None


def cut(found: list[Any], limit: int) -> list[Any]:
    if limit and len(found) > limit:
        say(f"These are the newest {limit:,}. --limit 0 lists all.", style="dim", stderr=True)
        return found[:limit]
    return found


def version_json(version: Version) -> JsonObject:
    """The details sit beside the version's own keys, as in the output of `build`.

    One whose name is taken gets the version's kind in front: `dataset_kind` is text, chat, actions or d2.
    """
    apart = ("artifact", "details")
    own = {field.name: to_json(getattr(version, field.name)) for field in fields(version) if field.name not in apart}
    own["size"] = version.artifact.size
    return own | {f"{version.kind}_{key}" if key in own else key: value for key, value in version.details.items()}


def when(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"


def size(count: int) -> str:
    return humanize.naturalsize(count)


def short(digest: str) -> str:
    return digest.removeprefix("sha256:")[:12]


def line(text: object) -> str:
    """Keep a name or a note on one line, so that it cannot pass for more of the output."""
    return str(text).replace("\n", "\\n")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
