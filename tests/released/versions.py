"""Making tokenmill believe that other releases are installed."""

import importlib.metadata
import sys
from contextlib import contextmanager

import pytest


def _modules():
    return [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == "tokenmill"]


def _replace_copies(name, old, new):
    """A module that is first imported meanwhile copies the false value, so the copies are sought each time."""
    for module in _modules():
        if vars(module).get(name) == old:
            setattr(module, name, new)


@contextmanager
def pretending(versions):
    """Libraries still get the truth, since some refuse to load beside an old release of another."""
    installed, release = importlib.metadata.version, importlib.import_module("tokenmill").__version__
    pretended = versions.get("tokenmill", release)

    def version(name):
        ours = sys._getframe(1).f_globals.get("__name__", "").startswith("tokenmill")
        return versions[name] if ours and name in versions else installed(name)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(importlib.metadata, "version", version)
        _replace_copies("version", installed, version)
        _replace_copies("__version__", release, pretended)
        try:
            yield
        finally:
            _replace_copies("version", version, installed)
            _replace_copies("__version__", pretended, release)
