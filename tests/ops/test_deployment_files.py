"""The files in deployments/ that cannot be run without Docker or systemd, checked as far as is possible."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest
import yaml

from tests.ops.served import DEPLOYMENTS
from tokenmill.cli.app import make_app
from tokenmill.flows.server.serving import PASSWORD_VARIABLE
from tokenmill.storage.db.database import parse_url

PROJECT = tomllib.loads((DEPLOYMENTS.parent / "pyproject.toml").read_text())
DOCKERFILE = (DEPLOYMENTS / "Dockerfile").read_text()
UNIT = (DEPLOYMENTS / "tokenmill.service").read_text()


def recipes_served_by(words):
    function, bound, _ = make_app(words).parse_args(words, exit_on_error=False)
    assert function.__name__ == "serve"
    return bound.args


def test_the_image_gets_what_an_install_needs_and_starts_a_real_command():
    allowed = set(re.findall(r"^!(.+)$", (DEPLOYMENTS / "Dockerfile.dockerignore").read_text(), re.MULTILINE))
    assert allowed >= {"pyproject.toml", "README.md", *PROJECT["tool"]["setuptools"]["package-dir"].values()}
    extras = re.search(r"/source\[(.+?)\]", DOCKERFILE)[1].split(",")
    assert set(extras) <= PROJECT["project"]["optional-dependencies"].keys()
    assert recipes_served_by(json.loads(re.search(r"^CMD (.+)$", DOCKERFILE, re.MULTILINE)[1])) == ()


def test_the_compose_file_mounts_its_recipes_and_holds_no_password():
    services = yaml.safe_load((DEPLOYMENTS / "compose.yaml").read_text())["services"]
    ours, environment = services["tokenmill"], services["tokenmill"]["environment"]
    assert (DEPLOYMENTS / ours["build"]["context"] / ours["build"]["dockerfile"]).is_file()
    mounted = {volume.split(":")[1]: volume.split(":")[0] for volume in ours["volumes"] if volume.startswith("./")}
    assert [(DEPLOYMENTS / mounted[str(path)]).is_file() for path in recipes_served_by(ours["command"])] == [True] * 2
    assert ours["ports"] == ["127.0.0.1:4200:4200"]
    assert re.fullmatch(r"\$\{\w+:\?.+\}", environment[PASSWORD_VARIABLE])
    url, postgres = parse_url(environment["TOKENMILL_REGISTRY"]), services["postgres"]["environment"]
    assert (url.host, url.username, url.password) == ("postgres", postgres["POSTGRES_USER"], None)
    assert environment["PGPASSWORD"] == postgres["POSTGRES_PASSWORD"]


def test_the_systemd_unit_is_valid(tmp_path):
    program, *words = shlex.split(re.search(r"^ExecStart=(.+)$", UNIT, re.MULTILINE)[1])
    assert [(DEPLOYMENTS / path.name).is_file() for path in recipes_served_by(words)] == [True] * 2
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is absent")
    (tmp_path / "tokenmill.service").write_text(UNIT.replace(program, sys.executable))
    checked = subprocess.run(["systemd-analyze", "verify", tmp_path / "tokenmill.service"], capture_output=True)
    assert checked.returncode == 0
    assert b"tokenmill.service" not in checked.stderr  # an unknown key is only a warning
