"""The folders import only downward, the subjects of core form no cycle, and look-ups stay light."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SQL = ("sqlalchemy", "alembic", "sqlite3")
FORBIDDEN = {
    "core": ("tokenmill.cli", "tokenmill.flows", "tokenmill.tasks", "tokenmill.storage", "prefect", *SQL),
    "storage": ("tokenmill.cli", "tokenmill.flows", "tokenmill.tasks", "prefect"),
    "tasks": ("tokenmill.cli", "tokenmill.flows", *SQL),
    "flows": ("tokenmill.cli", *SQL),
    "cli": SQL,
}
PREFECTS_OWN_DATABASE = ("flows/server/", "sqlite3")
TARGET = re.compile(r"(tokenmill(?:\.\w+)+)(?<!\.v\d)(?:\.|:[\w.]*)?")  # a schema's name ends like ".v1"


def called(node):
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else None


def package_path(node):
    """The dotted name of `resources.files("a").joinpath("b")` or `resources.files("a") / "b"`, else None."""
    if called(node) == "files" and node.args and isinstance(node.args[0], ast.Constant):
        return node.args[0].value
    if called(node) == "joinpath" and node.args:
        top, below = package_path(node.func.value), node.args[0]
    elif isinstance(node, ast.BinOp):
        top, below = package_path(node.left), node.right
    else:
        return None
    return f"{top}.{below.value.partition('/')[0]}" if top and isinstance(below, ast.Constant) else None


def imported(path):
    """Every module that a file imports: at any depth, for types alone, by a string, or for its data files."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and (target := TARGET.fullmatch(str(node.value))):
            yield target[1]  # also the start of an f-string
        elif called(node) in ("import_module", "__import__", "require", "load") and node.args:
            if isinstance(node.args[0], ast.Constant):
                yield str(node.args[0].value).partition(":")[0]
        elif name := package_path(node):
            yield name


def cycle_in(core):
    """Return a cycle among the folders and modules directly in `core`, as a list of their names, or None."""
    graph = {path.stem: set() for path in core.iterdir() if path.is_dir() or path.suffix == ".py"}
    exported = (core / "__init__.py").read_text()
    for path in core.rglob("*.py"):
        subject = Path(path.relative_to(core).parts[0]).stem
        for name in imported(path):
            if name.startswith("tokenmill."):
                used = name.split(".")[1]
                used = "__init__" if f'"{used}"' in exported else used
                graph[subject] |= {used} & graph.keys() - {subject}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return None


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_a_folder_imports_only_downward_and_only_storage_speaks_sql(folder):
    found = [(str(path.relative_to(ROOT)), name) for path in (ROOT / folder).rglob("*.py") for name in imported(path)]
    assert found
    forbidden, (place, module) = tuple(f"{name}." for name in FORBIDDEN[folder]), PREFECTS_OWN_DATABASE
    wrong = [(path, name) for path, name in found if f"{name}.".startswith(forbidden)]
    assert [(path, name) for path, name in wrong if not (path.startswith(place) and name == module)] == []


def test_the_subjects_of_core_form_no_cycle():
    assert cycle_in(ROOT / "core") is None


@pytest.mark.parametrize(
    "source",
    [
        "import tokenmill.high.module",
        "from tokenmill import high",
        "from tokenmill import Lazy",
        "def late():\n    from tokenmill.high.module import name",
        "if TYPE_CHECKING:\n    from tokenmill.high.module import Name",
        'load("tokenmill.high.module:name")',
        'KINDS = {"kind": "tokenmill.high.module:Name"}',
        'lazy_attributes(__name__, {"Name": "tokenmill.high.module"})',
        'importlib.import_module("tokenmill.high")',
        'load(f"tokenmill.high.{module}:{name}")',
        'load(f"tokenmill.high.module:{name}")',
        'resources.files("tokenmill.high").joinpath("a.jinja")',
        'resources.files("tokenmill").joinpath("high", "a.jinja")',
        'files("tokenmill") / "high/a.jinja"',
    ],
)
def test_a_cycle_is_seen_however_it_is_spelled(tmp_path, source):
    (tmp_path / "__init__.py").write_text('lazy_attributes(__name__, {"Lazy": "tokenmill.high.module"})')
    (tmp_path / "high").mkdir()
    (tmp_path / "high" / "module.py").write_text("from tokenmill.low import name")
    (tmp_path / "low.py").write_text('NOT_IMPORTS = "tokenmill.high.v1", "tokenmill.json", "See tokenmill.high."')
    assert cycle_in(tmp_path) is None
    (tmp_path / "low.py").write_text(source)
    assert {"high", "low"} <= set(cycle_in(tmp_path))


def test_look_ups_import_neither_prefect_nor_torch(built, tmp_path):
    (tmp_path / "job.toml").write_text(f'[steps.a]\nflow = "build"\ncorpus = "{built.corpus}"\nname = "web"')
    script = """
import io, sys
from tokenmill.cli.app import run
inspect = ["inspect", sys.argv[2], "--tokenizer", "web"]
dry_run = ["run", sys.argv[3], "--dry-run"]
for words in (["ls"], ["show", "dataset/web"], ["runs"], ["encode", "web"], ["decode", "web"], inspect, dry_run):
    sys.stdin = io.TextIOWrapper(io.BytesIO(b"[300]"))
    assert run([*words, "--home", sys.argv[1]]) == 0
assert not {"prefect", "torch"} & set(sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script, built.home, built.corpus, tmp_path / "job.toml"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
