"""The CPU time of the flow's process and of the Prefect server for each range, on Dask, here and in another install.

A range is a file of 30 short documents, which give two shards; the grouping of small files is turned off for this.
The flow's process holds Dask's scheduler too. The cost of a run of two ranges is taken off.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.harness import factor, print_table, tokenmill
from benchmarks.releases import environments
from tokenmill.flows.server.connection import prefect_server

_UNGROUPED = [
    sys.executable,
    "-Pc",
    "import runpy, tokenmill.corpus.inputs as inputs; inputs.GROUP_FILES = 1; "
    "runpy.run_module('tokenmill.cli', run_name='__main__')",
]
_FEW = 2
_QUIET_SECONDS = 0.15  # of CPU in a second, below which the server has stored all events


class Cost(NamedTuple):
    flow: float
    server: float


def write_ranges(folder: Path, count: int) -> Path:
    folder.mkdir()
    for number in range(count):
        lines = (json.dumps({"text": f"Document {n} of range {number} in {folder.name}."}) + "\n" for n in range(30))
        (folder / f"{number}.jsonl").write_text("".join(lines))
    return folder


def settled_seconds(server: psutil.Process) -> float:
    before = -1.0
    while (now := sum(server.cpu_times()[:2])) - before > _QUIET_SECONDS:
        before = now
        time.sleep(1)
    return now


def cost(ranges: int, home: Path, env: Mapping[str, str]) -> Cost:
    (server,) = [child for child in psutil.Process().children() if "tokenmill.flows.server.main" in child.cmdline()]
    corpus, before = write_ranges(home.with_name(f"{home.name}-{ranges}"), ranges), settled_seconds(server)
    flags = ["--splits", "train=0.7,val=0.3", "--dask", "local", "--json"]
    command = [*_UNGROUPED, "shard", corpus, "--tokenizer", "web", "--name", "web", "--home", home, *flags]
    with tempfile.TemporaryFile() as out, subprocess.Popen(command, stdout=out, env={**os.environ, **env}) as flow:
        os.waitid(os.P_PID, flow.pid, os.WEXITED | os.WNOWAIT)  # its own times can be read until it is reaped
        seconds = sum(psutil.Process(flow.pid).cpu_times()[:2])
        out.seek(0)
        if flow.wait() or json.load(out)["ranges"]["encoded"] != ranges:
            raise SystemExit(f"{command} did not encode {ranges} ranges.")
    return Cost(seconds, settled_seconds(server) - before)


def per_range(ranges: int, home: Path, env: Mapping[str, str]) -> Cost:
    """In milliseconds."""
    training = ["--name", "web", "--model-type", "byte-bpe", "--vocab-size", 290]
    tokenmill("build", write_ranges(home.with_name(f"{home.name}-first"), 1), *training, home=home, env=env)
    few, many = cost(_FEW, home, env), cost(ranges, home, env)
    return Cost(*(1e3 * (more - less) / (ranges - _FEW) for less, more in zip(few, many, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="a folder that `pip install --no-deps --target` filled")
    parser.add_argument("--ranges", type=int, default=20_000)
    parser.add_argument("--other-ranges", type=int, default=200, help="release 0.1.0 takes 0.3 s for each")
    options = parser.parse_args()
    os.environ.pop("PREFECT_API_URL", None)
    here, there = environments(options.other)
    with tempfile.TemporaryDirectory() as name, prefect_server(Path(name)):
        ours = per_range(options.ranges, Path(name, "ours"), here)
        theirs = per_range(options.other_ranges, Path(name, "theirs"), there)
    sides = f"This tree, of {options.ranges:,}", f"The other, of {options.other_ranges:,}"
    rows = zip(("The flow and the scheduler", "The Prefect server"), ours, theirs, strict=True)
    print_table(["CPU ms for each range", *sides, "Ratio"], [[*row, factor(row[1] / row[2])] for row in rows])


if __name__ == "__main__":
    main()
