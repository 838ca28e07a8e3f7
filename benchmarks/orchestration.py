"""What Prefect and the registry cost: their share of a full build, an unchanged rerun, and each task and row."""

import argparse
import compileall
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness import CORES, TOKENMILL, factor, measure, print_table, timed, tokenmill
from tokenmill.flows.server.connection import prefect_server
from tokenmill.io.hashing import sha256_file
from tokenmill.storage.registry import Registry


def empty_flow(home: Path, tasks: int = 0) -> float:
    return measure([TOKENMILL[0], "-m", "benchmarks.empty_flow", home, tasks]).seconds


def hash_corpus(corpus: Path) -> float:
    with ThreadPoolExecutor(CORES) as pool:
        return timed(lambda: list(pool.map(sha256_file, corpus.rglob("*.jsonl"))))[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--repeats", type=int, default=3, help="short timings are the best of this many")
    options = parser.parse_args()
    os.environ.pop("PREFECT_API_URL", None)
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    for folder in ("core", "cli", "flows", "storage", "tasks"):  # as an install does, and as Prefect's own code is
        compileall.compile_dir(folder, quiet=1)

    def best(action: Callable[[], float]) -> float:
        return min(action() for _ in range(options.repeats))

    with tempfile.TemporaryDirectory() as name:
        home = Path(name) / "home"

        def rerun_row(server: str) -> list[object]:
            rerun = best(lambda: tokenmill("build", options.corpus, "--name", "web", home=home).seconds)
            empty, hashing = best(lambda: empty_flow(home)), best(lambda: hash_corpus(options.corpus))
            return [server, rerun, empty, hashing, factor(rerun / (empty + hashing))]

        empty_flow(home)
        build = tokenmill("build", options.corpus, "--name", "web", home=home)
        with Registry(home) as registry:
            tasks = len(registry.steps(build.json()["run"]))
        alone = empty_flow(home, tasks)
        reruns = [rerun_row("its own")]
        with prefect_server(home):
            empty_flow(home)  # waits for the boot
            reruns.append(rerun_row("already running"))
            from benchmarks.step_costs import costs  # imports Prefect, so not before there is a server

            rows = [[what, 1e3 * seconds] for what, seconds in costs(Path(name) / "costs").items()]

    print_table(
        ["full build, s", "steps", "as many empty tasks, with imports and the server, s", "Prefect's share, at most"],
        [[build.seconds, tasks, alone, f"{alone / build.seconds:.0%}"]],
    )
    print_table(["Prefect server", "unchanged rerun, s", "empty flow, s", "hashing, s", "against their sum"], reruns)
    print_table(["CPU time of", "ms"], [[what, f"{ms:.3g}"] for what, ms in rows])


if __name__ == "__main__":
    main()
