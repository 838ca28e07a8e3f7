"""A wheel and a git install work outside the checkout. Their dependencies are those of this environment."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = ("core", "cli", "flows", "storage", "tasks")
PIP = (sys.executable, "-m", "pip", "--quiet")


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def files_in(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.suffix != ".pyc"}


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    work = tmp_path_factory.mktemp("install")
    source = work / "source"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copyfile(ROOT / name, source / name)
    for words in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Source"]):
        call("git", *words, cwd=source)
    call(*PIP, "wheel", "--no-deps", "--wheel-dir", work, source)
    for name, requirement in (("wheel", next(work.glob("*.whl"))), ("git", f"git+{source.as_uri()}")):
        call(*PIP, "install", "--no-deps", "--no-compile", "--target", work / name, requirement)
    return work


def test_both_install_every_file_under_one_name(installs):
    expected = files_in(installs / "source/core")
    for folder in FOLDERS[1:]:
        expected |= {folder / name: data for name, data in files_in(installs / "source" / folder).items()}
    for name in ("wheel", "git"):
        assert files_in(installs / name / "tokenmill") == expected
        assert {path.name.partition("-")[0] for path in (installs / name).iterdir()} == {"tokenmill", "bin"}


@pytest.mark.slow
def test_the_demo_runs_from_the_wheel_with_no_set_up(installs, tmp_path):
    """The git install has the same files, so one run, which compiles every kernel afresh, serves for both."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    env |= {"PYTHONPATH": str(installs / "wheel"), "HOME": str(tmp_path / "user")}
    where = call(sys.executable, "-c", "import tokenmill.cli; print(tokenmill.cli.__file__)", cwd=tmp_path, env=env)
    assert where.startswith(str(installs / "wheel"))
    result = json.loads(call(installs / "wheel/bin/tokenmill", "demo", "--json", cwd=tmp_path, env=env))
    assert (result["dataset"]["ref"], result["warnings"]) == ("dataset/demo@1", [])
    assert result["dataset"]["tokens"] > 100_000
    assert (tmp_path / ".tokenmill").is_dir()
    assert not (tmp_path / "user/.prefect").exists()
