"""The standard streams, when one is closed or full or has lost its reader.

No write to them ever raises. So a command is not stopped half-way by `| head`, and ends with its own status.
"""

import io
import os
import sys
from typing import Any

from tokenmill.errors import InputError


class _Output(io.FileIO):
    """Keeps the first error, and discards all that is written after it."""

    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        if self.failure is None:
            try:
                return super().write(data)
            except OSError as error:
                self.failure = error
        return memoryview(data).nbytes


def guard_streams() -> None:
    """Call this before anything is opened: a file that took a closed stream's number would be printed into."""
    for number in range(3):
        try:
            os.fstat(number)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_WRONLY), True)  # so a closed stdin does not pass for empty
    sys.stdin = sys.stdin or open(0, closefd=False)  # noqa: SIM115
    sys.stdout, sys.stderr = _guarded(1, sys.stdout), _guarded(2, sys.stderr)


def _guarded(number: int, stream: Any) -> io.TextIOWrapper:
    return io.TextIOWrapper(
        io.BufferedWriter(_Output(number, "w", closefd=False)),
        encoding=stream and stream.encoding,
        errors="backslashreplace",  # the terminal's encoding may lack the corpus's characters
        line_buffering=bool(stream and (stream.line_buffering or stream.write_through)),
    )


def lost_output() -> OSError | None:
    """Flush stdout, and return what kept it from being written. A reader that has left, as `head` does, is no loss."""
    sys.stdout.flush()
    raw = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    return raw.failure if isinstance(raw, _Output) and not isinstance(raw.failure, ConnectionError) else None


def read_stdin() -> bytes:
    """As bytes, so that CR LF and a BOM arrive as they were sent."""
    try:
        return sys.stdin.buffer.read()
    except OSError as error:
        raise InputError(f"stdin is closed or cannot be read ({error.strerror}). Pipe the input in.") from error
