"""Starting, waiting for and looking at real processes."""

import os
import sqlite3
import time
from contextlib import closing, suppress

import psutil


def eventually(condition, seconds=240):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.2)
    return value


def own_environment(**values):
    """An environment in which a command finds no Prefect server and no home."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT_", "TOKENMILL_"))} | values


def family(process):
    root = psutil.Process(process.pid)
    return [root, *root.children(recursive=True)]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def listening_hosts(processes):
    return {c.laddr.ip for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN}


def prefect_rows(home, query):
    with closing(sqlite3.connect(home / "prefect" / "prefect.db", timeout=60)) as database:
        return database.execute(query).fetchall()
