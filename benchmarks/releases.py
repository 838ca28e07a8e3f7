"""A whole `build`, and an unchanged rerun, with this tree and with another install of tokenmill.

The two take turns, and take turns to go first, so that a change in the machine's load falls on both. Each first makes
one build that is not timed, which compiles its kernels and fills the page cache. Each command starts its own server.
"""

import argparse
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.harness import CORES, Measured, factor, measure, print_table, tokenmill

KINDS = ("sample", "tokenizer", "dataset")
HEADERS = ["Run", "This tree, s", "The other, s", "Ratio of best", "Ratio of medians", "Our peak MB", "Its peak MB"]


@dataclass(frozen=True)
class Trial:
    build: Measured
    rerun: Measured


def trial(words: Sequence[object], env: Mapping[str, str]) -> Trial:
    with tempfile.TemporaryDirectory() as home:
        return Trial(*(tokenmill(*words, home=Path(home), env=env) for _ in range(2)))


def location(env: Mapping[str, str]) -> Path:
    script = "import tokenmill; print(tokenmill.__path__[0])"
    return Path(measure([sys.executable, "-c", script], env).stdout.strip()).resolve()


def environments(other: Path) -> list[dict[str, str]]:
    """Return what to add to the environment to run this tree, and the other install."""
    both = [{}, {"PYTHONPATH": str(other.absolute())}]
    here, there = map(location, both)
    if there == here or there != (other / "tokenmill").resolve():
        raise SystemExit(f"{other} must hold another install of tokenmill, in a folder of that name.")
    return both


def row(label: str, ours: Sequence[Measured], theirs: Sequence[Measured]) -> list[object]:
    seconds = [[run.seconds for run in runs] for runs in (ours, theirs)]
    listed = [", ".join(f"{each:.2f}" for each in side) for side in seconds]
    peaks = [round(max(run.peak_mb for run in runs)) for runs in (ours, theirs)]
    return [label, *listed, *(factor(pick(seconds[0]) / pick(seconds[1])) for pick in (min, median)), *peaks]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("other", type=Path, help="a folder that `pip install --no-deps --target` filled")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("flags", nargs="*", help="for `build`, after --")
    options = parser.parse_intermixed_args()
    words = ["build", options.corpus, "--name", "web", *options.flags]
    installs = environments(options.other)
    for env in installs:
        trial(words, env)
    ours, theirs = trials = list[Trial](), list[Trial]()
    for repeat in range(options.repeats):
        for side in (repeat % 2, 1 - repeat % 2):
            trials[side].append(trial(words, installs[side]))

    print(f"{CORES} cores\n")
    print_table(
        HEADERS,
        [
            row("build", [each.build for each in ours], [each.build for each in theirs]),
            row("unchanged rerun", [each.rerun for each in ours], [each.rerun for each in theirs]),
        ],
    )
    results = [run.json() for each in ours + theirs for run in (each.build, each.rerun)]
    equal = ["yes" if len({result[kind]["digest"] for result in results}) == 1 else "NO" for kind in KINDS]
    print_table(["Artifact", "Equal digests"], list(zip(KINDS, equal, strict=True)))


if __name__ == "__main__":
    main()
