import pytest

from tests.fixtures.commands import Cli
from tokenmill.storage import Registry


@pytest.fixture
def registry(database, tmp_path):
    with Registry.open(tmp_path / "home") as opened:
        yield opened


@pytest.fixture
def mill(registry):
    """The command line on `registry`, with no Prefect server."""
    return Cli(registry.home)
