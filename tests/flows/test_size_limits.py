"""A file over its stated limit is refused by its size, before it or the corpus is read."""

import os

import pytest

from tests.fixtures.commands import Cli
from tokenmill.errors import InputError
from tokenmill.io.files import read_small_text


@pytest.fixture
def huge(tmp_path):
    """Sparse, and so large that reading it would not end."""
    (path := tmp_path / "huge").touch()
    os.truncate(path, 10**12)
    return path


@pytest.mark.parametrize(
    "command",
    [
        "build absent --name a --exclude {}",
        "inspect absent --exclude {}",
        "train absent --name a --profile-file {}",
        "grow a --from {}",
        "find --hashes {}",
        "build --config {}",
        "run {}",
    ],
)
def test_a_command_refuses_it_at_once(tmp_path, huge, command):
    outcome = Cli(tmp_path / "home").run(*command.format(huge).split())
    assert (outcome.status, f"{huge}: a " in outcome.stderr, "at most" in outcome.stderr) == (2, True, True), outcome


def test_none_of_it_is_read(huge):
    with pytest.raises(InputError, match="at most"):
        read_small_text(huge, "signature", 10**12 - 1)
