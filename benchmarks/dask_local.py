"""`shard` with byte BPE on threads, and with `--dask local`. Each command starts its own server and cluster."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import CORES, factor, multiply_corpus, print_table, shard, tokenmill


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--times", type=int, default=1, help="copies of the corpus")
    parser.add_argument("--repeats", type=int, default=2, help="the best of this many counts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        work, trained = Path(name), Path(name, "trained")
        training = ["--name", "web", "--model-type", "byte-bpe", "--quota-total-lines", "50k"]
        tokenmill("train", options.corpus, *training, home=trained)
        shard(min(options.corpus.rglob("*.jsonl"), key=lambda path: path.stat().st_size), trained)  # compiles
        corpus = (
            multiply_corpus(options.corpus, work / "corpus", options.times) if options.times > 1 else options.corpus
        )
        runs = [(shard(corpus, trained), shard(corpus, trained, "--dask", "local")) for _ in range(options.repeats)]
    if len({run.json()["dataset"]["digest"] for pair in runs for run in pair}) > 1:
        raise SystemExit("The datasets differ.")
    threads, dask = (min(run.seconds for run in side) for side in zip(*runs, strict=True))
    print(f"{CORES} cores\n")
    print_table(
        ["Copies of the corpus", "Threads, s", "--dask local, s", "Ratio"],
        [[options.times, threads, dask, factor(dask / threads)]],
    )


if __name__ == "__main__":
    main()
