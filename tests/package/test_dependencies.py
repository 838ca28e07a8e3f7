"""pyproject.toml declares just what the source imports, and private names of Prefect and Numba stay in one place."""

import ast
import re
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from prefect.context import serialize_context

from tokenmill.tasks.prefect_internals import settings_serialized_once

ROOT = Path(__file__).resolve().parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SOURCES = {
    path.relative_to(ROOT).as_posix(): ast.parse(path.read_bytes())
    for folder in PYPROJECT["tool"]["setuptools"]["package-dir"].values()
    for path in (ROOT / folder).rglob("*.py")
}
# protobuf is imported for us, by sentencepiece's description of its model file.
DISTRIBUTIONS = {"sentencepiece.sentencepiece_model_pb2": "protobuf"}

# For each library: the one module that may use its private names, its documented modules that the others may use,
# and the private names that a documented module or object also offers.
INTERNALS = {
    "numba": (
        "core/arrays/numba_internals.py",
        r"numba\.(njit|config|types|extending)\b|numba$",
        r"_nrt|no_c\w+_wrapper|_cache_file|_overloads|py_func|targetoptions|make_array|get_dummy_value|enable_boundscheck",
    ),
    "prefect": (
        "tasks/prefect_internals.py",
        r"prefect\.(\w+$|(artifacts|automations|blocks\.webhook|cache_policies|client|context|deployments|exceptions"
        r"|flows|futures|runner|runtime|schedules|settings|states|task_runners|tasks|types|utilities\.annotations)\."
        r"|resource\.(id|role)$)",  # the last are labels of events, and no modules
        r"GLOBAL_SETTINGS_CONTEXT|refresh_global_settings_context|SettingsContext|EventsWorker|APILogWorker|drain_all",
    ),
}


def declared(extra=None):
    lines = PYPROJECT["project"]["optional-dependencies"][extra] if extra else PYPROJECT["project"]["dependencies"]
    return {requirement.name: requirement for requirement in map(Requirement, lines)}


EXTRAS = {extra: declared(extra) for extra in PYPROJECT["project"]["optional-dependencies"].keys() - {"test", "bench"}}


def imported(tree):
    """Yield the dotted name of each import, and the extra that `require` names for it."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from ((alias.name, None) for alias in node.names)
            case ast.ImportFrom(module, names):
                yield from ((f"{module}.{alias.name}", None) for alias in names)
            case ast.Call(ast.Name("require"), [ast.Constant(module)], [ast.keyword("extra", ast.Constant(extra))]):
                yield module, extra


def distributions(name):
    top = name.partition(".")[0]
    if top not in {*sys.stdlib_module_names, "tokenmill"}:
        yield top.replace("_", "-")
    yield from (distribution for module, distribution in DISTRIBUTIONS.items() if name.startswith(module))


def test_what_is_imported_is_declared_and_what_is_declared_is_imported():
    imports = {pair for tree in SOURCES.values() for pair in imported(tree)}
    used = {(distribution, extra) for name, extra in imports for distribution in distributions(name)}
    optional = {(name, extra) for extra, names in EXTRAS.items() for name in names}
    assert {(name, extra) for name, extra in used if extra} == optional
    assert {name for name, extra in used if not extra} - {name for name, _ in optional} == declared().keys()


def test_every_dependency_has_a_lower_bound():
    for requirements in (declared(), *EXTRAS.values()):
        assert [name for name, requirement in requirements.items() if ">=" not in str(requirement.specifier)] == []


@pytest.mark.parametrize("library", INTERNALS)
def test_a_library_whose_private_names_we_use_is_held_to_the_tested_minor_release(library):
    tested, allowed = Version(version(library)), declared()[library].specifier
    assert tested in allowed
    assert f"{tested.major}.{tested.minor + 1}" not in allowed
    assert f"{tested.major}.{tested.minor - 1}.99" not in allowed


def private_uses(tree, library):
    _, documented, private = INTERNALS[library]
    dotted, words = [name for name, _ in imported(tree)], []
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=word):
                dotted.append(ast.unparse(node))
                words.append(word)
            case ast.Constant(str(word)):
                dotted += re.findall(rf"^{library}\.\w+\.[\w.]+$", word)
                words.append(word)
            case ast.Name(word) | ast.keyword(str(word)) | ast.alias(word):
                words.append(word)
    ours = [name for name in dotted if name.partition(".")[0] == library]
    return {
        *(name for name in ours if not re.match(documented, name) or re.search(r"\._[a-z]|^prefect\.server", name)),
        *(word for word in words if re.fullmatch(private, word)),
    }


@pytest.mark.parametrize("library", INTERNALS)
def test_private_names_are_used_in_one_module(library):
    uses = {path: names for path, tree in SOURCES.items() if (names := private_uses(tree, library))}
    assert list(uses) == [INTERNALS[library][0]], uses


@pytest.mark.parametrize(
    ("library", "line"),
    [
        ("numba", "from numba.core import cgutils"),
        ("numba", "numba.core.types.int64"),
        ("numba", "kernel(function, _nrt=False)"),
        ("numba", "options = {'no_cpython_wrapper': True}"),
        ("prefect", "from prefect import server"),
        ("prefect", "import prefect.server.database"),
        ("prefect", "from prefect._internal.concurrency import api"),
        ("prefect", "from prefect.context import _anything"),
        ("prefect", "from prefect.context import SettingsContext as Context"),
        ("prefect", "sys.modules.get('prefect.events.worker')"),
        ("prefect", "context.GLOBAL_SETTINGS_CONTEXT"),
    ],
)
def test_each_way_to_use_a_private_name_is_seen(library, line):
    assert private_uses(ast.parse(line), library)


def test_only_our_decorators_compile_kernels():
    """A plain `njit(cache=True)` would outlive a change to its helpers."""
    users = {path for path, tree in SOURCES.items() for name, _ in imported(tree) if name.startswith("numba")}
    assert users == {f"core/arrays/{name}.py" for name in ("kernels", "intrinsics", "numba_internals")}


def test_prefect_takes_the_settings_that_were_serialized_once():
    plain = serialize_context()["settings_context"]
    with settings_serialized_once():
        first, second = (serialize_context()["settings_context"] for _ in range(2))
    assert first is second
    assert first == plain
