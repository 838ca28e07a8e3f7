"""Cutting UTF-8 text into the words of a pattern in `patterns.py`, through the tables of its state machine.

The kernel has no branch that depends on ASCII text, whereas code that matches word by word waits on the processor's
wrong guesses at what kind of word comes next.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tokenmill.arrays.intrinsics import load_eight
from tokenmill.arrays.kernels import bare_kernel, helper, read_only, signed, unsigned
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.tokenizer.encode.memory import BLOCK_WORDS, Workspace
from tokenmill.tokenizer.text.automaton import RULES, START, Character, State
from tokenmill.tokenizer.text.characters import character_classes
from tokenmill.tokenizer.text.deepseek import DEEPSEEK, DeepSeekRules, deepseek_classes
from tokenmill.tokenizer.text.spanning import SPANNING_RULES

# A table has a row of 256 columns for each state: the ASCII characters, then 128 + the bits of any other.
_END, _LONG_S = 128, 255
_ON_TRIAL = 2
_RULES = RULES | SPANNING_RULES | {DEEPSEEK: DeepSeekRules(3)}
_HIGH_BITS = ~0x7F7F7F7F7F7F7F7F


def split_words(texts: Ragged, split: str) -> Ragged:
    """Return the words of all texts as rows, sharing their data. No word spans two texts."""
    ends = [bounds[1:].copy() for bounds in word_blocks(texts, Workspace(), split)]
    return Ragged(texts.data, np.concatenate([np.zeros(1, np.int64), *ends]))


def word_blocks(texts: Ragged, space: Workspace, split: str) -> Iterator[Array]:
    """Yield the words' bounds, a block at a time: word i is `bounds[i]:bounds[i + 1]`. The array is used again."""
    classes = _classes(split)
    data, offsets, tables = read_only(texts.data), read_only(texts.offsets), _tables(split)
    bounds = space.array("bounds", min(len(data), BLOCK_WORDS) + 32, np.int64)
    bounds[0] = 0
    row, at, state, count = _find_words(data, offsets, 0, 0, 0, bounds, 1, classes, *tables)
    while row < len(texts):
        settled = count - _ON_TRIAL
        yield bounds[:settled]
        bounds[: _ON_TRIAL + 1] = bounds[settled - 1 : count]
        row, at, state, count = _find_words(data, offsets, row, at, state, bounds, _ON_TRIAL + 1, classes, *tables)
    yield bounds[:count]


def _classes(split: str) -> Array:
    return deepseek_classes() if split == DEEPSEEK else character_classes(newer_digits=split == "gpt2-digits")


@cache
def _tables(split: str) -> tuple[Array, ...]:
    """Return, by state and column: the next state's row, and the move, as 2 * cuts withdrawn + cuts made."""
    classes = _classes(split)
    columns = {point: Character(int(classes[point]), chr(point)) for point in range(128)}
    columns |= {128 + bits: Character(bits, "") for bits in np.unique(classes[:0x10000]).tolist()}
    columns |= {_END: Character(0, ""), _LONG_S: Character(int(classes[0x17F]), "ſ")}
    states: list[State] = [START]
    moves = []
    for number, state in enumerate(states):  # which grows as states are found
        for column, character in columns.items():
            move = _RULES[split].move(state, character)
            if move.state not in states:
                states.append(move.state)
            moves.append((256 * number + column, 256 * states.index(move.state), 2 * move.withdrawn + move.cut))
    places, *values = np.array(moves).T
    tables = np.zeros((2, 256 * len(states)), np.uint16)
    tables[:, places] = values
    return (*tables, *_pair_tables(*tables.reshape(2, -1, 256)))


def _pair_tables(states: Array, moves: Array) -> tuple[Array, ...]:
    """Return tables that take two ASCII characters in a step, which halves the wait for the next state.

    Characters that act alike form a group. The first table gives two bytes their column, 32 * first group + second.
    The others have 1024 columns for each state: the next state's row; and three numbers to add to the count of cuts,
    which give the place for a cut before the first character, that for one before the second, and the new count.
    """
    behaviour = np.concatenate([states, moves])[:, :128]
    _, examples, groups = np.unique(behaviour, axis=1, return_index=True, return_inverse=True)
    assert len(examples) <= 32
    examples, groups = np.resize(examples, 32), np.resize(groups, 256).astype(np.uint16)
    between = states[:, examples] // 256
    first, second = np.broadcast_arrays(moves[:, examples, None].astype(np.int8), moves[between][:, :, examples])
    places = np.cumsum([-(first >> 1), (first & 1) - (second.astype(np.int8) >> 1), second & 1, 0 * first], axis=0)
    pair_states = 4 * states[between][:, :, examples].astype(np.uint32)
    packed = np.stack(list(places), -1).astype(np.int8).view(np.uint32)
    return (groups[:128, None] + 32 * groups).ravel(), pair_states.ravel(), packed.ravel()


