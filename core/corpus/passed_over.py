"""Why a file that was found is not read, and how that is told."""

import re
from collections.abc import Collection, Iterator, Mapping
from heapq import nsmallest

from tokenmill.corpus.inputs import shown
from tokenmill.json_records import JsonRecord

ARCHIVE = "archive"
BROKEN_LINK = "broken_link"
COMPANION = "companion"
HIDDEN = "hidden"
HOME = "home"
IGNORED = "ignored"
NOT_A_FILE = "not_a_file"
UNKNOWN_TYPE = "unknown_type"

LISTED_NAMES = 100

Addresses = Mapping[str, Collection[str]]
"""For each reason, the files. A folder that was not entered ends in a slash, and counts as one."""

_ARCHIVE = re.compile(r"\.(zip|7z|rar|tar(\.\w+)?|tgz|tbz2?|txz|tzst|(zip|7z)\.\d+)$", re.IGNORECASE)


class PassedOver(JsonRecord):
    count: int
    names: list[str]  # the first ones


def is_archive(name: str) -> bool:
    return bool(_ARCHIVE.search(name))


def count_passed_over(addresses: Addresses) -> dict[str, PassedOver]:
    return {
        reason: PassedOver(count=len(each), names=list(map(shown, nsmallest(LISTED_NAMES, each))))
        for reason, each in sorted(addresses.items())
    }


def name_some(addresses: Collection[str]) -> str:
    more = f" and {len(addresses) - 10:,} more" if len(addresses) > 10 else ""
    return ", ".join(map(shown, nsmallest(10, addresses))) + more


def count_of(things: Collection[str], noun: str) -> str:
    return f"1 {noun}" if len(things) == 1 else f"{len(things):,} {noun}s"


def warn_of(addresses: Addresses) -> Iterator[str]:
    """Warn of whatever may be data that the user meant to be read."""
    if unknown := [*addresses.get(UNKNOWN_TYPE, ()), *addresses.get(NOT_A_FILE, ())]:
        yield f"Passed over {count_of(unknown, 'file')} of unknown type: {name_some(unknown)}"
    if archives := addresses.get(ARCHIVE):
        yield f"Passed over {count_of(archives, 'archive')}: {name_some(archives)}. Unpack an archive to have it read."
    if links := addresses.get(BROKEN_LINK):
        yield f"Passed over {count_of(links, 'link')} to nowhere: {name_some(links)}"
