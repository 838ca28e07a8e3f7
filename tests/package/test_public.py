"""Additions to the public surface are deliberate. `python -m tests.package.test_public` records today's.

That nothing released is lost is checked in tests/released, against records that are never made again.
"""

import importlib
import json
from pathlib import Path

from tests.released.surface import MODULES, dumps, surface

RECORD = Path(__file__).with_name("public.json")


def test_nothing_public_is_added_or_removed_unawares():
    assert surface() == json.loads(RECORD.read_text())


def test_every_public_name_imports():
    for module in map(importlib.import_module, MODULES):
        assert all(callable(getattr(module, name)) for name in module.__all__)


if __name__ == "__main__":
    RECORD.write_text(dumps(surface()))
