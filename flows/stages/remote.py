"""What a run does for inputs on web servers and the hub, beside reading them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

from humanize import naturalsize

from tokenmill import progress
from tokenmill.corpus.found import Found
from tokenmill.corpus.hub import HubPath
from tokenmill.flows.context import RunContext
from tokenmill.flows.settings.base import FlowSettings, flag_of
from tokenmill.io.locations import HUB_DATASETS

S = TypeVar("S", bound=FlowSettings)


def pin_commits(settings: S) -> S:
    """Write into each hf://datasets/ path the commit that it means now, one for all paths that name one branch."""
    pinned_root = cache(HubPath.pinned)

    def pin(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(pin, value))
        name, scheme, rest = value.partition(HUB_DATASETS) if isinstance(value, str) else ("", "", "")
        if not scheme or (name and (not name.endswith("=") or "/" in name)):
            return value
        place = HubPath.parse(scheme + rest)
        return f"{name}{replace(pinned_root(replace(place, path='')), path=place.path)}"

    paths = {
        name: getattr(settings, name) for name, field in type(settings).model_fields.items() if flag_of(field).path
    }
    return settings.model_copy(update={name: new for name, old in paths.items() if (new := pin(old)) != old})


def make_room(run: RunContext, files: Sequence[Found]) -> None:
    """Let the run keep what it downloads, since several steps read each file."""
    if run.downloads and (others := run.downloads.allot(found.origin for found in files if found.origin)):
        size = naturalsize(sum(file.size or 0 for file in others))
        progress.notice(f"The disk has no room to keep {size} of the inputs, so each step downloads what it reads.")


def warn_of_changed_downloads(run: RunContext) -> None:
    for location in run.downloads.changed() if run.downloads else ():
        run.warn(f"{location} changed during the run, which read it as it was when it was downloaded.")
