"""SQL is written only in storage/db, and only storage holds the database."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[2]


def files_with(wanted):
    paths = [path for top in ("core", "cli", "flows", "tasks", "storage") for path in (ROOT / top).rglob("*.py")]
    return {path.relative_to(ROOT) for path in paths if any(map(wanted, ast.walk(ast.parse(path.read_text()))))}


def test_only_the_db_folder_imports_sqlalchemy_or_runs_a_statement():
    def speaks_sql(node):
        match node:
            case ast.Import(names):
                return any(alias.name.startswith("sqlalchemy") for alias in names)
            case ast.ImportFrom(module):
                return module.startswith("sqlalchemy")
            case ast.Attribute(ast.Name("connection"), method):
                return method in ("execute", "exec_driver_sql", "scalar")

    assert {path.parts[:2] for path in files_with(speaks_sql)} == {("storage", "db")}


def test_only_storage_reaches_a_registrys_database():
    found = files_with(lambda node: isinstance(node, ast.Attribute) and node.attr == "database")
    assert {path.parts[0] for path in found} == {"storage"}
