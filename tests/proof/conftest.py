import pytest

from tests.fixtures.commands import Cli
from tokenmill.storage import Registry


@pytest.fixture
def registry(tmp_path):
    with Registry.open(tmp_path / "home") as opened:
        yield opened


@pytest.fixture
def mill(registry):
    """The command line on `registry`, with no Prefect server."""
    return Cli(registry.home)


@pytest.fixture
def checkpoint(tmp_path):
    """The names are such that sorting them as text and as paths gives two orders."""
    folder = tmp_path / "checkpoint"
    for name in ("model.safetensors", "config.json", "rank/0.bin", "rank-1.bin", "模型.txt"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"weights of {name}")
    return folder
