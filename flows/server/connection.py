"""Which Prefect server a command talks to, and how a private one is started and stopped.

Prefect's own temporary server is slow to start, loses most task runs and outlives a killed parent. Ours is a child
process that is handed an open socket, so requests simply queue while it boots and the command imports meanwhile. It
ends when its parent does, however that happens. This module imports Prefect only if the caller already has.
"""

import fcntl
import json
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from tokenmill.errors import InputError
from tokenmill.failures import failed_request, of_own_server, reaching_server, status_of, why_unwritable
from tokenmill.flows.server import database
from tokenmill.flows.server.profile import mention_profile_server
from tokenmill.io.files import atomic_file
from tokenmill.io.sharing import group_rights, make_folder, open_shared, share
from tokenmill.storage.home import make_home
from tokenmill.storage.machines import on_one_machine
from tokenmill.tasks.prefect_internals import send_events, settings_from_environment

FOLDER = "prefect"
LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 4200
UI_PATH = "/v2"  # the older UI, at the root, cannot draw the lineage graph
STOP_SECONDS = 60
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}

Mode = Literal["ui", "api", "trimmed"]
"""What a server offers: everything; all but the UI; or only what our own flows call."""


class _Private(NamedTuple):
    running: ExitStack
    api_url: str
    password: str


_ahead: dict[Path, _Private] = {}


@contextmanager
def prefect_server(home: Path, mode: Mode = "api") -> Iterator[str]:
    """Point Prefect, here and in child processes, at a server for the block's duration, and yield its API URL.

    That is PREFECT_API_URL if set, else a running `tokenmill serve` of this home, else a private loopback server
    whose history stays in the home. Enter the block before importing Prefect, so that the two overlap.
    """
    if api_url := os.environ.get("PREFECT_API_URL"):
        with prefect_environment(NO_TELEMETRY), reaching_server(api_url):
            yield api_url
        return
    with prefect_folder(home) as folder:
        ui_url = _last_ui_url(folder)
        if _is_served(folder):
            served = json.loads((folder / "served.json").read_bytes())
            api_url = served["api_url"]
            with connected(folder, api_url, served["password"], ui_url), reaching_server(api_url, folder):
                yield api_url
            return
        mention_profile_server()
        if folder not in _ahead:
            database.set_aside_if_damaged(folder)
        running, api_url, password = _ahead.pop(folder) if folder in _ahead else _start_private(folder, mode)
        with running, connected(folder, api_url, password, ui_url):
            yield api_url


@contextmanager
def server_ahead(home: Path) -> Iterator[None]:
    """Start the trimmed server that a command would start later, unless its home is new or needs repair."""
    if os.environ.get("PREFECT_API_URL") or not (home / FOLDER).is_dir():
        yield
        return
    with prefect_folder(home) as folder:
        if not (_is_served(folder) or database.find_damage(folder)):
            _ahead[folder] = _start_private(folder, "trimmed")
        try:
            yield
        finally:
            if unused := _ahead.pop(folder, None):
                unused.running.close()


def _start_private(folder: Path, mode: Mode) -> _Private:
    running, password, listener = ExitStack(), _new_password(), socket.create_server((LOOPBACK, 0))
    api_url = f"http://{LOOPBACK}:{listener.getsockname()[1]}/api"
    running.enter_context(server_process(folder, listener, password, mode))
    return _Private(running, api_url, password)


@contextmanager
def prefect_folder(home: Path) -> Iterator[Path]:
    """Hold the folder of Prefect's own files for this machine. It has a password, so only the home's writers see it."""
    folder = home.expanduser().absolute() / FOLDER
    make_home(folder.parent)
    make_folder(folder, 0o700)
    with on_one_machine(folder / database.NAME):
        yield folder


