"""The whole `tokenmill shard` command, verification included, against datatrove; and at ten times the corpus."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import CORES, Measured, factor, measure, multiply_corpus, print_table, tokenmill
from tokenmill.flows.server.connection import prefect_server


def shard(corpus: Path, trained: Path, *flags: str) -> Measured:
    """Shard in a copy of a home that has the tokenizer, and nothing to reuse."""
    home = shutil.copytree(trained, trained.with_name("home"), ignore=shutil.ignore_patterns("prefect"))
    measured = tokenmill("shard", corpus, "--tokenizer", "web", "--name", "web", *flags, home=home)
    shutil.rmtree(home)
    return measured


def datatrove(corpus: Path, tokenizer: Path, out: Path) -> tuple[Measured, int]:
    measured = measure([sys.executable, "-m", "benchmarks.datatrove_peer", corpus, tokenizer, out, CORES])
    return measured, sum(path.stat().st_size for path in out.rglob("*.ds")) // 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--times", type=int, default=10, help="copies of the corpus in the large run; 0 skips it")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    corpus = options.corpus
    with tempfile.TemporaryDirectory() as name:
        work, trained = Path(name), Path(name, "trained")
        with prefect_server(work):
            flags = ["--name", "web", "--vocab-size", 32_000, "--input-sentence-size", 30_000]
            tokenizer = Path(tokenmill("train", corpus, *flags, home=trained).json()["tokenizer"]["path"])
            shard(min(corpus.rglob("*.jsonl"), key=lambda path: path.stat().st_size), trained)  # compiles the kernels
            served = shard(corpus, trained)
            large = options.times and shard(multiply_corpus(corpus, work / "large", options.times), trained)
        alone = shard(corpus, trained)
        peer = None if options.no_peer else datatrove(corpus, tokenizer / "tokenizer.json", work / "datatrove")

    def row(label: str, run: Measured, note: str) -> list[object]:
        return [label, run.seconds, run.peak_mb, f"{run.json()['dataset']['tokens']:,}", note]

    def against_peer(run: Measured) -> str:
        return factor(peer[0].seconds / run.seconds) if peer else ""

    rows = [
        row("tokenmill, server running", served, against_peer(served)),
        row("tokenmill, own server", alone, against_peer(alone)),
    ]
    if peer:
        rows.append(["datatrove", peer[0].seconds, peer[0].peak_mb, f"{peer[1]:,}", ""])
    if large:
        time = factor(large.seconds / served.seconds)
        memory = factor(large.peak_mb / served.peak_mb)
        rows.append(row(f"tokenmill, {options.times} times the corpus", large, f"time {time}, memory {memory}"))
    print_table(["Run", "seconds", "peak MB", "tokens", "ratio"], rows)


if __name__ == "__main__":
    main()