@bare_kernel
def _find_words(
    data: Array, offsets: Array, row: int, at: int, state: int, bounds: Array, count: int, classes: Array,
    states: Array, moves: Array, pair_columns: Array, pair_states: Array, pair_places: Array,
) -> tuple[int, int, int, int]:  # fmt: skip
    """Add cuts after the first `count` of `bounds`, until that is full. Return `row`, `at`, `state` and `count` then.

    Every place is written down, and kept if it is a cut.
    """
    room = len(bounds) - 18
    while row < len(offsets) - 1 and count < room:
        end = offsets[row + 1]
        while at < end and count < room:
            if at + 8 <= end and not load_eight(data, at) & _HIGH_BITS:
                at, state, count = _ascii_run(
                    data, at, end, state, bounds, count, pair_columns, pair_states, pair_places
                )
                continue
            column, after = signed(data[unsigned(at)]), at + 1
            if column >= 0x80:
                point, after = code_point(data, at, end)
                column = _LONG_S if point == 0x17F else 128 + signed(classes[unsigned(point)])
            move = signed(moves[unsigned(state + column)])
            count -= move >> 1
            bounds[unsigned(count)] = at
            count, state, at = count + (move & 1), signed(states[unsigned(state + column)]), after
        if at == end:
            if offsets[row] < end:
                count -= signed(moves[state + _END]) >> 1
                bounds[count] = end
                count += 1
            row, state = row + 1, 0
    return row, at, state, count


@helper
def _ascii_run(
    data: Array, at: int, end: int, state: int, bounds: Array, count: int, columns: Array, states: Array, places: Array
) -> tuple[int, int, int]:
    """Take eight characters at a time while there are as many, and room. Return `at`, `state` and `count` then.

    Cuts are written one round late: on many servers a load waits until every earlier store's address is known.
    """
    row, low, high = 4 * state, signed(0), signed(0)
    more = True
    while more:
        more = at + 8 <= end and count + 18 < len(bounds) and not load_eight(data, at) & _HIGH_BITS
        next_low = next_high = signed(0)
        if more:
            eight = load_eight(data, at)
            row, next_low = _four_characters(eight, row, columns, states, places)
            row, next_high = _four_characters(eight >> 32, row, columns, states, places)
        for step in range(4):
            three = (low if step < 2 else high) >> 32 * (step & 1)
            bounds[unsigned(count + (three << 56 >> 56))] = at - 8 + 2 * step
            bounds[unsigned(count + (three << 48 >> 56))] = at - 7 + 2 * step
            count += three << 40 >> 56
        low, high, at = next_low, next_high, at + 8
    return at - 8, row >> 2, count


@helper
def _four_characters(four: int, row: int, columns: Array, states: Array, places: Array) -> tuple[int, int]:
    first = unsigned(row + signed(columns[unsigned(four & 0xFFFF)]))
    second = unsigned(signed(states[first]) + signed(columns[unsigned(four >> 16 & 0xFFFF)]))
    return signed(states[second]), signed(places[first]) | signed(places[second]) << 32


@helper
def code_point(data: Array, at: int, end: int) -> tuple[int, int]:
    """Return the character at `at`, which is beyond ASCII, and where the next starts. One cut short is U+FFFD."""
    lead = signed(data[unsigned(at)])
    size = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    if at + size > end:
        return 0xFFFD, end
    point = (lead & 0x7F >> size) << 6 | signed(data[unsigned(at + 1)]) & 0x3F
    if size > 2:
        point = point << 6 | signed(data[unsigned(at + 2)]) & 0x3F
    if size > 3:
        point = min(point << 6 | signed(data[unsigned(at + 3)]) & 0x3F, 0x10FFFF)
    return point, at + size
