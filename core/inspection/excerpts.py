"""A seeded sample of some files, as small files that the ordinary readers can read.

The files are laid end to end, and windows are placed along them at even steps. A window takes the small files, and the
lines of large ones, that start in it, so each has the same chance whatever its length. A file that cannot be entered in
the middle is read from its start instead, by windows that are fewer and larger.

Nothing is hashed but the sample, so its cost does not grow with the corpus.
"""

import io
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from tokenmill.corpus.blocks import CheckedFile, fetch
from tokenmill.corpus.found import Found
from tokenmill.corpus.inputs import BLOCK_BYTES, InputFile, TextForm
from tokenmill.corpus.items import MAX_RECORD_BYTES, DamageError
from tokenmill.corpus.readers import FORMATS
from tokenmill.corpus.scan import scan_file
from tokenmill.corpus.streams import is_plain_utf8, open_text
from tokenmill.io.locations import is_url

WINDOW_BYTES = 128 << 10

_LEAST_HEAD_BYTES = 8 * WINDOW_BYTES  # more than a block of any compression
_LEAST_FILE_BYTES = 2 << 10  # what opening a file costs, so that a sample of tiny ones is quick too
_TABLE_ROWS = 256


@dataclass(frozen=True)
class Excerpt:
    """`file` holds a part of `origin`. Each of its records stands for `weight` records of the corpus."""

    file: InputFile
    origin: Found
    weight: float
    is_whole: bool = False
    start: int = 0  # its first byte in `origin`
    is_cut: bool = False  # its last record may be incomplete
    stretch: float = 1  # how many times as long the one document is of which it holds the start


@dataclass(frozen=True)
class Pick:
    """A file, or the bytes `start` to `stop` of it."""

    found: Found
    weight: float
    start: int
    stop: int
    has_lines: bool = False


def pick_parts(files: Sequence[Found], budget: int, seed: int) -> Iterator[Pick]:
    """Choose about `budget` bytes of the files, or all."""
    files = sorted(files, key=lambda found: found.address)
    starts = [0, *accumulate(max(found.size, _LEAST_FILE_BYTES) for found in files)]
    if starts[-1] <= budget:
        yield from (Pick(found, 1, 0, found.size) for found in files)
        return
    step = starts[-1] // max(1, budget // WINDOW_BYTES)
    long_step = starts[-1] // max(1, budget // _LEAST_HEAD_BYTES)
    phase, long_phase = random.Random(seed).randrange(step), random.Random(seed).randrange(long_step)
    for number, found in enumerate(files):
        offset = (phase - starts[number]) % step  # of the first window that starts in this file, or after it
        if found.size <= WINDOW_BYTES:
            if (starts[number] - phase) % step < WINDOW_BYTES:
                yield Pick(found, step / WINDOW_BYTES, 0, found.size)
            continue
        windows = [start for start in range(offset - step, found.size, step) if start + WINDOW_BYTES > 0]
        hits = len(range((long_phase - starts[number]) % long_step, found.size, long_step))
        if (windows or hits) and _has_lines(found):
            for start in windows:
                yield Pick(found, step / WINDOW_BYTES, max(0, start), min(found.size, start + WINDOW_BYTES), True)
        elif hits:
            yield Pick(found, max(1, long_step / found.size), 0, min(found.size, hits * _LEAST_HEAD_BYTES, BLOCK_BYTES))


def _has_lines(found: Found) -> bool:
    """Tell whether every line is a record that can be read alone."""
    if found.form.encoding or not (found.format in ("jsonl", "json") or found.form.mode == "line"):
        return False
    head = fetch(found.address, 0, WINDOW_BYTES, found.origin)
    return b"\n" in head and FORMATS[found.format or ""].can_share(head)


