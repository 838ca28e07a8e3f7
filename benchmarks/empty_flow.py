"""A flow of tasks that do nothing, run as a command is: `python -m benchmarks.empty_flow HOME TASKS`."""

import os
import sys
from pathlib import Path

from tokenmill.flows.server.connection import prefect_server


def main(home: Path, tasks: int) -> None:
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    with prefect_server(home):
        from prefect import flow, task
        from prefect.cache_policies import NO_CACHE

        @task(cache_policy=NO_CACHE)
        def nothing() -> None:
            pass

        @flow
        def empty() -> None:
            for future in [nothing.submit() for _ in range(tasks)]:
                future.result()

        empty()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
