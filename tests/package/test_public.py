"""What a release made public stays. `python -m tests.package.test_public` records today's additions."""

import importlib
import inspect
import json
from pathlib import Path

from tokenmill.cli.app import COMMANDS
from tokenmill.flows.catalog import FLOWS
from tokenmill.flows.settings.base import key_of
from tokenmill.imports import load

RECORD = Path(__file__).with_name("public.json")
MODULES = [f"tokenmill{name}" for name in ("", ".actions", ".distill", ".flows", ".loader", ".storage")]


def surface():
    """The names of each public module, and the settings or parameters of each command."""
    found = {name: importlib.import_module(name).__all__ for name in MODULES}
    for name, entry in FLOWS.items():
        found[f"flow {name}"] = [key_of(*field) for field in entry.load_settings().model_fields.items()]
    for name, (target, _) in COMMANDS.items():
        found[f"command {name}"] = inspect.signature(load(f"tokenmill.cli.{target}")).parameters
    return {name: " ".join(sorted(members)) for name, members in found.items()}


def test_nothing_public_is_added_or_removed_unawares():
    assert surface() == json.loads(RECORD.read_text())


def test_every_public_name_imports():
    for module in map(importlib.import_module, MODULES):
        assert all(callable(getattr(module, name)) for name in module.__all__)


if __name__ == "__main__":
    RECORD.write_text(json.dumps(surface(), indent=2, sort_keys=True) + "\n")
