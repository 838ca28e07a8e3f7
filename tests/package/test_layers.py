"""The folders import only downward, and look-ups stay light."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FORBIDDEN = {
    "core": ("tokenmill.cli", "tokenmill.flows", "tokenmill.tasks", "tokenmill.storage", "prefect", "sqlalchemy"),
    "storage": ("tokenmill.cli", "tokenmill.flows", "tokenmill.tasks", "prefect"),
    "tasks": ("tokenmill.cli", "tokenmill.flows"),
    "flows": ("tokenmill.cli",),
}


def imported(path):
    """Every module that a file imports, also through a "module:name" string."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and str(node.value).startswith("tokenmill.") and ":" in str(node.value):
            yield node.value.partition(":")[0]


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_a_folder_imports_only_downward(folder):
    found = [(path.name, name) for path in (ROOT / folder).rglob("*.py") for name in imported(path)]
    assert found
    assert [
        (path, name) for path, name in found if f"{name}.".startswith(tuple(f"{m}." for m in FORBIDDEN[folder]))
    ] == []


def test_look_ups_import_neither_prefect_nor_torch(built):
    script = """
import io, sys
from tokenmill.cli.app import run
for words in (["ls"], ["show", "dataset/web"], ["runs"], ["encode", "web"], ["decode", "web"]):
    sys.stdin = io.TextIOWrapper(io.BytesIO(b"[300]"))
    assert run([*words, "--home", sys.argv[1]]) == 0
assert not {"prefect", "torch"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script, built.home], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
