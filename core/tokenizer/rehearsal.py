"""Compiling the encoder on another core, while a first run compiles the kernels that it needs sooner.

Numba compiles one kernel at a time in a process, so a second one encodes a few words, and leaves its work in the cache.
Nothing waits for it: a kernel that is not there in time is compiled as usual.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from tokenmill.arrays.kernels import before_compiling
from tokenmill.io.cores import available_cores


@contextmanager
def compiling_ahead() -> Iterator[None]:
    """If this process has to compile a kernel meanwhile, start the other. It ends with the block at the latest."""

    def start() -> None:
        command, pipe, nowhere = [sys.executable, "-P", "-m", __name__], subprocess.PIPE, subprocess.DEVNULL
        with suppress(OSError):
            child = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=nowhere, stderr=nowhere))
            stack.callback(child.kill)

    with ExitStack() as stack:
        if available_cores() > 1:
            before_compiling.append(start)
            stack.callback(before_compiling.remove, start)
        yield


def rehearse() -> None:
    """Encode and decode with each kind of model."""
    from pathlib import Path

    import numpy as np

    from tokenmill.arrays.ragged import Ragged
    from tokenmill.tokenizer.engine import Engine
    from tokenmill.tokenizer.layout import Extras, new_merge_model, new_piece_model
    from tokenmill.tokenizer.model import Normalization

    pieces = new_piece_model("unigram", " ", [-1.0], byte_fallback=True, normalization=Normalization(), extras=Extras())
    for model in (pieces, new_merge_model([], split="o200k", extras=Extras())):
        engine = Engine(model, Path())
        ids = engine.encode(Ragged.of_strings(["a few words"]))
        for stored in (np.uint32, np.uint16):
            engine.decode(Ragged(ids.data.astype(stored), ids.offsets))


def _end_with_parent() -> None:
    """The parent writes nothing, and its end of the pipe closes however it ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    rehearse()
