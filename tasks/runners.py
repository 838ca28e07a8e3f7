"""Where tasks run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner


@contextmanager
def open_runner(workers: int, dask: str | None) -> Iterator[TaskRunner[Any]]:
    """Yield a started runner. Threads suffice on one machine, since the kernels release the interpreter lock."""
    with ThreadPoolTaskRunner(max_workers=workers) as runner:
        yield runner
