"""The report of `actions train`, for people."""

from collections.abc import Mapping
from typing import Any

from tokenmill.cli.output import say


def print_report(result: Mapping[str, Any]) -> None:
    report = result["report"]
    say(f"{report['episodes']:,} episodes, {report['actions']:,} actions, {report['merges']:,} merges.")
    say(
        f"Tokens per action: {report['tokens_per_action_initial']:.2f} before, {report['tokens_per_action']:.2f} after "
        f"({report['compression']:.1f}x). The longest token spans {report['max_token_cells_observed']} cells."
    )
    if error := report.get("reconstruction_error"):
        say(f"Reconstruction error: {error['rmse']:.3g} root mean square, {error['max']:.3g} at most.")
