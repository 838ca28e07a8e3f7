"""What `reproduce` prints. It is a flow, so its command comes from the catalog."""

from collections.abc import Mapping
from typing import Any

from tokenmill.cli.output import say


def print_outcome(result: Mapping[str, Any]) -> None:
    if result["passed"]:
        say(f"Reproduced {result['ref']} in {result['steps']:,} steps, with no reuse.", style="green")
    say(f"  recorded    {result['digest']}")
    say(f"  made again  {result['reproduced'] or 'nothing'}")
