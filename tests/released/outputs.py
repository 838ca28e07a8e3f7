"""What of a command's JSON is promised: its keys and their types, and for a flow the values that content decides."""

import math
from collections import Counter

# Tables whose keys are data, such as a domain's name.
_TABLES = {
    "added", "bytes_per_token", "domains", "dropped", "files", "mix", "packages", "repaired", "scripts", "sources",
    "splits",
}  # fmt: skip
# A later release may run other steps, under other names, and record other packages. NumPy draws an interval.
_UNSTABLE = {"interval", "mb_per_second", "run", "path", "reused", "steps", "step", "packages"}


def shape(value, path="", table=False):
    """Return "path: type" for everything in a JSON value."""
    found = {f"{path or '.'}: {'null' if value is None else type(value).__name__}"}
    if isinstance(value, dict):
        for key, item in value.items():
            found |= shape(item, f"{path}.{'*' if table else key}", not table and key in _TABLES)
    elif isinstance(value, list):
        found.update(*(shape(item, f"{path}[]") for item in value))
    return found


def stable(value, also=()):
    """Return a flow's result without what depends on the run, the machine or the names of steps."""
    if isinstance(value, dict):
        return {key: stable(item, also) for key, item in value.items() if key not in _UNSTABLE and key not in also}
    return [stable(item, also) for item in value] if isinstance(value, list) else value


def _gists(warnings):
    """A later release may warn of more, and give other advice. What it found, the first sentence, stays."""
    return Counter(text.partition(". ")[0] for text in warnings)


def departures(old, new, path="", table=False):
    """Yield each way in which `new` is not `old` with keys added. A table of data may gain none."""
    if isinstance(old, dict) and isinstance(new, dict):
        yield from (f"{path}.{key} is gone" for key in old if key not in new)
        yield from (f"{path}.{key} is new" for key in new if table and key not in old)
        for key in filter(new.__contains__, old):
            if key == "warnings":
                yield from (f"{path}.{key} lost {text!r}" for text in _gists(old[key]) - _gists(new[key]))
            else:
                yield from departures(old[key], new[key], f"{path}.{key}", not table and key in _TABLES)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from departures(*pair, f"{path}[{index}]")
    elif type(old) is not type(new) or not (math.isclose(old, new) if isinstance(old, float) else old == new):
        yield f"{path} was {old!r}, and is {new!r}"
