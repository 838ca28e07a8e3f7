"""The lock file: what each step was given and what it made. It holds no time, run id or version number."""

import json
from collections.abc import Mapping
from pathlib import Path

from tokenmill.compare.options import GateOptions
from tokenmill.errors import CheckError, InputError
from tokenmill.flows.pipeline.file import PATH_OR_NAME
from tokenmill.flows.pipeline.inputs import Inputs
from tokenmill.flows.settings.base import FlowSettings, flag_of
from tokenmill.io.files import JsonObject, atomic_file, read_small_text, write_json
from tokenmill.io.hashing import fingerprint
from tokenmill.json_records import JsonRecord, from_json, to_json

SCHEMA = "tokenmill.lock.v1"
MAX_LOCK_BYTES = 64_000_000

_NOT_LOCKED = {*FlowSettings.model_fields, *GateOptions.model_fields}
_LONGEST_VALUE = 200  # characters of JSON; a longer one, such as a chat template, is locked by its hash


class StepState(JsonRecord):
    """`inputs` are by setting, and the digests in `uses` and `makes` by reference and by kind/name.

    `reading` hashes the formats and the order in which the inputs are read.
    `trained_on` is the corpus that a kept tokenizer came from, if that is no longer the step's.
    """

    flow: str
    settings: JsonObject
    inputs: dict[str, Inputs]
    reading: str
    uses: dict[str, str]
    makes: dict[str, str]
    trained_on: Inputs | None = None


def locked_settings(flow: str, settings: FlowSettings) -> JsonObject:
    """Return the settings that shape the result and are not at their defaults. Files count by content instead."""
    values = {}
    for name, value in settings.model_dump(mode="json", exclude_defaults=True, exclude=_NOT_LOCKED).items():
        if name == "python_filter":
            values[name] = value.rpartition(":")[2]
        elif isinstance(value, dict) or not (  # `sources` has been read from its file by now
            flag_of(type(settings).model_fields[name]).path or (name == PATH_OR_NAME.get(flow) and value[0] == "/")
        ):
            values[name] = value if len(json.dumps(value)) <= _LONGEST_VALUE else f"sha256:{fingerprint(value)}"
    return values


def read_lock(path: Path, *, required: bool) -> dict[str, StepState]:
    """Unless it is required, a lock that is absent or damaged, as by a merge, is as good as an empty one."""
    if not path.exists():
        if required:
            raise CheckError(f"{path} does not exist. Run the pipeline once without --locked, which writes it.")
        return {}
    text = read_small_text(path, "lock file", MAX_LOCK_BYTES)
    if text.strip() and SCHEMA not in text:
        raise InputError(f"{path} is not a {SCHEMA} file, and was left alone. Move it away, or rename the pipeline.")
    try:
        return {key: from_json(StepState, state) for key, state in json.loads(text)["steps"].items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        if required:
            raise InputError(f"{path} is damaged. Restore it, or run without --locked to write it again.") from None
        return {}


def write_lock(path: Path, steps: Mapping[str, StepState]) -> None:
    with atomic_file(path) as temporary:
        write_json(temporary, {"schema": SCHEMA, "steps": to_json(dict(steps))})
