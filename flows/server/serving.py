"""`tokenmill serve`: the Prefect server with its UI, and a runner that starts each run in a process of its own."""

import asyncio
import ipaddress
import os
import signal
import socket
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import UUID

from tokenmill.errors import InputError
from tokenmill.flows.server import connection as server
from tokenmill.flows.server.database import set_aside_if_damaged
from tokenmill.flows.server.deployments import DeploymentSpec, Schedule, keep_added_schedules, read_specs, to_deployment
from tokenmill.flows.server.homes import Names, claim_names
from tokenmill.flows.server.profile import mention_profile_server
from tokenmill.flows.server.trust import allow_filters
from tokenmill.flows.server.webhook import WEBHOOK_NAME, check_webhook, set_webhook
from tokenmill.io.locations import redact
from tokenmill.storage.registry import Registry

if TYPE_CHECKING:
    from prefect.runner import Runner

PASSWORD_VARIABLE = "PREFECT_SERVER_API_AUTH_STRING"
POLL_SECONDS = 2
CRASH_CHECK_SECONDS = 10


@dataclass(frozen=True)
class _Server:
    """`process` is None for a team's own server. `password_file` is None unless we chose the password."""

    api_url: str
    process: subprocess.Popen[bytes] | None = None
    password_file: Path | None = None


@dataclass(frozen=True)
class Deployment:
    id: str
    name: str
    flow: str
    schedule: Schedule | None
    added_schedules: int  # in the UI


@dataclass(frozen=True)
class Served:
    url: str
    registry_url: str
    api_url: str
    password_file: Path | None
    deployments: list[Deployment]


def serve(
    recipes: Sequence[Path],
    home: Path,
    *,
    host: str,
    port: int,
    on_ready: Callable[[Served], None],
    webhook: str | None = None,
) -> None:
    """Serve until a signal says to stop. `on_ready` is told the addresses and the deployments."""
    specs = read_specs(recipes)
    allow_filters(setting for spec in specs for setting in spec.python_filters)
    if webhook is not None:
        check_webhook(webhook)
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "WARNING")
    with _open_server(home, host, port) as opened:
        asyncio.run(_serve(opened, specs, Registry.open(home), webhook, on_ready))
        if opened.process and opened.process.poll() is not None:
            raise server.server_failure(home / server.FOLDER)


@contextmanager
def _open_server(home: Path, host: str, port: int) -> Iterator[_Server]:
    if os.environ.get("PREFECT_API_URL"):
        with server.prefect_server(home) as api_url:
            yield _Server(api_url)
        return
    given = os.environ.get(PASSWORD_VARIABLE, "").strip()
    with server.prefect_folder(home) as folder, _own_server(folder, host, port, given) as opened:
        yield opened


@contextmanager
def _own_server(folder: Path, host: str, port: int, given: str) -> Iterator[_Server]:
    """`given` is the user's own password, or empty."""
    server.refuse_if_served(folder)
    mention_profile_server()
    set_aside_if_damaged(folder, thorough=True)
    with _listen(host, port, has_password=bool(given)) as listener:
        address = ipaddress.ip_address(listener.getsockname()[0])
        reachable = ("::1" if address.version == 6 else server.LOOPBACK) if address.is_unspecified else str(address)
        origin = f"http://{f'[{reachable}]' if address.version == 6 else reachable}:{listener.getsockname()[1]}"
        api_url, ui_url = f"{origin}/api", origin + server.UI_PATH
        password = given or server.kept_password(folder)
        with (
            server.server_process(folder, listener, password, "ui") as process,
            server.announced(folder, api_url, password, ui_url),
            server.connected(folder, api_url, password, ui_url),
        ):
            yield _Server(api_url, process, None if given else folder / "password")


