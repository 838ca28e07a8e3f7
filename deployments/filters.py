"""The Python filter of pretrain.toml."""

import re
from collections.abc import Mapping

_GENERATED = re.compile(r"(?i)do not edit|auto-?generated|@generated")


def without_generated_code(text: str, fields: Mapping[str, object]) -> str | None:
    """Drop a file whose first lines say that a program wrote it."""
    return None if _GENERATED.search(text, 0, 500) else text
