"""The groups of flags in `--help`. A flag's group follows from where its options class lives."""

from functools import cache
from typing import TYPE_CHECKING

from cyclopts import Group

if TYPE_CHECKING:
    from pydantic import BaseModel

_REQUIRED, OWN, RUNNING = "Required", "Options", "Running"

# In the order of the help, by the start of a module's name. Another subject of core/ gets a group of its own name.
_TITLES = {
    "flows.settings.base": RUNNING,
    "flows": OWN,
    "cli": OWN,
    "corpus": "Reading",
    "cleaning": "Cleaning",
    "sampling": "Sampling",
    "training": "Training",
    "growth": "Growth",
    "tokenizer": "Tokenizer",
    "distill": "Distillation",
    "compare": "Comparing and promoting",
    "splits": "Splits and shards",
    "dataset": "Splits and shards",
    "chat": "Conversations",
}
_ORDER = [_REQUIRED, *(title for title in _TITLES.values() if title != RUNNING)]


def group_of(model: "type[BaseModel]", name: str) -> Group:
    if model.model_fields[name].is_required():
        return group(_REQUIRED)
    origin = next(base for base in reversed(model.__mro__) if name in getattr(base, "model_fields", ()))
    place = origin.__module__.removeprefix("tokenmill.")
    subject = place.partition(".")[0]
    return group(_TITLES.get(place) or _TITLES.get(subject) or subject.capitalize())


@cache
def group(title: str) -> Group:
    return Group(title, sort_key=_ORDER.index(title) if title in _ORDER else len(_ORDER) + (title == RUNNING))
