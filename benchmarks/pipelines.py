"""An unchanged rerun of deployments/pretrain.toml against an unchanged `build` of the same two sources."""

import argparse
import compileall
import os
import shutil
import tempfile
from pathlib import Path

from benchmarks.harness import factor, print_table, tokenmill
from tokenmill.flows.server.connection import prefect_server

DEPLOYMENTS = Path(__file__).resolve().parents[1] / "deployments"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with web/ and code/, each of 30 MB or more")
    parser.add_argument("--repeats", type=int, default=2, help="each timing is the best of this many")
    options = parser.parse_args()
    os.environ.pop("PREFECT_API_URL", None)
    for source in ("core", "cli", "flows", "storage", "tasks"):  # as an install does, and as Prefect's own code is
        compileall.compile_dir(source, quiet=1)

    with tempfile.TemporaryDirectory() as name:
        folder, home = Path(name), Path(name) / "home"
        (folder / "corpus").symlink_to(options.corpus.absolute())
        shutil.copy(DEPLOYMENTS / "filters.py", folder)
        run = ("run", shutil.copy(DEPLOYMENTS / "pretrain.toml", folder))
        sources = [f"{domain}={folder}/corpus/{domain}" for domain in ("web", "code")]
        build = ("build", *sources, "--name", "plain", "--model-type", "byte-bpe", "--vocab-size", 32000)

        def reruns(server: str) -> list[object]:
            pairs = [[tokenmill(*words, home=home) for words in (run, build)] for _ in range(options.repeats)]
            for again, _ in pairs:
                made = (part for step in again.json()["steps"].values() for part in step.values())
                assert not any(isinstance(part, dict) and part.get("new_version") for part in made)
            pipeline, plain = (min(each.seconds for each in column) for column in zip(*pairs, strict=True))
            return [server, pipeline, plain, factor(pipeline / plain)]

        first = [tokenmill(*words, home=home).seconds for words in (run, build, (*run, "--dry-run"))]
        rows = [reruns("its own")]
        with prefect_server(home):
            tokenmill(*build, home=home)  # waits for the boot
            rows.append(reruns("already running"))

    print_table(["first run of the pipeline, s", "first build, s", "--dry-run, s"], [first])
    print_table(["Prefect server", "unchanged pipeline, s", "unchanged build, s", "ratio"], rows)


if __name__ == "__main__":
    main()
