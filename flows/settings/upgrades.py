"""Reading the settings that an earlier release recorded.

A new setting needs nothing here, since its default must do what was done before. To rename one, or to change what a
value means, add a function that rewrites the version before it.
"""

from collections.abc import Callable

from tokenmill.errors import InputError
from tokenmill.io.files import JsonObject
from tokenmill.storage.records import Run

_TEXTS = ("where", "system_prompt", "chat_template_text", "user_symbols", "special_tokens")


def _from_redacted(flow: str, values: JsonObject) -> list[str]:
    """Version 1 hid whatever looked like a password, even in text. That cannot be undone, but it can be told."""
    hidden = [
        name for name in _TEXTS if "://" in (text := str(values.get(name))) and ("=***" in text or "***@" in text)
    ]
    return [
        f"--{name.replace('_', '-')} was recorded with a part hidden as ***, so the run cannot be repeated from its "
        "record. Run the command again with the full text, and compare the digests."
        for name in hidden
    ]


def _from_unnamed_inputs(flow: str, values: JsonObject) -> list[str]:
    """Up to version 2, an export as hf had no `model_input_names`."""
    if flow == "export" and values.get("format") == "hf":
        values["as_stored"] = True
    return []


# Each changes a flow's values in place, to those of the next version, and returns what it could not recover.
_UPGRADES: list[Callable[[str, JsonObject], list[str]]] = [_from_redacted, _from_unnamed_inputs]

SETTINGS_VERSION = len(_UPGRADES) + 1


def upgrade_settings(recorded: Run) -> tuple[JsonObject, list[str]]:
    """Return a run's settings as they are written today, and what is known to be wrong with them."""
    if recorded.settings_version > SETTINGS_VERSION:
        release = recorded.packages.get("tokenmill")
        raise InputError(f"Run {recorded.id} was recorded by the newer tokenmill {release}. Install that release.")
    values, upgrades = dict(recorded.settings), _UPGRADES[recorded.settings_version - 1 :]
    return values, [loss for upgrade in upgrades for loss in upgrade(recorded.flow, values)]