def _write_secret(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.touch(mode=0o600)
        share(file)
        file.write_text(text)


def kept_password(folder: Path) -> str:
    """Return the home's own random password. It is kept, so that a browser stays logged in over a restart."""
    path = folder / "password"
    if not (path.exists() and path.read_text().strip()):
        _write_secret(path, _new_password() + "\n")
    return path.read_text().strip()


def _new_password() -> str:
    return f"tokenmill:{secrets.token_urlsafe(18)}"


@contextmanager
def server_process(
    folder: Path, listener: socket.socket, password: str, mode: Mode
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a server on `listener`, which it takes over. It may still be booting when the block starts."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    environment |= {**NO_TELEMETRY, "PREFECT_HOME": str(folder), "PREFECT_SERVER_API_AUTH_STRING": password}
    port = listener.getsockname()[1]
    with listener, (folder / "server.log").open("ab") as log:
        share(folder / "server.log")
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tokenmill.flows.server.main", str(listener.fileno()), mode],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,  # the server stops when this pipe closes, which a kill -9 does too
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            umask=0o007 if group_rights(folder) else -1,  # for the files that Prefect itself makes
            start_new_session=True,  # Ctrl-C must leave it up until the run's last state is recorded
        )
    try:
        yield process
    except Exception as error:
        cause = failed_request(error)
        if process.poll() or (cause and cause.request.url.port == port and status_of(cause) >= 500):
            unwritable = why_unwritable(folder)  # before stopping frees some space
            _stop(process)
            raise unwritable or server_failure(folder) from error
        raise
    finally:
        _stop(process)


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        if process.stdin and not process.stdin.closed:
            process.communicate(b"stop", timeout=STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def server_failure(folder: Path) -> Exception:
    """Find out why our server, which has stopped, failed."""
    return why_unwritable(folder) or of_own_server(folder, database.set_aside_if_damaged(folder, thorough=True))


@contextmanager
def connected(folder: Path, api_url: str, password: str, ui_url: str) -> Iterator[None]:
    """Make Prefect's client use one of our servers, and keep its files out of the user's own Prefect home."""
    bypassed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    no_proxy = bypassed if bypassed == "*" else ",".join(filter(None, [bypassed, urlsplit(api_url).hostname]))
    values = {
        **NO_TELEMETRY,
        "no_proxy": no_proxy,  # a proxy could not reach the server, and would see its password
        "PREFECT_HOME": str(folder),
        "PREFECT_API_URL": api_url,
        "PREFECT_UI_URL": ui_url,
        "PREFECT_API_AUTH_STRING": password,
        "PREFECT_API_REQUEST_TIMEOUT": "300",  # the first request waits for the boot, and perhaps for a migration
        "PREFECT_CLIENT_MAX_RETRIES": "3",
        "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": "false",
        "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": "false",
        "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    }
    with prefect_environment(values):
        try:
            yield
        finally:
            send_events()


@contextmanager
def prefect_environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the block, so that an already imported Prefect sees them too."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        with settings_from_environment(changed=before != values):
            yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update({name: value for name, value in before.items() if value is not None})


@contextmanager
def announced(folder: Path, api_url: str, password: str, ui_url: str) -> Iterator[None]:
    """Tell this home's other commands to use this server. The lock, unlike the file, ends with the process."""
    with open_shared(folder / "served.lock") as lock:
        refuse_if_served(folder)
        _write_secret(folder / "served.json", json.dumps({"api_url": api_url, "ui_url": ui_url, "password": password}))
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def refuse_if_served(folder: Path) -> None:
    if _is_served(folder):
        raise InputError(f"This home is already served at {_last_ui_url(folder)}. Stop that `tokenmill serve` first.")


def _is_served(folder: Path) -> bool:
    with open_shared(folder / "served.lock") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False


def _last_ui_url(folder: Path) -> str:
    """Return where this home's UI is, or most likely will be: links to runs are made before anything serves them."""
    try:
        return str(json.loads((folder / "served.json").read_bytes())["ui_url"])
    except (FileNotFoundError, ValueError):
        return f"http://{LOOPBACK}:{DEFAULT_PORT}{UI_PATH}"
