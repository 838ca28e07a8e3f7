"""Plain text that holds many documents: one for each line or paragraph, or between separators."""

from collections.abc import Iterator

import numpy as np

from tokenmill.arrays.gather import gather
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.corpus import items
from tokenmill.corpus.blocks import read_blocks
from tokenmill.corpus.cutting import cutter_for, trim
from tokenmill.corpus.inputs import BLOCK_BYTES, RANGE_BYTES, InputFile, TextForm
from tokenmill.corpus.items import Bad, DamageError, Item, Texts
from tokenmill.corpus.streams import count_line_breaks, first_bad_byte, with_line_feeds

_STEP_BYTES = 1 << 20  # bounds the arrays that are made for each document, if the documents are tiny


def read_range(file: InputFile, part: int, field: str) -> Iterator[Item]:
    """A range runs from the first certain cut in its own blocks to the first in those after them."""
    cutter, number = cutter_for(file.form), file.ranges[part] + 1
    blocks = enumerate(with_line_feeds(read_blocks(file, part * RANGE_BYTES)), 1)
    own_blocks = RANGE_BYTES // BLOCK_BYTES

    def chunks(first: bytes) -> Iterator[bytes]:
        yield first
        for count, block in blocks:
            if count > own_blocks and (cut := cutter.certain_cut(block)):
                yield block[:cut]
                return
            yield block

    for count, block in blocks:
        start = cutter.certain_cut(block) if part else 0
        number += count_line_breaks(block[:start])
        if start is not None:
            yield from split(chunks(block[start:]), file.form, field, number)
        if start is not None or count == own_blocks:
            return


def split(chunks: Iterator[bytes], form: TextForm, field: str, number: int = 1) -> Iterator[Item]:
    """`number` is the first line's. A document past the limit is refused on reaching it, then passed over unkept."""
    cutter, state = cutter_for(form), 0
    pending: list[bytes] = []  # the piece that is not yet ended, which starts on line `number`
    size, skipping = 0, False
    try:
        for chunk in (whole[at : at + _STEP_BYTES] for whole in chunks for at in range(0, len(whole), _STEP_BYTES)):
            cuts, state = cutter.cuts(chunk, state)
            first, last = (int(cuts[0]), int(cuts[-1])) if len(cuts) else (len(chunk), 0)
            if size + first > items.MAX_RECORD_BYTES + cutter.separator_bytes and not skipping:
                yield Bad(number, _too_large(form))
                skipping = True
            if skipping:
                number += sum(map(count_line_breaks, [*pending, chunk[:first]]))
                pending, size, skipping = [], 0, not len(cuts)
                chunk, cuts, last = chunk[first:], cuts[1:] - first, max(0, last - first)
            if len(cuts):
                data, starts = b"".join([*pending, memoryview(chunk)[:last]]), np.append(0, cuts[:-1] + size)
                ends = cuts + (size - cutter.separator_bytes)
                pending, size = [], 0
                yield from _documents(data, starts, ends, number, field, keep_empty=form.mode != "paragraph")
                number += count_line_breaks(data)
            pending.append(chunk[last:])
            size += len(chunk) - last
    except DamageError as error:
        yield error.at(number)
        return
    data, pending = b"".join(pending), []
    yield from _documents(data, np.array([0]), np.array([size]), number, field, keep_empty=False)


def _too_large(form: TextForm) -> str:
    flag = "--text-separator" if form.separator else f"--text-mode {form.mode}"
    return f"{flag} finds no end to this document, and {items.TOO_LARGE}"


def _documents(data: bytes, starts: Array, ends: Array, number: int, field: str, *, keep_empty: bool) -> Iterator[Item]:
    """Yield the documents in these spans. Bytes that are not UTF-8 spoil only their own."""
    starts, ends, breaks = trim(data, starts, ends)
    rows = np.flatnonzero((ends > starts) | keep_empty)
    numbers, texts = breaks[rows] + number, gather(np.frombuffer(data, np.uint8), starts[rows], ends[rows])
    start = 0
    for row, lines_before in _undecodable(texts) if first_bad_byte(data) is not None else ():
        yield Texts(field, numbers[start:row], texts.slice(start, row))
        yield Bad(int(numbers[row]) + lines_before, items.NOT_UTF8)
        start = row + 1
    yield Texts(field, numbers[start:], texts.slice(start, len(texts)))


def _undecodable(texts: Ragged) -> Iterator[tuple[int, int]]:
    """Yield each row that is not UTF-8, with the number of its lines before the fault."""
    for row, array in enumerate(texts):
        if (fault := first_bad_byte(text := array.tobytes())) is not None:
            yield row, text.count(b"\n", 0, fault)
