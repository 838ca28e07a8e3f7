"""The server that the user's own Prefect profile names. It is used only if they ask, since it would see their runs."""

import os
import shlex
import tomllib
from contextlib import suppress
from pathlib import Path

from tokenmill import progress
from tokenmill.io.files import expand_home
from tokenmill.io.locations import redact


def mention_profile_server() -> None:
    home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect")
    path = os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml"
    with suppress(OSError, ValueError, LookupError, TypeError):  # Prefect's own commands say what is wrong with it
        profiles = tomllib.loads(expand_home(path).read_text(encoding="utf-8"))
        name = os.environ.get("PREFECT_PROFILE") or profiles["active"]
        if url := redact(profiles["profiles"][name]["PREFECT_API_URL"]):
            progress.notice(
                f'Your Prefect profile "{name}" names the server {url}, but tokenmill is using its own. '
                f"To use that one, run `export PREFECT_API_URL={shlex.quote(url)}` first."
            )
