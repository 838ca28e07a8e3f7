"""What `export` prints beyond the common summary."""

from collections.abc import Mapping
from typing import Any

from tokenmill.cli.output import say

_FILES_SHOWN = 10


def print_files(result: Mapping[str, Any]) -> None:
    names, out = list(result["export"]["files"]), result["export"]["out"]
    more = f", and {len(names) - _FILES_SHOWN:,} more" if len(names) > _FILES_SHOWN else ""
    say(f"{f'Copied to {out}' if out else 'Files'}: {', '.join(names[:_FILES_SHOWN])}{more}")
