"""The program's first moments. A flow's server takes longest to boot, so it starts before the flags are parsed."""

import gc
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import pairwise

from tokenmill.cli.streams import guard_streams
from tokenmill.errors import TokenmillError
from tokenmill.flows.catalog import FLOWS
from tokenmill.io.cores import limit_library_threads

_NO_RUN = {"--help", "-h", "--dry-run", "--signature"}
_ENCODING = {"build", "demo", "grow", "run", "shard", "train"}  # these read first, and encode later


def main() -> None:
    guard_streams()
    limit_library_threads()
    logging.raiseExceptions = False  # or each log line that a failing Prefect server refuses is reported too
    with ExitStack() as stack:
        if _runs_flow(words := sys.argv[1:]):
            from tokenmill.flows.server.connection import server_ahead
            from tokenmill.storage.home import resolve_home
            from tokenmill.tasks.prefect_internals import postpone_imports

            gc.disable()  # until `run_flow` has imported the flow, which makes many objects and no garbage
            stack.callback(gc.enable)
            os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # the search reads every package's metadata
            postpone_imports()
            with suppress(TokenmillError, OSError):  # the command meets these again, and reports them
                stack.enter_context(server_ahead(resolve_home(_home_flag(words))))
        if words and words[0] in _ENCODING and not _NO_RUN & set(words):
            from tokenmill.tokenizer.rehearsal import compiling_ahead

            stack.enter_context(compiling_ahead())
        from tokenmill.cli import app

        app.main()


def _runs_flow(words: Sequence[str]) -> bool:
    """Guess. A wrong guess costs only time: the command starts the server that it needs, and stops any other."""
    named = any(name.split() == list(words[: name.count(" ") + 1]) for name in FLOWS if name != "audit")
    return named and not _NO_RUN & set(words)


def _home_flag(words: Sequence[str]) -> str | None:
    parts = [part for word in words for part in (word.split("=", 1) if word.startswith("--home=") else [word])]
    return dict(pairwise(parts)).get("--home")
