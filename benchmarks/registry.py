"""Look-ups in a large registry against one a hundredth of its size, and the cost of recording.

    python -m benchmarks.registry [--runs 100000] [--postgres]

Each made-up run has ten inputs, and a version of ten files whose parent is its project's tokenizer.
"""

import argparse
import contextlib
import hashlib
import io
import os
import tempfile
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from sqlalchemy import Table

from benchmarks.harness import factor, print_table, timed, tokenmill
from tests.fixtures.postgres import find_binaries, running_cluster
from tests.storage.workshop import record_step
from tokenmill.cli.app import run
from tokenmill.json_records import as_time
from tokenmill.storage import Registry
from tokenmill.storage.db import schema
from tokenmill.storage.db.database import insert
from tokenmill.storage.recorder import Recorder

FILES = 10
PER_NAME = 50
SUBJECT = 7  # the run whose version is looked up


class Read(NamedTuple):
    location: str
    sha256: str
    size: int = 1000
    domain: str = "web"


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


RUN = sha256(f"run {SUBJECT}")[:16]


def rows_of(number: int) -> Iterator[tuple[Table, Sequence[Any]]]:
    run_id, digest, name = sha256(f"run {number}")[:16], f"sha256:{sha256(str(number))}", f"project{number // PER_NAME}"
    kind, version = ("dataset", number % PER_NAME) if number % PER_NAME else ("tokenizer", 1)
    at = as_time(datetime(2020, 1, 1, tzinfo=UTC) + timedelta(minutes=number))
    yield schema.runs, (run_id, "build", "succeeded", "{}", "{}", "me", "here", "/", at, name, at, *[None] * 6)
    yield schema.settings, (run_id, 0, "name", name)
    yield schema.run_takedowns, (run_id, digest, 1, 1)
    yield schema.steps, (run_id, 0, "write the manifest", sha256(digest), kind, False, at, digest)
    yield schema.checks, (run_id, 1, digest, "hashes", True, "null", at)
    yield schema.artifacts, (digest, kind, 1000 * FILES, "stored", run_id, at)
    yield schema.versions, (name, kind, version, digest, "{}", True, "stored", run_id, at, "me")
    yield schema.events, (number + 1, "version", kind, name, version, digest, "me", at, "", "{}", sha256(at))
    if kind == "dataset":
        yield schema.parents, (digest, f"sha256:{sha256(str(number - version))}")
    for file in range(FILES):
        yield schema.files, (digest, f"train/{file}.safetensors", sha256(f"file {number} {file}"), 1000)
        yield schema.inputs, (run_id, file, *Read(f"/corpus/{number}/{file}.jsonl", sha256(f"input {number} {file}")))


def fill(registry: Registry, runs: int) -> None:
    with registry.database.connect() as connection:
        if registry.database.file:
            connection.exec_driver_sql("PRAGMA cache_size = -1000000")
            connection.exec_driver_sql("BEGIN")
        for start in range(0, runs, 10_000):
            tables: dict[Table, list[Sequence[Any]]] = {}
            for table, row in (pair for number in range(start, min(runs, start + 10_000)) for pair in rows_of(number)):
                tables.setdefault(table, []).append(row)
            for table, rows in tables.items():
                insert(connection, table, rows)
        if not registry.database.file:
            connection.exec_driver_sql("ANALYZE")  # as autovacuum would have done over those years
        connection.commit()


def in_process(words: Sequence[str], home: Path) -> float:
    """The command without Python's start, which would hide a slow query."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()):
        seconds, status = timed(lambda: run([*words, "--home", str(home), "--json"]))
    assert status == 0 and ("dataset/project" in out.getvalue() or RUN in out.getvalue()), words
    return seconds


def compare(folder: Path, urls: Sequence[str], runs: int) -> Iterator[Sequence[object]]:
    homes = [folder / "small", folder / "large"]
    for home, url, count in zip(homes, urls, (runs // 100, runs), strict=True):
        with Registry(home, url) as registry:
            fill(registry, count)
    (folder / "shard").write_text(f"file {SUBJECT} 0")
    ref = f"dataset/project0@{SUBJECT}"
    finds = ["find", str(folder / "shard")], ["find", "--source", sha256(f"input {SUBJECT} 0")]
    for words in (["ls"], ["show", ref], ["lineage", ref], ["runs", RUN], *finds):
        inner: list[list[float]] = [[], []]
        whole: list[list[float]] = [[], []]
        for turn in range(9):
            for side, (home, url) in enumerate(zip(homes, urls, strict=True)):
                with mock.patch.dict(os.environ, TOKENMILL_REGISTRY=url):
                    inner[side].append(in_process(words, home) * 1000)
                    if turn < 2:
                        whole[side].append(tokenmill(*words, home=home).seconds * 1000)
        for label, times in (("whole command", whole), ("in process", inner)):
            small, large = map(min, times)
            yield " ".join(words[:2]) if "--source" in words else words[0], label, small, large, factor(large / small)


def recording(home: Path, url: str, files: int) -> Iterator[Sequence[object]]:
    inputs = [Read(f"/corpus/{name}.txt", name) for name in sorted(sha256(str(n)) for n in range(files))]
    counts = {file.sha256: {"read": 1, "written": 1} for file in inputs}
    keys = [file.sha256 for file in inputs[:500]]
    with Registry(home, url) as registry:
        recorder = Recorder.start(registry, "build", {}, {})
        for what, count, action in (
            ("an input file", files, lambda: (recorder.record_inputs(inputs), recorder.record_input_counts(counts))),
            ("a step", len(keys), lambda: [record_step(recorder, "step", key, "check", None) for key in keys]),
            ("a reused step", len(keys), lambda: recorder.reuse(dict.fromkeys(keys, "step"))),
        ):
            yield what, timed(action)[0] / count * 1e6
        recorder.finish(None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000, help="in the large registry; at least 5,000")
    parser.add_argument("--postgres", action="store_true", help="start a Postgres on loopback, and use that")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder, urls = Path(name), [f"sqlite:///{name}/{number}.sqlite" for number in range(3)]
        if arguments.postgres:
            cluster = stack.enter_context(running_cluster(find_binaries()))
            urls = [cluster.new_registry() for _ in urls]
        sizes = [f"{runs:,} runs, ms" for runs in (arguments.runs // 100, arguments.runs)]
        print_table(["Look-up", "Timed", *sizes, "Ratio"], list(compare(folder, urls[:2], arguments.runs)))
        print_table(["Recording", "Microseconds"], list(recording(folder / "home", urls[2], arguments.runs)))


if __name__ == "__main__":
    main()
