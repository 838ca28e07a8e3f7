"""Who may skip: anyone, whatever CI says, except under --fail-on-skip. Each case is a pytest run in a small clone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PLUGIN = Path(__file__).parents[1] / "fixtures/skips.py"
NEEDS_SHARED = "def test(shared): assert shared.is_dir()"
SKIPS = {
    "in a test": "def test(): pytest.skip('absent')",
    "in a fixture": "@pytest.fixture\ndef server(): pytest.skip('absent')\ndef test(server): pass",
    "by a mark": "@pytest.mark.skipif(True, reason='absent')\ndef test(): pass",
    "of a whole file": "pytest.importorskip('no_such_module')",
}


def run(tmp_path, sources, *flags):
    """Return the exit status and the counts."""
    tests = tmp_path / "clone/tests"
    (tests / "fixtures").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(PLUGIN, tests / "fixtures/skips.py")
    for number, source in enumerate(sources):
        (tests / f"test_{number}.py").write_text(f"import pytest\n{source}\n")
    env = {**os.environ, "CI": "true", "PYTEST_ADDOPTS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.fixtures.skips", "--continue-on-collection-errors"]
    done = subprocess.run([*command, *flags], cwd=tests.parent, env=env, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout.splitlines()[-1].partition(" in ")[0]


@pytest.mark.parametrize("has_shared", [False, True])
def test_a_skip_fails_only_when_that_is_asked_for(tmp_path, has_shared):
    if has_shared:
        (tmp_path / "shared").mkdir()
    assert run(tmp_path, SKIPS.values()) == (0, "4 skipped")
    assert run(tmp_path, SKIPS.values(), "--fail-on-skip") == (1, "1 failed, 3 errors")


def test_a_clone_without_the_outside_data_passes(tmp_path):
    assert run(tmp_path, [NEEDS_SHARED], "--fail-on-skip") == (0, "1 skipped")
    (tmp_path / "shared").mkdir()
    assert run(tmp_path, [NEEDS_SHARED], "--fail-on-skip") == (0, "1 passed")
