"""A real `tokenmill serve` in a child process, and a client of its API."""

import json
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from tests.ops.processes import eventually, own_environment

TOKENMILL = [sys.executable, "-m", "tokenmill.cli"]
DEPLOYMENTS = Path(__file__).resolve().parents[2] / "deployments"
FINAL = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


@dataclass
class Api:
    url: str
    password: str

    def __call__(self, method, path, body=None):
        auth = tuple(self.password.split(":"))
        response = httpx.request(method, self.url + path, json=body, auth=auth, timeout=240, verify=False)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def start(self, deployment, **settings):
        """Start a run of "FLOW/NAME", with some settings changed, and return its id."""
        found = self("GET", f"/deployments/name/{deployment}")
        parameters = {"settings": found["parameters"].get("settings", {}) | settings}
        return self("POST", f"/deployments/{found['id']}/create_flow_run", {"parameters": parameters})["id"]

    def state(self, run):
        return self("GET", f"/flow_runs/{run}")["state"]

    def outcome(self, run):
        return eventually(lambda: (state := self.state(run))["type"] in FINAL and state)

    def cancel(self, run):
        """Do what the UI's button does."""
        self("POST", f"/flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})

    def of_run(self, what, run):
        return self("POST", f"/{what}/filter", {"flow_runs": {"id": {"any_": [run]}}})

    def pages(self, run):
        return {artifact["key"]: artifact["data"] for artifact in self.of_run("artifacts", run) if artifact["key"]}


@dataclass
class Served:
    process: subprocess.Popen
    home: Path
    ready: dict
    api: Api


@contextmanager
def serving(home, *recipes, **environment):
    command = [*TOKENMILL, "serve", *recipes, "--port", "0", "--home", home, "--json"]
    with (
        home.with_name("serve.log").open("a") as log,
        subprocess.Popen(command, env=own_environment(**environment), stdout=subprocess.PIPE, stderr=log) as process,
    ):
        try:
            printed = b"".join(iter(lambda: ((line := process.stdout.readline()) != b"}\n" and line) or None, None))
            assert printed, Path(log.name).read_text()
            ready = json.loads(printed + b"}")
            file = ready["password_file"]
            given = environment.get("PREFECT_SERVER_API_AUTH_STRING") or environment.get("PREFECT_API_AUTH_STRING")
            password = Path(file).read_text().strip() if file else given
            yield Served(process, home, ready, Api(ready["api_url"], password))
        finally:
            process.terminate()
            try:
                process.wait(120)
            except subprocess.TimeoutExpired:
                for straggler in [*psutil.Process(process.pid).children(recursive=True), process]:
                    straggler.kill()
                raise