def _listen(host: str, port: int, *, has_password: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not has_password and not ipaddress.ip_address(address[0]).is_loopback:
            raise InputError(
                f"--host {host} lets other machines start runs that read this one's files, so it needs a password. "
                f"Set {PASSWORD_VARIABLE} to USER:PASSWORD."
            )
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot listen on {host}, port {port} ({error}). Choose another --host or --port.") from error


async def _serve(
    opened: _Server,
    specs: Sequence[DeploymentSpec],
    registry: Registry,
    webhook: str | None,
    on_ready: Callable[[Served], None],
) -> None:
    from prefect.context import AsyncClientContext
    from prefect.runner import Runner
    from prefect.settings import get_current_settings

    from tokenmill.flows.report.inventory import Inventory, artifact_url
    from tokenmill.flows.server.watch import SERVED_BY

    deployments = [to_deployment(spec, registry.home) for spec in specs]
    runner = Runner(name="tokenmill", query_seconds=POLL_SECONDS, prefetch_seconds=POLL_SECONDS)
    url = get_current_settings().ui_url or opened.api_url
    async with AsyncClientContext.get_or_create():  # one client for all: each new one loads the certificates
        names = await claim_names(registry, is_own_server=opened.process is not None)
        for deployment in deployments:
            deployment.name, deployment.tags = names.of(deployment.name), names.tags
        added = [await keep_added_schedules(deployment) for deployment in deployments]
        ids = [await runner.aadd_deployment(deployment) for deployment in deployments]
        await set_webhook(names.of(WEBHOOK_NAME), webhook, ids, redact(url))
    if opened.process:
        await asyncio.to_thread(_clear_up_after_last_time, names, ids)
    os.environ.update(
        {
            SERVED_BY: str(os.getpid()),
            "TOKENMILL_HOME": str(registry.home),
            "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",  # a run prints its outcome; its log is in the UI
            "PYDANTIC_DISABLE_PLUGINS": "__all__",  # the search reads every package's metadata
            "PYTHONSAFEPATH": "1",  # no file in the working folder is imported
        }
    )
    running = asyncio.create_task(runner.start())
    while not (runner.started or running.done()):
        await asyncio.sleep(0.05)
    stop = asyncio.Event()
    running.add_done_callback(lambda _: stop.set())
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN or number != signal.SIGHUP:  # as under nohup
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    listed = [
        Deployment(str(id_), names.of(spec.name), spec.flow, spec.schedule, count)
        for spec, id_, count in zip(specs, ids, added, strict=True)
    ]
    inventory = Inventory(registry)
    page = artifact_url(await asyncio.to_thread(inventory.refresh))
    following = asyncio.create_task(inventory.follow(POLL_SECONDS))
    on_ready(Served(redact(url), redact(page), redact(opened.api_url), opened.password_file, listed))
    await _supervise(opened, registry, stop)
    following.cancel()
    await _stop(runner, running, opened)


def _clear_up_after_last_time(names: Names, served: Sequence[UUID]) -> None:
    """Close the runs, and pause the deployments, that a killed `serve` left behind. Nobody else starts them."""
    from prefect import get_client

    from tokenmill.flows.server.crashes import all_pages, mark_crashed, unfinished_runs

    with get_client(sync_client=True) as client:
        runs = [run for run in unfinished_runs(client) if run.deployment_id and not run.work_pool_name]
        mark_crashed(client, [run for run in runs if names.owns(run.tags)])
        for deployment in all_pages(client.read_deployments):
            is_ours = names.owns(deployment.tags) and not deployment.work_pool_name
            if is_ours and deployment.id not in served and not deployment.paused:
                client.pause_deployment(deployment.id)


async def _supervise(opened: _Server, registry: Registry, stop: asyncio.Event) -> None:
    from tokenmill.flows.server.crashes import report_crashes

    while not stop.is_set() and (opened.process is None or opened.process.poll() is None):
        await asyncio.to_thread(report_crashes, registry)
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), CRASH_CHECK_SECONDS)


async def _stop(runner: "Runner", running: asyncio.Task[None], opened: _Server) -> None:
    """Cancel the runs under way and pause the schedules, as far as there is still a server to tell."""
    if opened.process and opened.process.poll() is not None:
        runner.pause_on_shutdown = False
        running.cancel()
    elif runner.started:
        await runner.astop()
    with suppress(asyncio.CancelledError):
        await running
