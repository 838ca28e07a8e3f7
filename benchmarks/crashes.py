"""Kill a real build at seeded moments, run it again, and count how many end as an unbroken build does.

Each build is the whole command in a process of its own, against a real Prefect server. The processes are forked from
one that has imported the libraries, so the kills fall on the work and not on the imports.
"""

import argparse
import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from uuid import UUID

from benchmarks.harness import CORES, corpus_texts, print_table, timed
from tokenmill.cli.app import run
from tokenmill.flows.server.connection import prefect_server
from tokenmill.storage.records import Run
from tokenmill.storage.registry import Registry
from tokenmill.storage.upkeep.audit import audit

PRELOADED = [
    "benchmarks.crashes",
    "tokenmill.cli.making",
    "tokenmill.flows.building",
    "prefect.flow_engine",
    "prefect.task_engine",
]
FLAGS = ["--name", "web", "--vocab-size", "4000", "--splits", "train=0.9,val=0.1", "--json"]
FILES_PER_DOMAIN = 2

processes = multiprocessing.get_context("forkserver")


def thin_corpus(corpus: Path, out: Path, every: int) -> Path:
    for domain in sorted(path for path in corpus.iterdir() if path.is_dir()):
        lines = [json.dumps({"text": text}) + "\n" for text in corpus_texts(domain, every)]
        (out / domain.name).mkdir(parents=True)
        for part in range(FILES_PER_DOMAIN):
            (out / domain.name / f"{part}.jsonl").write_text("".join(lines[part::FILES_PER_DOMAIN]))
    return out


def command(corpus: Path, home: Path) -> None:
    with home.with_suffix(".json").open("w") as sys.stdout, home.with_suffix(".log").open("a") as sys.stderr:
        status = run(["build", str(corpus), *FLAGS, "--home", str(home)])
    os._exit(status)


def build(corpus: Path, home: Path, kill_after: float | None = None) -> int | None:
    """Return the exit status."""
    process = processes.Process(target=command, args=(corpus, home))
    process.start()
    process.join(kill_after)
    process.kill()
    process.join()
    return process.exitcode


def digests(home: Path) -> dict[str, str]:
    result = json.loads(home.with_suffix(".json").read_text())
    return {result[kind]["ref"]: result[kind]["digest"] for kind in ("tokenizer", "dataset")}


def trial(corpus: Path, home: Path, moment: float, expected: dict[str, str]) -> tuple[int, str | None]:
    """Return how many steps the second run reused, and what went wrong, if anything."""
    while build(corpus, home, kill_after=moment) != -signal.SIGKILL:  # it finished first
        shutil.rmtree(home)
        moment *= 0.9
    with Registry.open(home) as registry:
        if problems := audit(registry).problems:
            return 0, f"a partial artifact was visible: {problems[0]}"
        if build(corpus, home):
            return 0, home.with_suffix(".log").read_text()[-500:]
        second, *killed = registry.runs()
        reused = sum(step.reused for step in registry.steps(second.id))
        finished = {step.key for run in killed for step in registry.steps(run.id) if step.digest}
        repeated = finished & {step.key for step in registry.steps(second.id) if not step.reused}
        faults = {
            "other digests or versions": digests(home) != expected,
            "the audit fails": audit(registry).problems,
            "finished steps ran again": repeated,
            "the killed run is not shown as crashed": any(map(looks_alive, killed)),
            "temporary files were left": any((home / "store" / "tmp").iterdir()),
        }
    shutil.rmtree(home)
    return reused, ", ".join(fault for fault, found in faults.items() if found) or None


def looks_alive(killed: Run) -> bool:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        state = client.read_flow_run(UUID(killed.prefect_run_id)).state
    ended_itself = killed.status == "succeeded"  # killed while it printed the result
    return not ended_itself and (killed.status != "crashed" or not state or not state.is_crashed())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--every", type=int, default=400, help="build every Nth document")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    processes.set_forkserver_preload(PRELOADED)
    with tempfile.TemporaryDirectory() as name, prefect_server(Path(name)), ThreadPoolExecutor(CORES) as pool:
        work = Path(name)
        corpus = thin_corpus(options.corpus, work / "corpus", options.every)
        if build(corpus, work / "unbroken"):  # also compiles the kernels
            raise SystemExit((work / "unbroken.log").read_text())
        expected = digests(work / "unbroken")
        seconds, _ = timed(lambda: list(pool.map(lambda n: build(corpus, work / f"timed-{n}"), range(CORES))))
        generator = random.Random(options.seed)
        moments = [seconds * (n + generator.random()) / options.kills for n in range(options.kills)]
        outcomes = list(
            pool.map(lambda n: trial(corpus, work / f"kill-{n}", moments[n], expected), range(options.kills))
        )
    problems = [
        f"killed after {moment:.2f} s: {problem}"
        for moment, (_, problem) in zip(moments, outcomes, strict=True)
        if problem
    ]
    recovered, continued = options.kills - len(problems), sum(reused > 0 for reused, _ in outcomes)
    print_table(
        ["unbroken build, s", "kills", "reused finished steps", "recovered"],
        [[seconds, options.kills, continued, recovered]],
    )
    if problems:
        raise SystemExit("\n".join(problems))


if __name__ == "__main__":
    main()
