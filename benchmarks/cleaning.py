"""Plant reformatted test questions in a corpus; count what --decontaminate finds, and what cleaning costs `shard`."""

import argparse
import json
import random
import re
import tempfile
import textwrap
from collections.abc import Callable
from pathlib import Path

from benchmarks.harness import Measured, factor, print_table, sharded, tokenmill
from tokenmill.dataset.losses import read_dropped
from tokenmill.flows.server.connection import prefect_server

REFORMATS: list[Callable[[str], str]] = [
    str.upper,
    lambda text: re.sub(r"[^\w\s]", "", text).lower(),
    lambda text: re.sub(r"[^\w\s]", " ", text).title(),
    lambda text: textwrap.fill(text, 40, initial_indent="// ", subsequent_indent="// "),
    lambda text: "**Q:** " + text.replace("'", "’").replace(". ", ".\r\n\r\n- ").replace(" ", "\u00a0"),
]


def plant(corpus: Path, questions: list[str], out: Path) -> set[str]:
    """Copy a corpus, with each question inside one of its documents. Return the ids of those documents."""
    paths, rng = sorted(corpus.rglob("*.jsonl")), random.Random(0)
    places = [(path, row) for path in paths for row in range(len(path.read_bytes().splitlines()))]
    numbers = {place: number for number, place in enumerate(rng.sample(places, len(questions)))}
    for path in paths:
        lines = path.read_bytes().splitlines()
        for row in (row for row in range(len(lines)) if (path, row) in numbers):
            number, text = numbers[path, row], json.loads(lines[row])["text"]
            at, question = rng.randrange(len(text)), REFORMATS[number % len(REFORMATS)](questions[number])
            lines[row] = json.dumps({"id": f"planted {number}", "text": f"{text[:at]} {question} {text[at:]}"}).encode()
        target = out / path.relative_to(corpus)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(b"\n".join(lines))
    return {f"planted {number}" for number in numbers.values()}


def shard(corpus: Path, trained: Path, *flags: object) -> tuple[Measured, list[tuple[str, str]]]:
    """Shard with nothing to reuse. Also return the id and the match of each document dropped as contaminated."""
    listed = []
    with sharded(corpus, trained, *flags) as measured:
        for table in map(read_dropped, Path(measured.json()["dataset"]["path"]).glob("dropped.d/*")):
            rows = zip(*(table.ragged(name).strings() for name in ("reason", "id", "match")), strict=True)
            listed += [(name, match) for reason, name, match in rows if reason == "contaminated"]
    return measured, listed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument(
        "benchmark", type=Path, help='JSON Lines with a "question" field, such as the test set of GSM8K'
    )
    parser.add_argument("--questions", type=int, help="plant only this many")
    options = parser.parse_args()
    questions = [json.loads(line)["question"] for line in options.benchmark.read_bytes().splitlines()]
    flags = ["--dedup", "--decontaminate", options.benchmark]
    with tempfile.TemporaryDirectory() as name, prefect_server(Path(name)):
        corpus, trained = Path(name, "corpus"), Path(name, "trained")
        planted = plant(options.corpus, questions[: options.questions], corpus)
        tokenmill(
            "train", corpus, "--name", "web", "--vocab-size", 32_000, "--input-sentence-size", 10_000, home=trained
        )
        shard(min(corpus.rglob("*.jsonl"), key=lambda path: path.stat().st_size), trained, *flags)  # compiles kernels
        plain, _ = shard(corpus, trained)
        cleaned, listed = shard(corpus, trained, *flags)

    false = [(name, match) for name, match in listed if name not in planted]
    others = plain.json()["dataset"]["documents"] - len(planted)
    print_table(
        ["Planted", "found", "other documents", "false positives"],
        [[len(planted), len(planted.intersection(name for name, _ in listed)), others, len(false)]],
    )
    if false:
        print_table(["False positive", "match"], [[name, " ".join(match.split())] for name, match in false[:20]])
    ratio = factor(cleaned.seconds / plain.seconds)
    print_table(
        ["Run", "seconds", "peak MB", "dropped", "ratio"],
        [
            ["shard", plain.seconds, plain.peak_mb, plain.json()["dropped"], ""],
            ["shard --dedup --decontaminate", cleaned.seconds, cleaned.peak_mb, cleaned.json()["dropped"], ratio],
        ],
    )


if __name__ == "__main__":
    main()
