"""CPU seconds, user and system, for each part of one `shard` or `train` command.

    python -m benchmarks.profiling shard CORPUS --tokenizer web --name web --home HOME

The arguments are tokenmill's. Give it a home with nothing to reuse, once the kernels are compiled. It needs Linux.
"""

import gc
import os
import pkgutil
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

from benchmarks.harness import print_table
from tokenmill.cli import start

HASHING = "Hashing the inputs"
REFERENCE = "Encoding a sample with the stock library"

# A function's time is its part's, less that of the listed functions which it calls.
PARTS = {
    HASHING: ["corpus.scan:scan_file"],
    "Reading and checking blocks": ["corpus.blocks:read_block"],
    "Extracting texts from JSON": ["corpus.read:_extract_batch", "corpus.readers.json_files:count_line_breaks"],
    "Hashing documents and passages": ["arrays.ragged:Ragged.sha256", "sampling.index:passage_keys"],
    "Opening the tokenizer": ["tokenizer.engine:_open_folder", "tokenizer.encode.fast:FastEncoder.__init__"],
    "Encoding": ["tokenizer.engine:Engine.encode"],
    "Framing, splitting and copying": ["tasks.encoding:EncodeText.read"],
    "Cutting and copying passages": [
        "tasks.sampling:IndexRange.read",
        "tasks.sampling:FetchPassages.read",
        "tasks.sampling:JoinSample.run",
        "sampling.assemble:_Mapped.take",
        "sampling.assemble:_Spills.deal",
        "sampling.assemble:_Spills.take",
    ],
    "Counting words": ["tasks.training:CountWords.run"],
    "Adding the counts": ["tasks.training:AddCounts.run"],
    "Merging": ["training.native:learn_merges"],
    "Saving and checking the tokenizer": ["tasks.training:TrainTokenizer.run"],
    "Writing files": ["arrays.tables:write_tensors"],
    "Hashing and storing files": [
        "dataset.shard:sha256_file",
        "sampling.assemble:sha256_file",
        "storage.store.base:Store.put",
    ],
    "Hashing stored shards": ["dataset.verify:sha256_file"],
    "Decoding and checking shards": ["tasks.verifying:VerifyShard.run", "tasks.verifying:VerifySplits.run"],
    REFERENCE: ["tokenizer.engine:Engine.reference_encode"],
}


class Clock:
    def __init__(self) -> None:
        self.calls = defaultdict[str, list[float]](list)
        self._thread = threading.local()

    def timing(self, part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def timed(*arguments: Any, **options: Any) -> Any:
            inner = vars(self._thread).setdefault("inner", [0.0])
            inner.append(0.0)
            began = time.thread_time()
            try:
                return function(*arguments, **options)
            finally:
                seconds = time.thread_time() - began
                self.calls[part].append(seconds - inner.pop())
                inner[-1] += seconds

        return timed

    def install(self) -> None:
        for part, targets in PARTS.items():
            for module, path in (target.split(":") for target in targets):
                within, _, name = path.rpartition(".")
                owner = pkgutil.resolve_name(f"tokenmill.{module}:{within}")
                setattr(owner, name, self.timing(part, getattr(owner, name)))
        scan = pkgutil.resolve_name("tokenmill.corpus.scan")
        passing = scan._passing_through  # it hashes on a thread of its own
        scan._passing_through = lambda update, blocks: passing(self.timing(HASHING, update), blocks)


def native_threads() -> dict[Path, float]:
    """Return the CPU seconds of each thread that Python did not start."""
    ours = {str(thread.native_id) for thread in threading.enumerate()}
    tasks = [task for task in Path("/proc/self/task").iterdir() if task.name not in ours]
    return {task: int((task / "schedstat").read_text().split()[0]) / 1e9 for task in tasks}


def main() -> None:
    gc.disable()  # as the command does while it imports
    (clock := Clock()).install()
    earlier = native_threads()  # NumPy's; any later ones are the stock library's
    try:
        start.main()
    finally:
        clock.calls[REFERENCE] += [seconds for task, seconds in native_threads().items() if task not in earlier]
        parts = {part: sum(clock.calls[part]) for part in PARTS if clock.calls[part]}
        parts["Imports, Prefect's client and the registry"] = time.process_time() - sum(parts.values())
        parts["Prefect's server"] = os.times().children_user + os.times().children_system
        print_table([f"`{sys.argv[1]}`", "CPU seconds"], [*parts.items(), ("All", sum(parts.values()))])


if __name__ == "__main__":
    main()