def excerpt_of(pick: Pick, path: Path) -> Excerpt:
    """Read a pick, through a copy at `path` unless it is a whole local file."""
    found, weight = pick.found, pick.weight
    is_one_document = found.format == "text" and found.form.mode == "file"

    def copied(data: bytes, form: TextForm = found.form) -> InputFile:
        path.write_bytes(data)
        return scan_file(found._replace(address=str(path), size=len(data), version=None, origin=None, form=form))

    if pick.stop - pick.start == found.size:
        file = copied(fetch(found.address, 0, found.size, found.origin)) if is_url(found.address) else scan_file(found)
        return Excerpt(file, found, weight, is_whole=True)
    if found.format in ("parquet", "arrow") and (table := _some_rows(found, pick.stop)):
        return Excerpt(copied(table[0]), found, weight * table[1])
    if pick.has_lines:
        data, start = _lines_that_start_in(pick)
        return Excerpt(copied(data), found, weight, start=start)
    head = fetch(found.address, 0, pick.stop, found.origin)
    if is_plain_utf8(head) and not found.form.encoding:
        head = _to_last_line(head)
    elif is_one_document:
        text, size = _text_of(copied(head))
        if text:
            return Excerpt(copied(text, TextForm()), found, weight, stretch=found.size / len(head) * size / len(text))
    if is_one_document:
        return Excerpt(copied(head), found, weight, stretch=found.size / len(head))
    return Excerpt(copied(head), found, weight * found.size / len(head), is_cut=True)


def _text_of(head: InputFile) -> tuple[bytes, int]:
    """Return the first of the text in the start of a compressed or encoded file, and the size of all that text."""
    first, size = b"", 0
    with suppress(DamageError):  # we cut it
        first, chunks = open_text(head)
        for chunk in chunks:
            if (size := size + len(chunk)) > MAX_RECORD_BYTES:
                break
    return _to_last_line(first), size


def _to_last_line(text: bytes) -> bytes:
    return text[: text.rfind(b"\n") + 1] or text.decode(errors="ignore").encode()


def _lines_that_start_in(pick: Pick) -> tuple[bytes, int]:
    found, before = pick.found, max(0, pick.start - 1)
    data = fetch(found.address, before, pick.stop - before, found.origin)
    skipped = (data.find(b"\n") + 1 or len(data)) if pick.start else 0
    parts, position = [data[skipped:]], pick.stop
    while parts[0] and not parts[-1].endswith(b"\n") and position < min(found.size, pick.stop + MAX_RECORD_BYTES):
        more = fetch(found.address, position, min(WINDOW_BYTES * len(parts), found.size - position), found.origin)
        parts.append(more[: more.find(b"\n") + 1] or more)
        position += max(1, len(more))
    return b"".join(parts), before + skipped


class _UnhashedFile(CheckedFile):
    def readinto(self, buffer: Any) -> int:
        file, view = self._file, memoryview(buffer).cast("B")
        length = min(len(view), file.size - self._position)
        data = fetch(file.address, self._position, length, file.origin) if length > 0 else b""
        view[: len(data)] = data
        self._position += len(data)
        return len(data)


def _some_rows(found: Found, size: int) -> tuple[bytes, float] | None:
    """Return the first rows of a table as a file of its own, and how many times as many the whole has.

    Return None for a damaged one, whose reader will say what is wrong.
    """
    import pyarrow
    import pyarrow.parquet

    source, sink = io.BufferedReader(_UnhashedFile(found.hashed("")), WINDOW_BYTES), io.BytesIO()
    try:
        if found.format == "parquet":
            table = pyarrow.parquet.ParquetFile(source, buffer_size=WINDOW_BYTES, pre_buffer=False)
            batches, rows = [], 0
            for batch in table.iter_batches(_TABLE_ROWS, use_threads=False):
                batches.append(batch)
                if (rows := rows + len(batch)) >= table.metadata.num_rows * size / found.size:
                    break
            pyarrow.parquet.write_table(pyarrow.Table.from_batches(batches, table.schema_arrow), sink)
            return sink.getvalue(), table.metadata.num_rows / max(1, rows)
        source.seek(8 if source.read(6) == b"ARROW1" else 0)  # the file format is a stream between two marks
        reader: Any = pyarrow.ipc.open_stream(source)
        with pyarrow.ipc.new_stream(sink, reader.schema) as writer:
            for batch in reader:
                writer.write_batch(batch)
                if source.tell() >= size:
                    break
        return sink.getvalue(), found.size / source.tell()
    except (pyarrow.ArrowException, OSError):
        return None
