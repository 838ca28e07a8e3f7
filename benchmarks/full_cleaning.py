"""What near-duplicate removal, the web rules and masks together cost `shard`, in time and in memory."""

import argparse
import hashlib
import json
import tempfile
from pathlib import Path

from benchmarks.harness import factor, print_table, shard, tokenmill

FLAGS = ("--near-dedup", "--filter", "web", "--mask", "email,ip")
LETTERS = "abcdefghijklmnopqrstuvwxyz"


def write_distinct(corpus: Path, out: Path, times: int) -> Path:
    """Write copies that are no near-duplicates: each swaps other letters, and keeps enough for the rules to pass it."""
    swapped = "".join(letter for letter in LETTERS if letter not in "thebofandw")
    for path in sorted(corpus.rglob("*.jsonl")):
        texts = [json.loads(line)["text"] for line in path.read_bytes().splitlines()]
        for copy in range(times):
            order = sorted(swapped, key=lambda letter, copy=copy: hashlib.sha256(f"{copy}{letter}".encode()).digest())
            table = bytes.maketrans(swapped.encode(), "".join(order if copy else swapped).encode())
            target = out / path.relative_to(corpus).with_stem(f"{path.stem}-{copy}")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text("".join(json.dumps({"text": t.encode().translate(table).decode()}) + "\n" for t in texts))
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--times", type=int, default=10, help="how much larger the second corpus is; 0 for none")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        corpus, trained = options.corpus, Path(name, "trained")
        tokenmill(
            "train", corpus, "--name", "web", "--vocab-size", 32_000, "--input-sentence-size", 10_000, home=trained
        )
        shard(min(corpus.rglob("*.jsonl"), key=lambda path: path.stat().st_size), trained, *FLAGS)  # compiles kernels
        plain, cleaned = zip(*((shard(corpus, trained), shard(corpus, trained, *FLAGS)) for _ in range(2)), strict=True)
        runs = {"shard": min(plain, key=lambda run: run.seconds), "cleaned": min(cleaned, key=lambda run: run.seconds)}
        if options.times:
            larger = write_distinct(corpus, Path(name, "larger"), options.times)
            runs[f"cleaned, {options.times} times the documents"] = shard(larger, trained, *FLAGS)
    rows = [
        [
            label,
            run.json()["dataset"]["documents"],
            run.seconds,
            factor(run.seconds / runs["shard"].seconds),
            run.peak_mb,
        ]
        for label, run in runs.items()
    ]
    print_table(["Run", "documents kept", "seconds", "ratio", "peak MB"], rows)


if __name__ == "__main__":
    main()
