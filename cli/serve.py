"""The `serve` command."""

import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from tokenmill.cli.output import Home, Json, print_json, print_table, say
from tokenmill.flows.server import serving
from tokenmill.flows.server.connection import DEFAULT_PORT, LOOPBACK
from tokenmill.flows.server.webhook import WEBHOOK_VARIABLE
from tokenmill.storage.home import resolve_home


def serve(
    *recipes: Annotated[Path, Parameter(help="TOML recipes and pipelines to serve. One with a schedule recurs.")],
    host: Annotated[
        str, Parameter(help=f"The address to listen on. Beyond loopback, set {serving.PASSWORD_VARIABLE}.")
    ] = LOOPBACK,
    port: Annotated[
        int, Parameter(help="The port; 0 takes a free one.", validator=validators.Number(gte=0, lte=65535))
    ] = DEFAULT_PORT,
    webhook: Annotated[
        str | None, Parameter(help="A URL to post JSON to when a run fails or crashes.", env_var=WEBHOOK_VARIABLE)
    ] = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """Run the Prefect server and its UI, with a deployment for each flow and each file, until stopped."""
    with ExitStack() as stack:

        def on_ready(served: serving.Served) -> None:
            if json:
                print_json(served)
            else:
                _print_served(served)
            sys.stdout.flush()
            stack.enter_context(redirect_stdout(sys.stderr))  # whatever the runs print

        serving.serve(recipes, resolve_home(home), host=host, port=port, on_ready=on_ready, webhook=webhook or None)


def _schedules(deployment: serving.Deployment) -> str:
    own = [f"{schedule.cron} {schedule.timezone}"] if (schedule := deployment.schedule) else []
    return ", and ".join(own + [f"{deployment.added_schedules} added in the UI"] * bool(deployment.added_schedules))


def _print_served(served: serving.Served) -> None:
    print_table(["deployment", "flow", "schedule"], [(d.name, d.flow, _schedules(d)) for d in served.deployments])
    say(f"\nThe UI is at {served.url}", style="bold")
    say(f"Versions and aliases: {served.registry_url}")
    if file := served.password_file:  # shown to a person, but kept out of a service's log
        say(f"Password: {file.read_text().strip()}" if sys.stdout.isatty() else f"Its password is in {file}")
    say("Ctrl-C stops it.", style="dim")
