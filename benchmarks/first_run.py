"""What a first `build` and a first `shard` wait for Numba, with this tree and with another install of tokenmill.

Each command runs with an empty cache of kernels, and then again in a fresh home. The wait is the difference.
"""

import argparse
import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.harness import CORES, copied_home, corpus_texts, factor, print_table, tokenmill
from benchmarks.releases import environments

EVERY = 100  # documents


def cold_and_warm(words: Sequence[object], home: Path, env: Mapping[str, str]) -> tuple[float, float]:
    """The second run is made in `home` itself."""
    with tempfile.TemporaryDirectory() as cache, copied_home(home) as copy:
        cold, warm = (tokenmill(*words, home=each, env={**env, "NUMBA_CACHE_DIR": cache}) for each in (copy, home))
    return cold.seconds, warm.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("other", type=Path, help="a folder that `pip install --no-deps --target` filled")
    parser.add_argument("--model-type", default="byte-bpe")
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as name:
        corpus = Path(name, "web.jsonl")
        lines = [json.dumps({"text": text}) + "\n" for text in corpus_texts(options.corpus, EVERY)]
        sides = [(Path(tempfile.mkdtemp(dir=name)), env) for env in environments(options.other)]
        build = ["build", corpus, "--name", "web", "--model-type", options.model_type, "--vocab-size", 4000]
        for words in (build, ["shard", corpus, "--tokenizer", "web", "--name", "web"]):
            corpus.write_text("".join(lines))
            lines.reverse()  # so that `shard` reuses nothing
            (cold, warm), (their_cold, their_warm) = (cold_and_warm(words, *side) for side in sides)
            wait, their_wait = cold - warm, their_cold - their_warm
            rows.append([f"`{words[0]}`", cold, wait, their_cold, their_wait, factor(wait / their_wait)])
        print(f"{options.model_type}, {corpus.stat().st_size / 1e6:.1f} MB, {CORES} cores\n")
    print_table(["First run", "This tree, s", "Its wait, s", "The other, s", "Its wait, s", "Ratio of waits"], rows)


if __name__ == "__main__":
    main()
