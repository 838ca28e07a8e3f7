"""A cached kernel lasts exactly as long as the source that it draws on. Each run is a new process."""

import ast
import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import tokenmill
from tokenmill.arrays.source_digest import sources_of

PACKAGE = Path(tokenmill.__file__).parent
FILES = {
    "constants.py": "FACTOR = 2\n",
    "unrelated.py": "OTHER = 1\n",
    "tables/__init__.py": "OFFSET = 100\n",
    "tables/helpers.py": """
from tokenmill.arrays.kernels import helper
from tokenmill.constants import (
    FACTOR,
)

@helper
def scaled(value):
    return value * FACTOR + 0
""",
    "example.py": """
import tokenmill.tables as tables
from tokenmill.arrays.intrinsics import select
from tokenmill.arrays.kernels import bare_kernel
from tokenmill.tables import helpers

@bare_kernel
def compute(values, at):
    return select(at < 9, helpers.scaled(values[at]), 0) + tables.OFFSET
""",
}
SCRIPT = """
import json, sys, numpy
from tokenmill import progress
from tokenmill.example import compute
with progress.noticing((notices := []).append):
    try:
        result = compute(numpy.array([3, 4])[:1], int(sys.argv[1]))
    except IndexError:
        result = "IndexError"
    compute(numpy.array([3], numpy.uint8), 0)
compiled = bool(compute.stats.cache_misses)
assert len(notices) == compiled, "one line, however much is compiled"
assert ("numba.np.arraymath" in sys.modules) == compiled, "loading needs none of what Numba can compile"
print(json.dumps([result, "compiled" if compiled else "cached", *(["not kept"] * ("NUMBA_CACHE_DIR" in str(notices)))]))
"""


@pytest.fixture
def package(tmp_path):
    """A copy of the package, with a kernel that draws on other files in each way that Python allows."""
    copy = shutil.copytree(PACKAGE, tmp_path / "tokenmill", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "tables").mkdir()
    for name, source in FILES.items():
        (copy / name).write_text(source)
    return copy


def run(package, at=0, **variables):
    env = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")} | variables
    command = [sys.executable, "-B", "-c", SCRIPT, str(at)]
    return json.loads(subprocess.check_output(command, cwd=package.parent, env=env))


def edit(path, old, new):
    """Change the content, and neither the size nor the time."""
    before, source = path.stat(), path.read_text()
    assert (source.count(old), len(old)) == (1, len(new))
    path.write_text(source.replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_change_to_anything_that_a_kernel_draws_on_takes_effect_and_no_other_compiles(package):
    assert run(package) == [106, "compiled"]
    edit(package / "unrelated.py", "1", "2")
    for path in package.rglob("*.py"):
        path.touch()
    assert run(package) == [106, "cached"]
    for name, old, new, expected in [
        ("tables/helpers.py", "+ 0", "+ 1", 107),
        ("constants.py", "2", "5", 116),
        ("tables/__init__.py", "100", "200", 216),
    ]:
        edit(package / name, old, new)
        assert run(package) == [expected, "compiled"], name
    intrinsics = package / "arrays/intrinsics.py"
    intrinsics.write_text(intrinsics.read_text().replace("builder.select(*arguments)", "builder.mul(*arguments[1:])"))
    assert run(package) == [200, "compiled"]


def test_bounds_checks_have_a_cache_of_their_own(package):
    """Index 1 is past the end of the view, and within the array behind it."""
    assert run(package, at=1) == [108, "compiled"]
    assert run(package, at=1, NUMBA_BOUNDSCHECK="1") == ["IndexError", "compiled"]
    assert run(package, at=1) == [108, "cached"]
    assert run(package, at=1, NUMBA_BOUNDSCHECK="1") == ["IndexError", "cached"]


def test_with_no_writable_folder_a_kernel_is_compiled_for_each_run(package):
    (package / "__pycache__").touch()
    assert run(package, XDG_CACHE_HOME=str(package / "example.py")) == [106, "compiled", "not kept"]


def imported_files(path):
    """What Python's own parser and finder say that a file imports from the package."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (find_spec(alias.name).origin for alias in node.names if alias.name.startswith("tokenmill"))
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("tokenmill"):
            spec = find_spec(node.module)
            for alias in node.names:
                yield ((spec.submodule_search_locations and find_spec(f"{node.module}.{alias.name}")) or spec).origin


def test_every_real_kernel_depends_on_just_the_files_that_it_imports():
    modules = [path for path in PACKAGE.glob("*/**/*.py") if "arrays.kernels import" in path.read_text()]
    assert len(modules) > 15
    for module in modules:
        expected = [module]
        for path in expected:
            expected += {Path(file) for file in imported_files(path)} - set(expected)
        assert sources_of(module) == set(expected), module


def test_a_command_says_once_on_stderr_that_it_compiles(tmp_path):
    (corpus := tmp_path / "web.txt").write_text("one\n\ntwo\n")
    command = [sys.executable, "-m", "tokenmill.cli", "inspect", corpus, "--text-mode", "paragraph", "--json"]
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for lines in (1, 0):
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
        assert (json.loads(done.stdout)["documents"], done.stderr.count("Compiling")) == (2, lines)
