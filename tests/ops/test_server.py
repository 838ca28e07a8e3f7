"""The private Prefect server of a command."""

import os
import socket
import subprocess
import sys

import httpx
import psutil
import pytest

from tests.ops.processes import eventually, family, is_alive, listening_hosts, own_environment, prefect_rows
from tokenmill.cli import app, start
from tokenmill.errors import InputError
from tokenmill.flows.server.connection import prefect_server

COMMAND = """
import importlib.util
import sys
from pathlib import Path
from tokenmill.flows.server.connection import prefect_server
from tokenmill.tasks.prefect_internals import postpone_imports

postpone_imports()
with prefect_server(Path(sys.argv[1]), "trimmed" if sys.argv[2] == "killed" else "api"):
    assert "prefect" not in sys.modules
    from prefect import flow, task
    from prefect.blocks.webhook import Webhook

    assert Webhook.get_block_type_slug() == "webhook"
    assert importlib.util.find_spec("jsonschema")  # as a user's filter may ask, and then use it
    from jsonschema.validators import validate

    validate(1, {"type": "integer"})

    @task
    def small():
        pass

    @task
    def last():
        print("waiting", flush=True)
        input()

    @flow(flow_run_name=sys.argv[2])
    def work():
        for future in [small.submit() for _ in range(40)]:
            future.result()
        last()

    work()
"""


def test_two_commands_share_a_new_home_and_one_is_killed(tmp_path):
    home = tmp_path / "odd ?%# home"
    environment = own_environment(HOME=str(tmp_path), http_proxy="http://127.0.0.1:0", no_proxy="", NO_PROXY="")
    environment.setdefault("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))  # noqa: PTH111
    killed, spared = commands = [
        subprocess.Popen(
            [sys.executable, "-c", COMMAND, home, name], env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        for name in ("killed", "spared")
    ]
    try:
        assert [command.stdout.readline() for command in commands] == [b"waiting\n"] * 2
        doomed, others = family(killed), family(spared)
        assert listening_hosts(doomed + others) == {"127.0.0.1"}
        eventually(lambda: prefect_rows(home, "select count(*) from task_run where name like 'last%'") == [(2,)])
        killed.kill()
        eventually(lambda: not any(map(is_alive, doomed)))
        states = "select name, state_type from flow_run order by name"
        assert prefect_rows(home, states) == [("killed", "CRASHED"), ("spared", "RUNNING")]
        spared.communicate(b"\n", timeout=240)
    finally:
        for command in commands:
            command.kill()
            command.wait()

    assert spared.returncode == 0
    assert not any(map(is_alive, others))
    assert prefect_rows(home, states) == [("killed", "CRASHED"), ("spared", "COMPLETED")]
    tasks = prefect_rows(home, "select state_type, count(*) from task_run group by 1 order by 1")
    assert tasks == [("COMPLETED", 81), ("CRASHED", 1)]
    assert not (tmp_path / ".prefect").exists()


@pytest.mark.parametrize(("words", "started"), [
    ("shard a --home HOME", 1), ("actions train a --home=HOME", 1), ("shard a --home HOME/new", 0),
    ("shard --help --home HOME", 0), ("ls --home HOME", 0), ("run a --dry-run --home HOME", 0),
])  # fmt: skip
def test_a_server_is_started_ahead_only_for_a_flow_and_stopped_if_unused(monkeypatch, tmp_path, words, started):
    (tmp_path / "prefect").mkdir()
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    monkeypatch.setattr(sys, "argv", ["tokenmill", *words.replace("HOME", str(tmp_path)).split()])
    monkeypatch.setattr("tokenmill.tasks.prefect_internals.postpone_imports", lambda: None)
    before, servers = set(psutil.Process().children()), []
    monkeypatch.setattr(app, "main", lambda: servers.extend(set(psutil.Process().children()) - before))
    start.main()
    assert len(servers) == started
    assert not any(map(is_alive, servers))
    assert not (tmp_path / "new").exists()


def test_the_parameters_on_show_are_those_that_prefect_would_give():
    from prefect import Flow

    from tokenmill.flows import BuildSettings, build

    parameters = {"settings": BuildSettings(corpus=["a"], name="b", vocab_size="2k", splits="train=0.9,val=0.1")}
    assert build.serialize_parameters(parameters) == Flow.serialize_parameters(build, parameters)


def test_the_server_wants_its_password_and_allows_no_other_origin(prefect_api):
    password = tuple(os.environ["PREFECT_API_AUTH_STRING"].split(":"))
    url, origin = f"{prefect_api}/flows/count", {"Origin": "http://other.example"}
    assert httpx.post(url, timeout=240).status_code == 401
    response = httpx.post(url, auth=password, headers=origin, timeout=240)
    assert response.status_code == 200
    assert "access-control-allow-origin" not in response.headers


def test_a_wrong_password_gets_a_message(prefect_api, monkeypatch, tmp_path):
    from prefect import flow

    monkeypatch.setenv("PREFECT_API_AUTH_STRING", "me:wrong")
    with pytest.raises(InputError, match="refused the password"), prefect_server(tmp_path):
        flow(lambda: None, name="refused")()


def test_a_server_that_is_down_gets_a_message(monkeypatch, tmp_path):
    from prefect import flow

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PREFECT_API_URL", f"http://127.0.0.1:{closed.getsockname()[1]}/api")
        with pytest.raises(InputError, match="unset PREFECT_API_URL"), prefect_server(tmp_path):
            flow(lambda: None, name="unheard")()


def test_a_home_that_is_a_file_gets_a_message(monkeypatch, tmp_path):
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="--home"), prefect_server(tmp_path / "file"):
        pass
