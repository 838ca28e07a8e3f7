"""A damaged database of the private Prefect server, and a server that the user's Prefect profile names."""

import os
import shutil
import sqlite3
from contextlib import closing

import httpx
import pytest

from tokenmill import progress
from tokenmill.errors import InputError
from tokenmill.flows.server import database
from tokenmill.flows.server.connection import prefect_server
from tokenmill.flows.server.profile import mention_profile_server


@pytest.fixture
def notices():
    with progress.noticing((said := []).append):
        yield said


@pytest.fixture
def folder(prefect_api, monkeypatch, tmp_path):
    """A copy of the files of the suite's own server, in a home that has no server."""
    assert count_flows(prefect_api) >= 0  # so it has booted
    source, copy = os.environ["PREFECT_HOME"], tmp_path / "odd ?%# home" / "prefect"
    copy.mkdir(parents=True)
    shutil.copy(f"{source}/migrated", copy)
    with closing(sqlite3.connect(f"{source}/prefect.db")) as live, closing(sqlite3.connect(copy / "prefect.db")) as new:
        live.backup(new)
    monkeypatch.delenv("PREFECT_API_URL")
    return copy


def count_flows(api_url):
    password = tuple(os.environ["PREFECT_API_AUTH_STRING"].split(":"))
    return httpx.post(f"{api_url}/flows/count", auth=password, timeout=240).raise_for_status().json()


def spoil_flows(path):
    with closing(sqlite3.connect(path)) as opened:
        pages = opened.execute("select rootpage from sqlite_master where tbl_name = 'flow' and rootpage").fetchall()
        (size,) = opened.execute("pragma page_size").fetchone()
    with path.open("r+b") as file:
        for (page,) in pages:
            file.seek((page - 1) * size)
            file.write(b"\xff" * size)


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "overwritten": lambda path: path.write_bytes(b"no database\n" * 1000),
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "one table": spoil_flows,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_database_is_set_aside_whole(folder, notices, damage):
    assert not database.set_aside_if_damaged(folder, thorough=True)
    DAMAGE[damage](folder / "prefect.db")
    damaged = (folder / "prefect.db").read_bytes()
    assert database.set_aside_if_damaged(folder, thorough=True)
    (aside,) = folder.glob("damaged-*.db")
    assert aside.read_bytes() == damaged
    assert not list(folder.glob("prefect.db*"))
    assert [aside.name in notice for notice in notices] == [True]


def test_damage_deep_in_a_large_database_fails_one_command_only(folder, notices, monkeypatch):
    monkeypatch.setattr(database, "CHECKED_BYTES", 0)
    spoil_flows(folder / "prefect.db")
    with (
        pytest.raises(InputError, match="now set aside"),
        prefect_server(folder.parent, "trimmed"),
        prefect_server(folder.parent) as api_url,  # as a flow does, inside its command
    ):
        count_flows(api_url)
    (folder / "prefect.db").write_bytes(b"damage that is seen at once")
    with prefect_server(folder.parent, "trimmed") as api_url:
        assert count_flows(api_url) == 0
    assert ["set aside" in notice for notice in notices] == [True, True]


PROFILES = """
active = "team"
[profiles.team]
PREFECT_API_URL = "https://me:secret@prefect.example/api"
[profiles.local]
PREFECT_LOGGING_LEVEL = "INFO"
"""


@pytest.mark.parametrize(("text", "chosen", "is_named"), [
    (PROFILES, "", True), (PROFILES, "local", False), (PROFILES, "unknown", False), ("[", "", False), ("", "", False),
])  # fmt: skip
def test_the_server_of_the_active_profile_is_named(monkeypatch, tmp_path, notices, text, chosen, is_named):
    (tmp_path / "profiles.toml").write_text(text)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    monkeypatch.setenv("PREFECT_PROFILE", chosen)
    mention_profile_server()
    assert len(notices) == is_named
    assert all("prefect.example/api" in n and "export PREFECT_API_URL=" in n and "secret" not in n for n in notices)
