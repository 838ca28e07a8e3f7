"""Finding a benchmark's runs of words in documents.

A run is a stretch of folded letters, so runs differ in length. A rolling hash of a run's first few letters, its
anchor, is tested against a bit table at each word of a document. Only on a hit are the lengths of the runs with that
anchor tried, and a match is confirmed letter by letter, so a hash collision drops nothing.
"""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np

from tokenmill.arrays.kernels import inlined, kernel
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.arrays.tensors import map_tensors, write_tensors
from tokenmill.cleaning.letters import CODE_MASK, EDGE, WEIGHT_SHIFT, WORD_WEIGHT, FoldTable, fold, fold_table

SCHEMA = "tokenmill.benchmark.v1"

MAX_RUN_LETTERS = 1024
"""A longer run, as of encoded data, is matched by its start. This bounds the work at each word of a document."""
MIN_WHOLE_LETTERS = 10
"""A text too short for a run matches whole only with this many letters: "1 2 3 4 5" is in every corpus."""

_MAX_ANCHOR = 24
_BASE = np.uint64(0x9E3779B97F4A7C15)
_LENGTH_BITS = np.uint64(11)


@dataclass(frozen=True)
class Benchmark:
    """Flat arrays, so that it is built once and mapped by each task."""

    kinds: Array  # the fold table, which takes a while to build
    folds: Array
    text: Array  # the benchmark's texts as UTF-8, to show what matched
    letters: Array
    hashes: Array  # each distinct run's hash, sorted
    runs: Array  # in that order: start in `letters`, length, and start and end in `text`
    anchors: Array  # sorted: an anchor's hash, with a run's length in place of its low bits
    anchor_size: Array
    bits: Array

    @classmethod
    def of(cls, texts: Ragged, words: int, min_words: int) -> Self:
        table = fold_table()
        folded, places = fold(texts, table, origins=True)
        runs = _find_runs(
            folded.data, folded.offsets, places, texts.offsets, words * WORD_WEIGHT, min_words * WORD_WEIGHT
        )
        anchor_size = int(runs[:, 1].min(initial=_MAX_ANCHOR))
        hashes, anchors = _hash_runs(folded.data, runs, anchor_size)
        _, distinct = np.unique(np.stack([hashes, anchors], axis=1), axis=0, return_index=True)
        anchors = np.unique(anchors)
        # At 64 bits or more for each anchor, hardly any word passes the table by chance.
        bits = np.zeros(8 << max(10, len(anchors).bit_length()), np.uint8)
        slots = anchors >> np.uint64(64 - 2 - len(bits).bit_length())
        np.bitwise_or.at(bits, slots >> np.uint64(3), (1 << (slots & np.uint64(7))).astype(np.uint8))
        found = hashes[distinct], runs[distinct], anchors, np.array([anchor_size]), bits
        return cls(*table, texts.data, folded.data, *found)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(**map_tensors(path, schema=SCHEMA))

    def write(self, path: Path) -> None:
        write_tensors(path, {field.name: getattr(self, field.name) for field in fields(self)}, schema=SCHEMA)

    def match(self, texts: Ragged) -> tuple[Array, Ragged]:
        """Return the rows that hold a run, and for each the benchmark's own wording of the first one."""
        folded, _ = fold(texts, FoldTable(np.array(self.kinds), np.array(self.folds)))
        tables = self.letters, self.hashes, self.runs, self.anchors, self.bits
        shift = 64 - 2 - len(self.bits).bit_length()
        found = _first_runs(folded.data, folded.offsets, int(self.anchor_size[0]), shift, *tables)
        rows = np.flatnonzero(found >= 0)
        spans = self.runs[found[rows], 2:].tolist()
        return rows, Ragged.of_bytes([self.text[start:end].tobytes().rstrip() for start, end in spans])


