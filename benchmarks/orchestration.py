"""What Prefect and the registry cost: their share of a full build, an unchanged rerun, and each task and row."""

import argparse
import compileall
import hashlib
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

from benchmarks.harness import CORES, TOKENMILL, measure, print_table, timed, tokenmill, verdict
from tokenmill.flows.server import prefect_server
from tokenmill.hashing import sha256_file
from tokenmill.storage.recorder import Recorder
from tokenmill.storage.records import PART, Artifact, StoredFile
from tokenmill.storage.registry import Registry

MANY_TASKS = 300
MANY_STEPS = 500
MANY_ROWS = 50_000
FILES_PER_STEP = 4  # a shard and a sidecar for each of two splits


def empty_flow(home: Path, tasks: int = 0) -> float:
    return measure([TOKENMILL[0], "-m", "benchmarks.empty_flow", home, tasks]).seconds


def hash_corpus(corpus: Path) -> float:
    with ThreadPoolExecutor(CORES) as pool:
        return timed(lambda: list(pool.map(sha256_file, corpus.rglob("*.jsonl"))))[0]


def registry_costs(home: Path) -> list[list[object]]:
    """Time the recorder alone. The steps' files are not in the store, so nothing is read or hashed."""
    hashes = [hashlib.sha256(b"%d" % number).hexdigest() for number in range(MANY_ROWS)]
    files = [SimpleNamespace(location=f"/corpus/{sha}.jsonl", sha256=sha, size=1, domain="web") for sha in hashes]
    stored = [StoredFile(sha, sha, 1) for sha in hashes]
    parts = [Artifact.of(stored[n * FILES_PER_STEP :][:FILES_PER_STEP]) for n in range(MANY_STEPS)]
    with Registry(home) as registry:
        recorder = Recorder.start(registry, "build", {}, {})
        inputs, _ = timed(lambda: recorder.record_inputs(files))
        counts, _ = timed(lambda: recorder.record_input_counts({sha: {"read": 1} for sha in hashes}))
        steps, _ = timed(lambda: [recorder.record_step("shard", part.digest, PART, part) for part in parts])
        listed, _ = timed(lambda: recorder.record_step("manifest", "key", "dataset", Artifact.of(stored)))
        recorder.finish({})
    return [
        ["recording a step, in its own transaction", 1e6 * steps / MANY_STEPS],
        ["recording an input file and its counts", 1e6 * (inputs + counts) / MANY_ROWS],
        ["recording a file of a dataset", 1e6 * listed / MANY_ROWS],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--repeats", type=int, default=3, help="short timings are the best of this many")
    options = parser.parse_args()
    os.environ.pop("PREFECT_API_URL", None)
    for folder in ("core", "cli", "flows", "storage", "tasks"):  # as an install does, and as Prefect's own code is
        compileall.compile_dir(folder, quiet=1)

    def best(action: Callable[[], float]) -> float:
        return min(action() for _ in range(options.repeats))

    with tempfile.TemporaryDirectory() as name:
        home = Path(name) / "home"

        def rerun_row(server: str) -> list[object]:
            rerun = best(lambda: tokenmill("build", options.corpus, "--name", "web", home=home).seconds)
            empty, hashing = best(lambda: empty_flow(home)), best(lambda: hash_corpus(options.corpus))
            return [server, rerun, empty, hashing, verdict(rerun / (empty + hashing), at_most=1.5)]

        empty_flow(home)
        build = tokenmill("build", options.corpus, "--name", "web", home=home)
        with Registry(home) as registry:
            tasks = len(registry.steps(build.json()["run"]))
        alone = empty_flow(home, tasks)
        reruns = [rerun_row("its own")]
        with prefect_server(home):
            empty_flow(home)  # waits for the boot
            reruns.append(rerun_row("already running"))
            per_task = (empty_flow(home, MANY_TASKS) - best(lambda: empty_flow(home))) / MANY_TASKS
        costs = [["a Prefect task on a thread", 1e6 * per_task], *registry_costs(Path(name) / "rows")]

    print_table(
        ["full build, s", "tasks", "as many empty tasks, with imports and the server, s", "Prefect's share"],
        [[build.seconds, tasks, alone, f"{alone / build.seconds:.0%}"]],
    )
    print_table(["Prefect server", "unchanged rerun, s", "empty flow, s", "hashing, s", "against their sum"], reruns)
    print_table(["cost of", "microseconds"], costs)


if __name__ == "__main__":
    main()
