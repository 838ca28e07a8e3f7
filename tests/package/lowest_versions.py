"""Small builds on the lowest versions that pyproject.toml allows. `make lowest` installs them, and runs this file.

Only the commands run in that environment. The tests, and the Postgres and S3 servers, run in the usual one.
"""

import gzip
import json
import os
import subprocess
import tomllib
from importlib.metadata import distributions
from pathlib import Path

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.fixtures.corpora import BUILD_FLAGS

PROJECT = tomllib.loads((Path(__file__).resolve().parents[2] / "pyproject.toml").read_text())["project"]
VENV = Path(os.environ["LOWEST_VENV"]).absolute()


@pytest.fixture
def lowest(tmp_path):
    """The command line of that environment. Each flow starts its own Prefect server, at the lowest version too."""

    def run(*words):
        env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "PREFECT_API"))}
        command = [VENV / "bin/tokenmill", *map(str, words), "--home", tmp_path / "lowest"]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if "--json" in words else done.stdout

    return run


def digests(result):
    return {kind: result[kind]["digest"] for kind in ("sample", "tokenizer", "dataset")}


def test_each_dependency_is_at_its_lower_bound():
    """If one is higher, its bound cannot be installed beside the others, and so is not tested. Raise it."""
    found = distributions(path=[str(next(VENV.glob("lib/python*/site-packages")))])
    installed = {canonicalize_name(each.name): Version(each.version) for each in found}
    extras = [
        lines for extra, lines in PROJECT["optional-dependencies"].items() if extra not in ("torch", "test", "bench")
    ]
    bounds = {
        requirement.name: Version(bound.version)
        for lines in (PROJECT["dependencies"], *extras)
        for requirement in map(Requirement, lines)
        for bound in requirement.specifier
        if bound.operator == ">="
    }
    assert {name: installed.get(name) for name in bounds} == bounds


def test_a_build_from_several_formats_gives_the_usual_digests(lowest, corpus, cli):
    first, second, third = sorted(corpus.rglob("*.jsonl"))
    first.with_suffix(".jsonl.gz").write_bytes(gzip.compress(first.read_bytes()))
    second.with_suffix(".jsonl.zst").write_bytes(pa.compress(second.read_bytes(), "zstd", asbytes=True))
    pyarrow.parquet.write_table(pyarrow.json.read_json(third), third.with_suffix(".parquet"))
    for path in (first, second, third):
        path.unlink()
    build = ("build", corpus, "--name", "web", *BUILD_FLAGS)

    assert digests(lowest(*build, "--json")) == digests(cli(*build))
    assert "tokenizer/web@1" in lowest("lineage", "dataset/web")
    assert "dataset/web" in lowest("ls")
    assert "--vocab-size" in lowest("build", "--help")
    assert Path(lowest("export", "web", "--format", "hf", "--json")["export"]["path"], "tokenizer.json").is_file()


@pytest.mark.slow
def test_a_build_on_dask_postgres_and_s3_gives_the_usual_digests(lowest, corpus, cli, postgres, s3, monkeypatch):
    build = ("build", corpus, "--name", "web", "--model-type", "byte-bpe", *BUILD_FLAGS)
    usual = cli(*build)
    monkeypatch.setenv("TOKENMILL_REGISTRY", postgres.new_registry())
    monkeypatch.setenv("TOKENMILL_STORE", f"{s3}/store")

    result = lowest(*build, "--dask", "local", "--workers", 1, "--json")

    assert digests(result) == digests(usual)
    assert result["dataset"]["path"].startswith(s3)
    assert lowest("export", "web", "--format", "tiktoken", "--json")["export"]["path"].startswith(s3)
