"""Letting the workers of `--dask local` start as copies of one process, which imports all that they need.

That process starts while the command itself still imports, and lasts as long as the command does.
"""

import gc
import multiprocessing.forkserver
import os
import signal
import sys
from importlib import import_module

from tokenmill.tasks.prefect_internals import postpone_imports

_MODULE = "TOKENMILL_FORKED_FOR"  # tells that process, which can only be made to import, the flow's module

_started: list[str] = []


def fork_workers_ahead(module: str) -> None:
    """Call this with Prefect's settings in the environment. Once Prefect is imported, it is too late to gain."""
    if "prefect" not in sys.modules:
        own = {_MODULE: module, "PYTHONSAFEPATH": "1"}  # or it would import from the working folder
        added = {name: value for name, value in own.items() if name not in os.environ}
        os.environ.update(added)
        multiprocessing.forkserver.set_forkserver_preload([__name__])
        multiprocessing.forkserver.ensure_running()
        for name in added:
            del os.environ[name]
        _started.append(module)


def start_method() -> str:
    return "forkserver" if _started else "spawn"


def _preload(module: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the flow answers Ctrl-C, and ends its workers
    gc.set_threshold(50_000)
    postpone_imports()
    import_module("distributed.versions").get_versions()  # as each worker does, which imports what it lists
    for name in ("prefect.task_engine", module):
        import_module(name)
    gc.freeze()


if _MODULE in os.environ:
    _preload(os.environ.pop(_MODULE))
