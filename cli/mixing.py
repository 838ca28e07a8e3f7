"""The shares that a mix reached."""

from collections.abc import Mapping
from typing import Any

from tokenmill.cli.output import print_table


def print_shares(result: Mapping[str, Any]) -> None:
    if "dataset" in result:
        keys = ("target_share", "share", "tokens", "epochs")
        rows = [(name, *(source[key] for key in keys)) for name, source in result["dataset"]["mix"].items()]
        print_table(("Source", "Target", "Share", "Train tokens", "Epochs"), rows)
