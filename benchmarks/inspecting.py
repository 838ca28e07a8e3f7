"""`inspect` against `shard` on the same corpus: its time, also on ten times the corpus, and its errors."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import Measured, factor, multiply_corpus, print_table, tokenmill

SEEDS = range(5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--times", type=int, default=10, help="copies of the corpus in the large run")
    options = parser.parse_args()
    corpus = options.corpus
    with tempfile.TemporaryDirectory() as name:
        home, smallest = Path(name, "home"), min(corpus.rglob("*.jsonl"), key=lambda path: path.stat().st_size)
        tokenmill("train", corpus, "--name", "web", "--vocab-size", 32_000, "--input-sentence-size", 30_000, home=home)
        tokenmill("shard", smallest, "--tokenizer", "web", "--name", "warm", "--bos", home=home)  # compiles the kernels
        shard = tokenmill("shard", corpus, "--tokenizer", "web", "--name", "web", home=home)
        dataset_bytes = sum(
            path.stat().st_size for path in Path(shard.json()["dataset"]["path"]).rglob("*.safetensors")
        )
        large = multiply_corpus(corpus, Path(name, "large"), options.times)

        def inspect(path: Path, *flags: str) -> list[Measured]:
            return [tokenmill("inspect", path, *flags, "--seed", seed, home=home) for seed in SEEDS]

        runs = {
            "inspect": inspect(corpus),
            "inspect --tokenizer": inspect(corpus, "--tokenizer", "web"),
            f"inspect, {options.times} times the corpus": inspect(large),
        }
    medians = {label: sorted(run.seconds for run in each)[len(each) // 2] for label, each in runs.items()}
    rows = [
        [label, time, factor(time / shard.seconds), factor(time / medians["inspect"])]
        for label, time in medians.items()
    ]
    print_table(["Run", "seconds", "of shard's", "of inspect's"], [["shard", shard.seconds, "", ""], *rows])

    dataset = shard.json()["dataset"]
    truth = {"documents": dataset["documents"], "tokens": dataset["tokens"]}
    truth["bytes"] = sum(domain["text_bytes"] for domain in dataset["domains"].values())
    truth["disk_bytes"] = dataset_bytes
    errors = {key: [run.json()[key] / truth[key] - 1 for run in runs["inspect --tokenizer"]] for key in truth}
    print_table(
        ["Estimate", "least error", "most"], [[key, f"{min(e):+.1%}", f"{max(e):+.1%}"] for key, e in errors.items()]
    )


if __name__ == "__main__":
    main()
