"""Kill each command that writes at seeded moments, run it again, and count how many end as an unbroken run does.

Each is the whole command in a process of its own, against a real Prefect server. The processes are forked from one
that has loaded the libraries and the kernels, so the kills fall on the work and not on the start-up.
"""

import argparse
import gc
import os
import random
import select
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from uuid import UUID

from benchmarks.harness import corpus_texts, print_table
from tests.ops.crashing import CASES, Site, State, Trial, statements_compiled_once
from tokenmill.flows.server.connection import prefect_server

COLUMNS = ("Kills", "Left changes on disk", "Recovered")


def forked(trial: Trial, kill_after: float | None = None) -> float | None:
    """Run the command from its start. Return its seconds, or None if the kill came before it had ended."""
    trial.site.start(trial.case.start)
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writing, b"started")
            os.write(writing, b"%d" % trial.site.run(trial.case).status)
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb", buffering=0) as pipe:
        pipe.read(len(b"started"))
        start = time.perf_counter()
        select.select([pipe], [], [], kill_after)
        seconds = time.perf_counter() - start
        os.kill(child, signal.SIGKILL)
        _, ending = os.waitpid(child, 0)
        status = pipe.read()
    if status == b"0":
        return seconds
    if status or kill_after is None or not os.WIFSIGNALED(ending) or os.WTERMSIG(ending) != signal.SIGKILL:
        raise SystemExit(f"`{trial.case.line}` failed by itself.")
    return None


def check_prefect(state: State) -> None:
    from prefect import get_client  # not before its settings are made

    with get_client(sync_client=True) as client:
        for run in state.runs.values():
            if run.status == "crashed" and run.prefect_run_id:
                assert client.read_flow_run(UUID(run.prefect_run_id)).state.is_crashed(), "Prefect shows it as alive"


def kill_often(trial: Trial, kills: int, generator: random.Random) -> Counter[str]:
    """The command's time is cut into equal parts, and each gets one kill. One that comes too late is drawn again."""
    counts, times = Counter[str](), [forked(trial), forked(trial)]
    for part in range(kills):
        while True:
            share = (part + generator.random()) / kills
            if (seconds := forked(trial, share * statistics.median_low(times[-3:]))) is None:
                break
            times.append(seconds)
        counts["Kills"] += 1
        try:
            stopped = trial.check_stopped()
            counts["Left changes on disk"] += stopped != trial.before
            check_prefect(trial.check_rerun(stopped))
            counts["Recovered"] += 1
        except AssertionError as error:
            print(f"`{trial.case.line}`, killed {share:.0%} of the way: {error}", file=sys.stderr, flush=True)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--kills", type=int, default=300)
    parser.add_argument("--every", type=int, default=2000, help="take every Nth document of each file")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    gc.set_threshold(50_000)  # as the command line does
    texts, generator = list(corpus_texts(options.corpus, options.every)), random.Random(options.seed)
    by_command: dict[str, Counter[str]] = {}
    with tempfile.TemporaryDirectory() as name, prefect_server(Path(name), "trimmed"), statements_compiled_once():
        site = Site(Path(name, "site"), texts[::2], texts[1::2])
        for number, (title, case) in enumerate(CASES.items()):
            counts = kill_often(Trial(site, case), len(range(number, options.kills, len(CASES))), generator)
            by_command.setdefault(case.command, Counter()).update(counts)
            print(f"{title}: {counts['Recovered']} of {counts['Kills']}", file=sys.stderr, flush=True)
    by_command["All"] = total = sum(by_command.values(), Counter[str]())
    print_table(["Command", *COLUMNS], [[command, *(n[c] for c in COLUMNS)] for command, n in by_command.items()])
    print(f"{sum(os.times()[:4]):.0f} seconds of CPU, the server's included.")
    raise SystemExit(total["Recovered"] < total["Kills"])


if __name__ == "__main__":
    main()
