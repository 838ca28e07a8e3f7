"""What the names of Arrow files tell of a folder that `datasets` wrote, where reading them all would mislead."""

import re
from collections.abc import Iterable, Iterator

from tokenmill.corpus.found import Found
from tokenmill.corpus.inputs import shown
from tokenmill.corpus.passed_over import name_some
from tokenmill.errors import InputError

CACHED = re.compile(r"(.*/)?cache-[^/]+\.arrow")
"""What a map, a filter or a shuffle made of the data beside it."""

_SHARD = re.compile(r"(.*)/data-\d+-of-(\d+)\.arrow")
_HELD_OUT = re.compile(r"(/(test|validation)/data|-(test|validation))(-\d+-of-\d+)?\.arrow$")


def check_saved_datasets(files: Iterable[Found]) -> Iterator[str]:
    """Refuse the shards of two saves, and yield warnings."""
    addresses = sorted(found.address for found in files if found.format == "arrow")
    totals: dict[str, str] = {}
    for match in filter(None, map(_SHARD.fullmatch, addresses)):
        folder, total = match.groups()
        if totals.setdefault(folder, total) != total:
            raise InputError(
                f"{shown(folder)} was saved more than once, and holds shards of {totals[folder]} and of {total}. "
                "Delete those that its state.json does not list, or leave them out with --ignore."
            )
    if (cached := list(filter(CACHED.fullmatch, addresses))) and len(cached) < len(addresses):
        yield f"Read cached results of `datasets`, which may repeat its data: {name_some(cached)}. Give its folder."
    if (held_out := list(filter(_HELD_OUT.search, addresses))) and len(held_out) < len(addresses):
        yield (
            f"A dataset's test or validation split is read like its other data: {name_some(held_out)}. "
            "To keep it out of training, leave it out with --ignore."
        )
