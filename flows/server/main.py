"""The process of our Prefect server. `connection.server_process` starts it, in the folder that holds its database."""

import asyncio
import gc
import os
import re
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID

from tokenmill.flows.server import database
from tokenmill.flows.server.connection import LOOPBACK
from tokenmill.flows.server.retry import with_retries
from tokenmill.tasks.prefect_internals import create_server_app, events_taken, trim_server

if TYPE_CHECKING:
    import uvicorn

FLUSH_SECONDS = 1
GRACE_SECONDS = 5

SETTINGS = {
    "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{database.NAME}",  # relative, so never quoted
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
    "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": "",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "1000",  # the default is a transaction per event
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": str(FLUSH_SECONDS),
}
LEAN_SETTINGS = {
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "false",
    "PREFECT_SERVER_EVENTS_STREAM_OUT_ENABLED": "false",
}
UI_SETTINGS = {
    "PREFECT_SERVER_UI_API_URL": "/api",
    "PREFECT_SERVER_UI_STATIC_DIRECTORY": "ui",  # by default Prefect writes into its own installation
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}


class _Supervisor:
    """Stops the server when its parent asks or dies, and in the second case closes the runs it left open."""

    def __init__(self, listener: socket.socket) -> None:
        self._port = listener.getsockname()[1]
        self._flow_runs: set[UUID] = set()
        self._loop: asyncio.AbstractEventLoop | None = None
        self.server: uvicorn.Server | None = None

    def noting_runs(self, app: Any) -> Any:
        """Wrap the app to learn which runs are the parent's: other commands may share the database."""

        async def noting(scope: dict[str, Any], receive: Any, send: Any) -> None:
            if match := re.match(r"/api/flow_runs/([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})", scope.get("path", "")):
                self._flow_runs.add(UUID(match[1]))
                self._loop = asyncio.get_running_loop()
            await app(scope, receive, send)

        return noting

    def watch_parent(self) -> None:
        asked = os.read(sys.stdin.fileno(), 1)  # a dead parent's pipe closes without a word
        if self.server is None:
            os._exit(0)  # still booting, so there is nothing to save
        try:
            if not asked and self._flow_runs:
                self._close_runs()
            if self._loop:
                asyncio.run_coroutine_threadsafe(_finish(self.server), self._loop).result()
                os._exit(0)
        finally:
            self.server.should_exit = True

    def _close_runs(self) -> None:
        """In a process of its own, since a trimmed server has left Prefect's client out."""
        time.sleep(FLUSH_SECONDS + 0.2)  # until the last task events are in the database
        client = {
            "PREFECT_API_URL": f"http://{LOOPBACK}:{self._port}/api",
            "PREFECT_API_AUTH_STRING": os.environ["PREFECT_SERVER_API_AUTH_STRING"],
            "no_proxy": "*",
        }
        command = [sys.executable, "-P", "-m", "tokenmill.flows.server.crashes", *map(str, self._flow_runs.copy())]
        subprocess.run(command, env=os.environ | client, check=False)


async def _finish(server: "uvicorn.Server") -> None:
    """Save what the only client has sent. Uvicorn's own way sleeps twice, which is a twentieth of a short command."""
    for connection in list(server.server_state.connections):
        connection.shutdown()
    if unanswered := server.server_state.tasks:
        await asyncio.wait(unanswered, timeout=GRACE_SECONDS)
    await events_taken()
    await server.lifespan.shutdown()


def main(listener: socket.socket, mode: str) -> None:
    ui = mode == "ui"
    os.environ.update(SETTINGS | (UI_SETTINGS if ui else LEAN_SETTINGS))
    supervisor = _Supervisor(listener)
    threading.Thread(target=supervisor.watch_parent, daemon=True).start()

    gc.disable()  # the imports make many objects and no garbage
    if mode == "trimmed":
        os.environ.pop("SSL_CERT_FILE", None)  # it calls nobody, and Prefect would parse that file four times
        os.environ.update(SSL_CERT_DIR=".", PYDANTIC_DISABLE_PLUGINS="__all__")
        trim_server()
    import uvicorn

    database.prepare(Path())
    app = create_server_app(ui=True) if ui else supervisor.noting_runs(create_server_app(ui=False))
    config = uvicorn.Config(
        with_retries(app), log_level="warning", timeout_keep_alive=120, timeout_graceful_shutdown=GRACE_SECONDS
    )
    gc.freeze()
    gc.enable()
    supervisor.server = server = uvicorn.Server(config)
    server.run(sockets=[listener])
    os._exit(0 if server.started else 1)  # all is committed, and unloading the modules would take a second


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])), sys.argv[2])
