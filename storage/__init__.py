"""The artifact store and the registry."""

from typing import TYPE_CHECKING

from tokenmill.imports import lazy_attributes
from tokenmill.storage.records import (
    Alias,
    AppliedTakedown,
    Artifact,
    Check,
    Event,
    Holder,
    Input,
    Lineage,
    Node,
    Rows,
    Run,
    RunStep,
    StoredFile,
    Takedown,
    Version,
)

if TYPE_CHECKING:
    from tokenmill.storage.registry import Registry

__all__ = [
    "Alias",
    "AppliedTakedown",
    "Artifact",
    "Check",
    "Event",
    "Holder",
    "Input",
    "Lineage",
    "Node",
    "Registry",
    "Rows",
    "Run",
    "RunStep",
    "StoredFile",
    "Takedown",
    "Version",
]

# Late, so that a worker that only has the store never loads SQLAlchemy.
__getattr__ = lazy_attributes(__name__, {"Registry": "tokenmill.storage.registry"})