@kernel
def _find_runs(letters: Array, offsets: Array, places: Array, text_offsets: Array, weight: int, least: int) -> Array:
    """Return int64 [runs, 4]: a run from each word that has `weight` ahead of it, or else a short text whole."""
    count = 0
    for letter in letters:
        count += letter >> WEIGHT_SHIFT > 0
    runs = np.empty((count, 4), np.int64)
    count = 0
    for row in range(len(offsets) - 1):
        first, last = offsets[row], offsets[row + 1]
        end, held = first, 0  # letters[start:end] weigh `held`
        for start in range(first, last):
            if letters[start] >> WEIGHT_SHIFT == 0:
                continue
            while end < last and (held < weight or letters[end] >> WEIGHT_SHIFT == 0):
                held += int(letters[end] >> WEIGHT_SHIFT)
                end += 1
            if held >= weight or (start == first and held >= least and last - first >= MIN_WHOLE_LETTERS):
                stop = min(end, start + MAX_RUN_LETTERS)
                runs[count, 0], runs[count, 1] = start, stop - start
                runs[count, 2], runs[count, 3] = places[start], places[stop] if stop < last else text_offsets[row + 1]
                count += 1
            held -= int(letters[start] >> WEIGHT_SHIFT)
    return runs[:count]


@inlined
def _extend(value: np.uint64, letter: int) -> np.uint64:
    return value * _BASE + np.uint64(letter & CODE_MASK)


@inlined
def _anchor(value: np.uint64) -> np.uint64:
    """Carry the last letter into the high bits, and clear the low ones for a length."""
    return value * _BASE >> _LENGTH_BITS << _LENGTH_BITS


@kernel
def _hash_runs(letters: Array, runs: Array, anchor_size: int) -> tuple[Array, Array]:
    hashes, anchors = np.empty(len(runs), np.uint64), np.empty(len(runs), np.uint64)
    for run in range(len(runs)):
        value = np.uint64(0)
        for index in range(runs[run, 1]):
            value = _extend(value, letters[runs[run, 0] + index])
            if index + 1 == anchor_size:
                anchors[run] = _anchor(value) | np.uint64(runs[run, 1])
        hashes[run] = value
    return hashes, anchors


@inlined
def _lower_bound(ordered: Array, value: np.uint64) -> int:
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ordered[middle] < value else (low, middle)
    return low


@kernel
def _run_at(
    text: Array, size: int, value: np.uint64, letters: Array, hashes: Array, runs: Array, anchors: Array
) -> int:
    """Return the shortest run with which `text` starts, or -1. `value` is the hash of its first `size` letters."""
    anchor = _anchor(value)
    for entry in range(_lower_bound(anchors, anchor), len(anchors)):
        if anchors[entry] - anchor > np.uint64(min(len(text), MAX_RUN_LETTERS)):  # too long, or another anchor
            break
        while size < np.int64(anchors[entry] - anchor):
            value = _extend(value, text[size])
            size += 1
        if size < min(len(text), MAX_RUN_LETTERS) and not text[size] & EDGE:
            continue
        for run in range(_lower_bound(hashes, value), len(hashes)):
            if hashes[run] != value:
                break
            same = runs[run, 1] == size
            for index in range(size if same else 0):
                same &= (text[index] ^ letters[runs[run, 0] + index]) & CODE_MASK == 0
            if same:
                return run
    return -1


@kernel
def _first_runs(
    data: Array,
    offsets: Array,
    size: int,
    shift: int,
    letters: Array,
    hashes: Array,
    runs: Array,
    anchors: Array,
    bits: Array,
) -> Array:
    """Return for each row of folded letters the first run in it, or -1."""
    found = np.full(len(offsets) - 1, -1, np.int64)
    power = np.uint64(1)
    for _ in range(size):
        power *= _BASE
    for row in range(len(found)):
        text, value = data[offsets[row] : offsets[row + 1]], np.uint64(0)
        for index in range(min(size, len(text))):
            value = _extend(value, text[index])
        for start in range(len(text) - size + 1):
            letter, slot = text[np.uint64(start)], value * _BASE >> np.uint64(shift)
            # One test for both, since it nearly always fails, where a test for the edge alone could not be foreseen.
            if bits[slot >> np.uint64(3)] >> (slot & np.uint64(7)) & np.uint64(letter & EDGE != 0):
                found[row] = _run_at(text[start:], size, value, letters, hashes, runs, anchors)
                if found[row] >= 0:
                    break
            if start + size < len(text):
                entering = np.uint64(text[np.uint64(start + size)] & CODE_MASK)
                value = value * _BASE + (entering - np.uint64(letter & CODE_MASK) * power)
    return found
