"""Cutting UTF-8 text into the words of a pattern in `patterns.py`, through the tables of its state machine.

One pass notes each character's move, and a second makes the cuts. Neither has a branch that depends on ASCII text,
whereas code that matches word by word waits on the processor's wrong guesses at what kind of word comes next.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tokenmill.arrays.intrinsics import load_eight, store_eight
from tokenmill.arrays.kernels import bare_kernel, helper, read_only, signed, unsigned
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.tokenizer.encode.memory import BLOCK_WORDS, Workspace
from tokenmill.tokenizer.text.automaton import RULES, START, Character, State
from tokenmill.tokenizer.text.characters import CLASSES, SYMBOL, character_classes

# A table has a row of 256 columns for each state: the ASCII characters, then 128 + the bits of any other.
_END, _LONG_S = 128, 255
_ON_TRIAL = 2
_HIGH_BITS = ~0x7F7F7F7F7F7F7F7F


def split_words(texts: Ragged, split: str) -> Ragged:
    """Return the words of all texts as rows, sharing their data. No word spans two texts."""
    ends = [bounds[1:].copy() for bounds in word_blocks(texts, Workspace(), split)]
    return Ragged(texts.data, np.concatenate([np.zeros(1, np.int64), *ends]))


def word_blocks(texts: Ragged, space: Workspace, split: str) -> Iterator[Array]:
    """Yield the words' bounds, a block at a time: word i is `bounds[i]:bounds[i + 1]`. The array is used again."""
    classes = character_classes(newer_digits=split == "gpt2-digits")
    marks = space.array("marks", len(texts.data) + 8, np.uint8)
    _note_moves(read_only(texts.data), read_only(texts.offsets), classes, marks, *_tables(split))
    bounds = space.array("bounds", min(len(texts.data), BLOCK_WORDS) + 24, np.int64)
    bounds[0] = 0
    at, count = _make_cuts(marks, 0, bounds, 1)
    while at <= len(texts.data):
        settled = count - _ON_TRIAL
        yield bounds[:settled]
        bounds[: _ON_TRIAL + 1] = bounds[settled - 1 : count]
        at, count = _make_cuts(marks, at, bounds, _ON_TRIAL + 1)
    yield bounds[:count]


@cache
def _tables(split: str) -> tuple[Array, ...]:
    """Return, by state and column: the next state's row, and the move, as 2 * cuts withdrawn + cuts made."""
    classes = character_classes()
    columns = {point: Character(int(classes[point]), chr(point)) for point in range(128)}
    columns |= {128 + bits: Character(bits, "") for bits in CLASSES.values()}
    columns |= {_END: Character(0, ""), _LONG_S: Character(int(classes[0x17F]), "ſ")}
    states: list[State] = [START]
    moves = []
    for number, state in enumerate(states):  # which grows as states are found
        for column, character in columns.items():
            move = RULES[split].move(state, character)
            if move.state not in states:
                states.append(move.state)
            moves.append((256 * number + column, 256 * states.index(move.state), 2 * move.withdrawn + move.cut))
    places, *values = np.array(moves).T
    tables = np.zeros((2, 256 * len(states)), np.uint16)
    tables[:, places] = values
    return (*tables, *_pair_tables(*tables.reshape(2, -1, 256)))


def _pair_tables(states: Array, moves: Array) -> tuple[Array, ...]:
    """Return tables that take two ASCII characters in a step, which halves the wait for the next state.

    The first gives each character's group: those of one group act alike. The others have 1024 columns for each state,
    32 * first group + second, and hold the next state's row and the two moves.
    """
    behaviour = np.concatenate([states, moves])[:, :128]
    _, examples, groups = np.unique(behaviour, axis=1, return_index=True, return_inverse=True)
    examples = np.resize(examples, 32)
    between = states[:, examples] // 256
    pair_states = 4 * states[between][:, :, examples].astype(np.uint32)
    pair_moves = moves[:, examples, None] | moves[between][:, :, examples] << 8
    return groups.astype(np.uint16).ravel(), pair_states.ravel(), pair_moves.ravel()


@bare_kernel
def _note_moves(
    data: Array, offsets: Array, classes: Array, marks: Array,
    states: Array, moves: Array, groups: Array, pair_states: Array, pair_moves: Array,
) -> None:  # fmt: skip
    """Write the move at each character's first byte, and a cut at each text's end, into `marks`."""
    for at in range(len(marks)):
        marks[at] = 0
    for row in range(len(offsets) - 1):
        at, end, state = offsets[row], offsets[row + 1], unsigned(0)
        first, previous_end = at, marks[at]
        while at < end:
            if at + 8 <= end and not load_eight(data, at) & _HIGH_BITS:
                eight, noted, pair_row = load_eight(data, at), 0, state * unsigned(4)
                for step in range(0, 64, 16):
                    column = 32 * signed(groups[eight >> step & 0x7F]) + groups[eight >> step + 8 & 0x7F]
                    noted |= signed(pair_moves[pair_row + unsigned(column)]) << step
                    pair_row = unsigned(pair_states[pair_row + unsigned(column)])
                store_eight(marks, at, noted)
                state, at = pair_row >> unsigned(2), at + 8
                continue
            column, after = signed(data[unsigned(at)]), at + 1
            if column >= 0x80:
                column, after = _beyond_ascii(data, at, end, classes)
            marks[unsigned(at)] = moves[state + unsigned(column)]
            state, at = unsigned(states[state + unsigned(column)]), after
        if first < end:
            marks[first], marks[end] = previous_end, moves[state + unsigned(_END)] | 1


@bare_kernel
def _make_cuts(marks: Array, at: int, bounds: Array, count: int) -> tuple[int, int]:
    """Make the moves from `at` on, after the first `count` of `bounds`, until that is full. Return both, advanced."""
    while at + 8 <= len(marks) and count + 8 < len(bounds):
        eight = load_eight(marks, at)
        for step in range(8):  # every place is written down, and kept if it is a cut
            count -= eight >> 8 * step + 1 & 3
            bounds[unsigned(count)] = at + step
            count += eight >> 8 * step & 1
        at += 8
    return at, count


@helper
def _beyond_ascii(data: Array, at: int, end: int, classes: Array) -> tuple[int, int]:
    """Return the column of the character at `at`, and where the next one starts."""
    lead = signed(data[unsigned(at)])
    size = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    if at + size > end:
        return 128 + SYMBOL, end
    point = (lead & 0x7F >> size) << 6 | signed(data[unsigned(at + 1)]) & 0x3F
    if size > 2:
        point = point << 6 | signed(data[unsigned(at + 2)]) & 0x3F
    if size > 3:
        point = min(point << 6 | signed(data[unsigned(at + 3)]) & 0x3F, 0x10FFFF)
    return _LONG_S if point == 0x17F else 128 + signed(classes[unsigned(point)]), at + size
