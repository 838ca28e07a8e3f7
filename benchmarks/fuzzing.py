"""Give damaged files to the readers of JSON Lines, safetensors, bundles and tokenizers, with bounds checks on.

    python -m benchmarks.fuzzing [NAME...] --seconds 180
    python -m benchmarks.fuzzing NAME --case 17

Each case must end in a result, or in a refusal that names the file. A case's number is its seed. `--case` runs one,
with its traceback, and keeps its files.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import print_table
from tests.fuzzing.cases import FUZZERS, open_fuzzer, run_case

_STUCK_SECONDS = 600  # a process that waits for ever uses no CPU time, and so never meets that cap


class Ended(NamedTuple):
    """`end` is "accepted", "refused", or else the kind of a fault."""

    number: int
    end: str
    seconds: float
    message: str = ""


def work(name: str, first: int, folder: Path, results: Connection) -> None:
    fuzzer = open_fuzzer(name, folder)
    results.send(None)
    for number in count(first):
        start, message = time.process_time(), ""
        try:
            end = run_case(fuzzer, number, folder)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a library's panic is no Exception
            frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
            own = [frame for frame in frames if "/lib/python" not in frame.filename][-1]
            end, message = f"{type(error).__name__} in {Path(own.filename).name}:{own.lineno}", str(error)
        results.send(Ended(number, end, time.process_time() - start, message))


def cases(name: str, number: int) -> Iterator[Ended]:
    """Run cases in a child process, and after a crash go on in a new one."""
    context = multiprocessing.get_context("spawn")
    while True:
        results, sender = context.Pipe(duplex=False)
        with tempfile.TemporaryDirectory(prefix="fuzzing-") as folder:
            child = context.Process(target=work, args=(name, number, Path(folder), sender))
            child.start()
            sender.close()
            results.recv()  # it has made its valid files
            try:
                while results.poll(_STUCK_SECONDS):
                    yield results.recv()
                    number += 1
            except EOFError:
                child.join()
            finally:
                child.kill()
                child.join()
        yield Ended(number, f"the process ended with status {child.exitcode}", 1.0)
        number += 1


def fuzz(name: str, first: int, seconds: float) -> tuple[list[object], int]:
    """Print the first fault of each kind. Return a row of the table, and the number of faults."""
    ends: Counter[str] = Counter()
    spent = slowest = 0.0
    for case in cases(name, first):
        ends[case.end] += 1
        if case.end not in ("accepted", "refused") and ends[case.end] == 1:
            print(f"{name}, case {case.number}: {case.end}: {case.message[:300]!a}", flush=True)
        spent, slowest = spent + case.seconds, max(slowest, case.seconds)
        if spent >= seconds:
            break
    failed = ends.total() - ends["accepted"] - ends["refused"]
    return [name, *(f"{n:,}" for n in (ends.total(), ends["accepted"], ends["refused"], failed)), slowest], failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(FUZZERS)}; by default all")
    parser.add_argument("--seconds", type=float, default=180, help="of CPU time, for each fuzzer")
    parser.add_argument("--first", type=int, default=0, help="the case to start from")
    parser.add_argument("--case", type=int)
    arguments = parser.parse_args()
    os.environ["NUMBA_BOUNDSCHECK"] = "1"  # before Numba is imported
    names = arguments.names or list(FUZZERS)
    if arguments.case is not None:
        folder = Path(tempfile.mkdtemp(prefix="fuzzing-"))
        print(f"The files are in {folder / 'case'}", flush=True)
        print(run_case(open_fuzzer(names[0], folder), arguments.case, folder))
        return
    rows, faults = zip(*(fuzz(name, arguments.first, arguments.seconds) for name in names), strict=True)
    print_table(["Reader", "Cases", "Accepted", "Refused", "Faults", "Slowest case, s"], rows)
    sys.exit(any(faults))


if __name__ == "__main__":
    main()
