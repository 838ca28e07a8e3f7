"""Where the home is. Apart from the registry, so that a command can start its Prefect server before any slow import."""

import os
from pathlib import Path

from tokenmill.errors import InputError
from tokenmill.failures import is_out_of_space, writing_in
from tokenmill.io.files import expand_home
from tokenmill.io.locations import is_url
from tokenmill.io.sharing import make_folder


def resolve_home(home: str | os.PathLike[str] | None = None) -> Path:
    chosen = os.fspath(home or os.environ.get("TOKENMILL_HOME") or ".tokenmill")
    if is_url(chosen):
        raise InputError("The home must be a local folder. A URL goes in TOKENMILL_STORE or TOKENMILL_REGISTRY.")
    return expand_home(chosen).resolve()


def make_home(home: Path) -> None:
    """Create the folder if need be. A new one is hidden from git, as a virtual environment is."""
    if home.is_dir():
        return
    try:
        make_folder(home)
        with writing_in(home):
            (home / ".gitignore").write_text("*\n")
    except OSError as error:
        if is_out_of_space(error):
            raise
        raise InputError(f"{home} cannot be the home: {error.strerror}. Choose another with --home.") from None
