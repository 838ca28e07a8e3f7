"""`tokenmill shard` on plain lines against JSON Lines, and on one compressed file against many plain ones."""

import argparse
import gzip
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import zstandard

from benchmarks.harness import Measured, corpus_texts, factor, print_table, shard, timed, tokenmill
from tokenmill.flows.server.connection import prefect_server

OPENERS: dict[str, Callable[[Path, str], Any]] = {
    "gz": lambda path, mode: gzip.open(path, mode, compresslevel=6),  # noqa: SIM115
    "zst": zstandard.open,
}


def write_lines(corpus: Path, work: Path, every: int) -> None:
    """Write the lines of every `every`-th document, apart from the blank ones, as plain text and as JSON Lines."""
    with (work / "lines.txt").open("wb") as plain, (work / "lines.jsonl").open("wb") as records:
        for text in corpus_texts(corpus, every):
            lines = [line for line in text.replace("\ufeff", "").splitlines() if line.strip()]
            plain.write("".join(f"{line}\n" for line in lines).encode())
            records.write("".join(f'{{"text": {json.dumps(line, ensure_ascii=False)}}}\n' for line in lines).encode())


def compress(corpus: Path, path: Path) -> Path:
    with OPENERS[path.suffix[1:]](path, "wb") as file:
        for source in sorted(corpus.rglob("*.jsonl")):
            file.write(source.read_bytes())
    return path


def decompress(path: Path) -> None:
    with OPENERS[path.suffix[1:]](path, "rb") as file:
        while file.read(1 << 20):
            pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--every", type=int, default=4, help="take the lines of one document in this many")
    options = parser.parse_args()
    corpus, rows = options.corpus, []
    with tempfile.TemporaryDirectory() as name, prefect_server(work := Path(name)):
        trained = work / "trained"
        flags = ["--name", "web", "--vocab-size", 32_000, "--input-sentence-size", 30_000]
        tokenmill("train", corpus, *flags, home=trained)
        (work / "few.txt").write_text("one\ntwo\n")
        shard(work / "few.txt", trained, "--text-mode", "line")  # compiles the kernels

        def compare(path: Path, baseline: Measured, extra: float = 0.0, *flags: str) -> None:
            run = shard(path, trained, *flags)
            if len({each.json()["dataset"]["tokens"] for each in (run, baseline)}) > 1:
                raise SystemExit(f"{path.name} gave other tokens than its baseline.")
            ratio = factor(run.seconds / (baseline.seconds + extra))
            rows.append([path.name, run.seconds, run.peak_mb, baseline.seconds, extra, ratio])

        write_lines(corpus, work, options.every)
        compare(work / "lines.txt", shard(work / "lines.jsonl", trained), 0.0, "--text-mode", "line")
        plain = shard(corpus, trained)
        for suffix in OPENERS:
            path = compress(corpus, work / f"corpus.jsonl.{suffix}")
            compare(path, plain, timed(lambda path=path: decompress(path))[0])
    print_table(["File", "seconds", "peak MB", "baseline's seconds", "decompression", "ratio to their sum"], rows)


if __name__ == "__main__":
    main()
