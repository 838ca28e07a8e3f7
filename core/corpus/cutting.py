"""Kernels that find the documents in plain text, whose lines all end in LF."""

import re
from functools import cache
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.kernels import bare_kernel, read_only, unsigned
from tokenmill.arrays.ragged import Array
from tokenmill.corpus.inputs import TextForm

_LF = 10
_SPACES = b" \t\v\f"
_IS_BLANK = np.array([byte in _SPACES or byte == _LF for byte in range(256)])


class Cutter(NamedTuple):
    """Finds where pieces of a text end. A piece is a document, with blank lines around it, and then a separator."""

    automaton: Array
    """The next state for each state and byte. It starts in the first, and is in the last at the end of a piece."""
    separator_bytes: int
    certain: re.Pattern[bytes]
    """Matches up to the end of a piece, whatever came before."""

    def cuts(self, chunk: bytes, state: int) -> tuple[Array, int]:
        """Return where pieces end in this chunk, and the state to go on from."""
        ends = np.empty(len(chunk), np.int64)
        count, state = _run(self.automaton, state, np.frombuffer(chunk, np.uint8), ends)
        return ends[:count], state

    def certain_cut(self, chunk: bytes) -> int | None:
        """Return the end of some piece, found from this chunk alone, so that two ranges agree on where they meet."""
        text = chunk.lstrip(b"\n")  # only the earlier range knows whether a first LF is half of a CR LF
        match = self.certain.search(text, self.separator_bytes)
        return len(chunk) - len(text) + match.end() if match else None


@cache
def cutter_for(form: TextForm) -> Cutter:
    if form.mode == "paragraph":
        blank, filled, ended = range(3)  # what the line is so far
        automaton = np.full((3, 256), filled, np.uint16)
        automaton[::ended, list(_SPACES)] = blank
        automaton[:, _LF] = ended, blank, ended
        return Cutter(automaton, 1, re.compile(b"\n[%s]*\n" % _SPACES))
    separator = form.separator.encode() or b"\n"
    # A separator such as "--" can overlap itself. A match is then certain only if none overlaps its start.
    overlaps = [separator[:shift] for shift in range(1, len(separator)) if separator.startswith(separator[shift:])]
    certain = re.escape(separator) + b"".join(b"(?<!%s)" % re.escape(start + separator) for start in overlaps)
    return Cutter(_search_automaton(separator), len(separator), re.compile(certain))


def _search_automaton(separator: bytes) -> Array:
    """Knuth, Morris and Pratt's, which starts afresh after each match, as `str.split` does."""
    automaton = np.zeros((len(separator) + 1, 256), np.uint16)
    fallback = 0
    for state, byte in enumerate(separator):
        automaton[state] = automaton[fallback]
        fallback, automaton[state, byte] = int(automaton[fallback, byte]), state + 1
    automaton[-1] = automaton[0]
    return automaton


def trim(data: bytes, starts: Array, ends: Array) -> tuple[Array, Array, Array]:
    """Shrink ordered spans past a BOM and the blank lines at both ends. Also count the line breaks before each."""
    starts, ends, breaks = starts.copy(), ends.copy(), np.empty_like(starts)
    _trim(read_only(np.frombuffer(data, np.uint8)), starts, ends, breaks)
    return starts, ends, breaks


@bare_kernel
def _run(automaton: Array, state: int, data: Array, ends: Array) -> tuple[int, int]:
    count, last = 0, len(automaton) - 1
    for at in range(len(data)):
        state = automaton[unsigned(state), data[at]]
        if state == last:
            ends[count] = at + 1
            count += 1
    return count, state


@bare_kernel
def _trim(data: Array, starts: Array, ends: Array, breaks: Array) -> None:
    counted = total = 0
    for row in range(len(starts)):
        start, end = starts[row], ends[row]
        if end - start >= 3 and data[start] == 0xEF and data[start + 1] == 0xBB and data[start + 2] == 0xBF:
            start += 3  # the file's own BOM, or that of one joined to it with cat
        first, last = start, end - 1
        while first < end and _IS_BLANK[data[first]]:
            first += 1
            if data[first - 1] == _LF:
                start = first
        while last > first and _IS_BLANK[data[last]]:
            if data[last] == _LF:
                end = last
            last -= 1
        if first == end:
            start = end = starts[row]
        for at in range(counted, start):
            total += data[unsigned(at)] == _LF
        starts[row], ends[row], breaks[row], counted = start, end, total, start
