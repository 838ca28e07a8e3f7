"""The speed of `find --contains`, and what a million standing exclusions add to `shard`.

python -m benchmarks.takedowns CORPUS
"""

import argparse
import random
import resource
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks.harness import CORES, corpus_texts, factor, print_table, shard, timed, tokenmill
from tokenmill.dataset.containing import Needles
from tokenmill.flows.server.connection import prefect_server
from tokenmill.storage import Registry
from tokenmill.storage.upkeep.requests import Request
from tokenmill.storage.upkeep.search import search

NEEDLES = {
    "a name": Needles(("Guido van Rossum",)),
    "a name, --loose": Needles(("guido van rossum",), loose=True),
    "three texts": Needles(("Guido van Rossum", "tim@example.org", "17 Marzipan Row")),
    "a word of most documents": Needles(("the",)),
}


def cpu_seconds(who: int) -> float:
    usage = resource.getrusage(who)
    return usage.ru_utime + usage.ru_stime


def searches(home: Path, megabytes: float) -> Iterator[Sequence[object]]:
    """Timed without Python's start. Only the dataset's text counts, though the sample is searched too."""
    with Registry(home) as registry:
        search(registry, Request(needles=NEEDLES["a name"]))
        for label, needles in NEEDLES.items():
            before = cpu_seconds(resource.RUSAGE_SELF)
            seconds, found = timed(partial(search, registry, Request(needles=needles)))
            used = cpu_seconds(resource.RUSAGE_SELF) - before
            yield label, f"{found.documents:,}", seconds, megabytes / seconds / CORES, megabytes / used
    whole = tokenmill("find", "--contains", "Guido van Rossum", home=home)
    speed = megabytes / whole.seconds / CORES
    yield "a name, the whole command", f"{whole.json()['documents']:,}", whole.seconds, speed, ""


def exclusions(corpus: Path, trained: Path, count: int, turns: int) -> Iterator[Sequence[object]]:
    excluding = shutil.copytree(trained, trained.with_name("excluding"))
    listing, generator = trained.with_name("hashes.txt"), random.Random(0)
    listing.write_text("".join(f"{generator.randbytes(32).hex()}\n" for _ in range(count)))
    assert tokenmill("purge", listing, "--yes", home=excluding).json()["documents"] == count
    runs: dict[Path, list[tuple[float, float, float]]] = {trained: [], excluding: []}
    for home in [trained, excluding] * turns:
        before, measured = cpu_seconds(resource.RUSAGE_CHILDREN), shard(corpus, home)
        runs[home].append((measured.seconds, cpu_seconds(resource.RUSAGE_CHILDREN) - before, measured.peak_mb))
    plain, listed = ([min(column) for column in zip(*each, strict=True)] for each in runs.values())
    yield "no takedown", *plain
    yield f"{count:,} exclusions", *listed
    yield "ratio", *(factor(b / a) for a, b in zip(plain, listed, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--exclusions", type=int, default=1_000_000)
    parser.add_argument("--turns", type=int, default=2, help="runs of `shard` on each side; the best counts")
    options = parser.parse_args()
    megabytes = sum(len(text.encode()) for text in corpus_texts(options.corpus)) / 1e6
    with tempfile.TemporaryDirectory() as name, prefect_server(Path(name)):
        trained, flags = Path(name, "trained"), ["--vocab-size", 32_000, "--input-sentence-size", 30_000]
        tokenmill("train", options.corpus, "--name", "web", "--model-type", "byte-bpe", *flags, home=trained)
        sharded = shutil.copytree(trained, Path(name, "sharded"))
        tokenmill("shard", options.corpus, "--tokenizer", "web", "--name", "web", home=sharded)
        headers = ["find --contains", "documents", "seconds", f"MB/s for each of {CORES} cores", "MB per CPU second"]
        print_table(headers, list(searches(sharded, megabytes)))
        rows = list(exclusions(options.corpus, trained, options.exclusions, options.turns))
        print_table(["shard", "seconds", "CPU seconds", "peak MB"], rows)


if __name__ == "__main__":
    main()
