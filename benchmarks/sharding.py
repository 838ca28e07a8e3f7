"""The whole `tokenmill shard` command, with byte BPE, beside short scripts that verify and record nothing.

    python -m benchmarks.sharding CORPUS --peers PYTHON [--times 10]

PYTHON is that of an environment with orjson, gigatoken and tokenizers 1.0. tokenmill starts its own Prefect server
each time. It checks a sample of its ids with tokenizers, so it runs with its own release of that and with the peers'.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

from benchmarks import sharding_peers
from benchmarks.harness import CORES, Measured, factor, measure, multiply_corpus, print_table, shard, tokenmill

Outcome = tuple[Measured, int]  # with the number of tokens


def lend_tokenizers(python: str, folder: Path) -> dict[str, str]:
    """Link another environment's tokenizers into a folder, and return the variable that puts it before ours."""
    packages = Path(measure([python, "-c", "import tokenizers; print(tokenizers.__path__[0])"]).stdout.strip()).parent
    folder.mkdir()
    for path in packages.glob("tokenizers*"):
        (folder / path.name).symlink_to(path)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


def ours(trained: Path, env: dict[str, str], corpus: Path) -> Outcome:
    measured = shard(corpus, trained, env=env)
    result = measured.json()
    assert result["ranges"]["encoded"] == result["ranges"]["total"], "a range was reused"
    return measured, result["dataset"]["tokens"]


def peer(command: Sequence[object], tokenizer: Path, corpus: Path, *more: object) -> Outcome:
    with tempfile.TemporaryDirectory() as out:
        measured = measure([*command, corpus, tokenizer, out, *more])
        written = [*Path(out).glob("*.bin"), *Path(out).rglob("*.ds")]
        return measured, sum(path.stat().st_size for path in written) // 2


def compare(corpus: Path, contestants: dict[str, Callable[[Path], Outcome]], repeats: int) -> None:
    """The contestants take turns, and each one's best run counts."""
    runs: dict[str, list[Outcome]] = {name: [] for name in contestants}
    for name in [*contestants] * repeats:
        os.sync()  # or one would wait for the disk to take what another has written
        runs[name].append(contestants[name](corpus))
    best = {name: min(outcomes, key=lambda outcome: outcome[0].seconds) for name, outcomes in runs.items()}
    fastest = min(best[name][0].seconds for name in sharding_peers.PEERS)
    megabytes = sum(path.stat().st_size for path in corpus.rglob("*.jsonl")) / 1e6
    print_table(
        [f"{megabytes:,.0f} MB", "seconds", "peak MB", "tokens", "time against the faster script"],
        [[name, run.seconds, run.peak_mb, f"{n:,}", factor(run.seconds / fastest)] for name, (run, n) in best.items()],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--peers", required=True, help="the interpreter that runs the scripts")
    parser.add_argument("--repeats", type=int, default=2, help="runs of each contestant on the corpus")
    parser.add_argument("--times", type=int, default=0, help="also run once on this many altered copies of it")
    parser.add_argument("--datatrove", action="store_true", help="add datatrove, which takes minutes")
    options = parser.parse_args()
    corpus = options.corpus
    with tempfile.TemporaryDirectory() as name:
        work, trained = Path(name), Path(name, "trained")
        flags = ["--name", "web", "--model-type", "byte-bpe", "--vocab-size", 32_000, "--input-sentence-size", 30_000]
        file = Path(tokenmill("train", corpus, *flags, home=trained).json()["tokenizer"]["path"], "tokenizer.json")
        files = sorted(corpus.rglob("*.jsonl"), key=lambda path: path.stat().st_size)
        shard(files[len(files) // 4], trained)  # compiles the kernels, some of which the smallest file may not need
        lent = lend_tokenizers(options.peers, work / "lent")
        contestants: dict[str, Callable[[Path], Outcome]] = {
            f"tokenmill, with tokenizers {version('tokenizers')}": partial(ours, trained, {}),
            "tokenmill, with the peers' tokenizers": partial(ours, trained, lent),
        }
        for library in sharding_peers.PEERS:
            contestants[library] = partial(peer, [options.peers, sharding_peers.__file__, library], file)
        command = [sys.executable, "-m", "benchmarks.datatrove_peer"]
        slow = {"datatrove": lambda corpus: peer(command, file, corpus, CORES)} if options.datatrove else {}
        compare(corpus, contestants | slow, options.repeats)
        if options.times:
            compare(multiply_corpus(corpus, work / "large", options.times), contestants, 1)


if __name__ == "__main__":
    main()
