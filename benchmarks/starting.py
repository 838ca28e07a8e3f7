"""What a command costs when there is little to do, with this tree and with another install of tokenmill.

`shard` of one new document, and an unchanged rerun on the whole corpus, both with byte BPE. Each command starts its
own server. The two installs take turns, and each has a home of its own.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import CORES, Measured, print_table, tokenmill
from benchmarks.releases import HEADERS, environments, row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("other", type=Path, help="a folder that `pip install --no-deps --target` filled")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    times: dict[str, tuple[list[Measured], list[Measured]]] = {"one document": ([], []), "unchanged rerun": ([], [])}
    with tempfile.TemporaryDirectory() as name:
        document = Path(name, "one.jsonl")
        sides = [(Path(name, f"home-{side}"), env) for side, env in enumerate(environments(options.other))]
        build = ["build", options.corpus, "--name", "web", "--model-type", "byte-bpe", "--quota-total-lines", "50k"]
        for home, env in sides:
            tokenmill(*build, home=home, env=env)
        for repeat in range(options.repeats):
            document.write_text(f'{{"text": "This is document number {repeat}."}}\n')
            for label, corpus, dataset in zip(times, (document, options.corpus), ("one", "web"), strict=True):
                for side in (repeat % 2, 1 - repeat % 2):
                    home, env = sides[side]
                    run = tokenmill("shard", corpus, "--tokenizer", "web", "--name", dataset, home=home, env=env)
                    assert run.json()["ranges"]["encoded"] == (corpus == document)
                    times[label][side].append(run)
    print(f"{CORES} cores\n")
    print_table(HEADERS, [row(label, *runs) for label, runs in times.items()])


if __name__ == "__main__":
    main()
