"""Many processes write to one new Postgres registry and one store at once, while `gc` runs. Count what is lost.

Each writer makes small runs of made-up files, shaped like a build, so that the time goes to the registry. A run adds a
version to one shared name and moves its alias, and also registers content that every other run has too.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

import tokenmill.storage.db.migrations  # noqa: F401 - once here, and not in each fork
from benchmarks.harness import print_table
from tests.fixtures.commands import Cli
from tests.fixtures.postgres import find_binaries, running_cluster
from tests.storage.workshop import File, recording, step
from tokenmill.storage import Registry
from tokenmill.storage.upkeep.aliases import move_alias
from tokenmill.storage.upkeep.audit import audit


class Receipt(NamedTuple):
    """What a writer was told. `replaced` is the version that the alias meant before."""

    text: str
    run: str
    ref: str
    digest: str
    replaced: str | None


def write(home: Path, writer: int, runs: int) -> list[Receipt]:
    receipts = []
    together.wait()
    with Registry.open(home) as registry:
        for text in (f"writer {writer}, run {number}" for number in range(runs)):
            with recording(registry) as recorder:
                recorder.record_inputs([File("/corpus/a.jsonl", text)])
                tokenizer = step(recorder, "tokenizer", {"model": "equal"})
                recorder.publish("tokenizer", "web", tokenizer, details={})
                dataset = step(recorder, "dataset", {"shard": text, "model": "equal"}, [tokenizer])
                version, _ = recorder.publish("dataset", "web", dataset, details={})
            replaced = move_alias(registry, version.ref, "prod")
            receipts.append(Receipt(text, recorder.id, version.ref, version.digest, replaced))
    return receipts


def check(registry: Registry, receipts: list[Receipt]) -> Iterator[tuple[str, int, int]]:
    """Yield what was counted, how many there should be, and how many there are."""
    total, versions = len(receipts), {version.ref: version for version in registry.versions(kind="dataset")}

    def is_kept(receipt: Receipt) -> bool:
        version = versions.get(receipt.ref)
        is_own = version is not None and (version.digest, version.run) == (receipt.digest, receipt.run)
        return is_own and Path(version.path, "shard").read_text() == receipt.text

    def is_recorded(receipt: Receipt) -> bool:
        run = receipt.run
        return (registry.run(run).status, len(registry.inputs(run)), len(registry.steps(run))) == ("succeeded", 1, 2)

    replaced, moves, ref = {each.ref: each.replaced for each in receipts}, 0, registry.get("dataset/web@prod").ref
    while ref in replaced:
        ref, moves = replaced.pop(ref), moves + 1
    yield "Runs that succeeded, with their input and steps", total, sum(map(is_recorded, receipts))
    yield "Versions with their writer's number and files", total, sum(map(is_kept, receipts))
    yield "Highest version number", total, max(version.number for version in versions.values())
    yield "Moves of the alias, each from where the last left it", total, moves
    yield "Versions of the equal content", 1, len(registry.versions(kind="tokenizer"))
    yield "Problems in the audit", 0, len(audit(registry).problems)


def main() -> None:
    global together
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--writers", type=int, default=64)
    parser.add_argument("--runs", type=int, default=5, help="for each writer")
    options, forks = parser.parse_args(), multiprocessing.get_context("fork")
    together = forks.Barrier(options.writers, timeout=600)
    with tempfile.TemporaryDirectory() as name, running_cluster(find_binaries()) as cluster:
        home, os.environ["TOKENMILL_REGISTRY"] = Path(name), cluster.new_registry()
        with ProcessPoolExecutor(options.writers, forks) as pool:
            start, collections = time.perf_counter(), 0
            writing = [pool.submit(write, home, writer, options.runs) for writer in range(options.writers)]
            while wait(writing, timeout=2).not_done:
                if (home / "store").exists():
                    outcome = Cli(home).run("gc", "--yes")
                    assert outcome.status == 0, outcome.stderr
                    collections += 1
            seconds, receipts = time.perf_counter() - start, [each for done in writing for each in done.result()]
        with Registry.open(home) as registry:
            rows = list(check(registry, receipts))
    print_table(["Counted", "Expected", "Found"], rows)
    print(f"{seconds:.0f} seconds, with {collections} runs of gc.")
    raise SystemExit(any(expected != found for _, expected, found in rows))


if __name__ == "__main__":
    main()
