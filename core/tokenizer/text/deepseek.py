"""The three splits of DeepSeek V3 and its successors, one after another, as one state machine.

The first two only set digits, and runs of Han and kana, apart. The third then sees each part as a text of its own.
Unlike our patterns it tells symbols from control characters, and leaves some text unmatched.
"""

from functools import cache

import numpy as np

from tokenmill.arrays.ragged import Array
from tokenmill.tokenizer.text.automaton import START, Character, Move, Rules, Spaces, State
from tokenmill.tokenizer.text.characters import BREAK, LETTER, LOWER, NUMBER, SPACE, SYMBOL, UPPER, character_classes

DEEPSEEK = "deepseek3"
SPLITS = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
]

_HAN, _OTHER = UPPER, LOWER  # there is no case here, so these bits are free
_IN_HAN = "han "
_END = Character(0, "")


@cache
def deepseek_classes() -> Array:
    """Return each code point's bits. Marks are letters, and only punctuation and symbols are SYMBOL."""
    usual = character_classes()
    classes = usual & (NUMBER | SPACE | BREAK)
    classes[usual & (UPPER | LOWER) != 0] = LETTER
    for start, end in np.cumsum(np.array(_SYMBOL_RUNS.split(), int)).reshape(-1, 2):
        classes[start:end] = SYMBOL
    classes[classes == 0] = _OTHER
    classes[0x3040:0x3100] |= _HAN
    classes[0x4E00:0x9FA6] |= _HAN
    return classes


class DeepSeekRules(Rules):
    def move(self, state: State, character: Character) -> Move:
        han = isinstance(state, str) and state.startswith(_IN_HAN)
        inner = str(state).removeprefix(_IN_HAN) if han else state
        digits = isinstance(inner, str) and inner.isdigit()
        if state == START:
            move = Move(self._first(character))
        elif not character.bits or han != bool(character.bits & _HAN) or digits != bool(character.bits & NUMBER):
            move = Move(self._first(character), cut=True, withdrawn=self._within(inner, _END).withdrawn)
        else:
            move = self._within(inner, character)
        return move._replace(state=f"{_IN_HAN}{move.state}") if character.bits & _HAN else move

    def _first(self, character: Character) -> State:
        if character.bits & SYMBOL:
            return "ASCII symbol" if character.text else "symbols"
        return "other" if character.bits & _OTHER else super()._first(character)

    def _within(self, state: State, character: Character) -> Move:
        bits = character.bits
        if isinstance(state, Spaces):
            return self._after_space(state, character)
        if state in ("ASCII symbol", "ASCII letters") and bits & LETTER and character.text.isascii() and character.text:
            return Move("ASCII letters")
        if state in ("other", "others"):  # no match, unless the last one leads a word: the cut before it is on trial
            if bits & LETTER:
                return Move("letters")
            return Move("others" if bits & _OTHER else self._first(character), cut=True, withdrawn=state == "others")
        if state == "letters":
            return Move(state) if bits & LETTER else self._anew(character)
        return super().move("symbols" if state == "ASCII symbol" else state, character)


# From U+0000 upward, in Unicode 16: the lengths of the runs without and with \p{P} or \p{S}, in turn.
_SYMBOL_RUNS = """
33 15 10 7 26 6 26 4 34 9 1 2 1 4 2 1 1 3 2 1 3 1 23 1 31 1 458 4 12 14 5 7 1 1 1 17 117 1 8 1 5 2 1 1 110 1 139 1 215
6 41 2 2 3 46 1 1 1 2 1 2 1 44 2 17 10 11 1 1 3 74 4 102 1 9 1 10 1 19 2 1 14 232 4 4 2 48 15 31 1 41 1 219 2 10 1 129
2 6 2 1 1 120 1 121 2 126 1 130 8 124 1 7 1 4 1 202 1 41 1 122 1 74 1 15 1 10 2 165 23 2 6 20 1 1 1 1 1 1 4 71 1 56 8
1 6 1 13 111 6 78 2 91 1 612 9 39 10 102 1 620 2 44 2 78 3 71 2 157 3 1 4 36 11 309 1 3 2 152 34 30 2 128 7 1 6 160 2
10 17 9 12 124 4 59 5 62 2 64 8 11 1 745 1 1 3 11 3 13 3 13 3 13 2 17 24 8 47 27 5 11 5 17 33 63 2 1 4 1 2 10 1 1 3 5
6 1 1 1 1 1 1 4 1 11 2 4 5 5 4 1 1 58 2 4 666 22 11 81 78 22 630 30 992 2 32 1 105 229 6 14 4 1 2 112 1 143 47 1 46 34
26 1 89 12 214 26 16 1 4 3 25 15 1 5 2 5 3 91 2 3 1 90 1 148 2 4 10 32 38 9 1 16 31 11 30 8 1 15 32 10 39 15 320 6592
64 22160 55 55 2 269 3 99 1 10 1 115 6 8 23 9 2 103 2 157 4 10 4 58 4 86 2 40 3 1 1 49 2 47 1 97 13 16 2 124 4 23 3
100 2 16 2 105 1 14 2 127 1 20285 1 136 17 379 18 127 1 44 4 16 10 22 35 1 19 1 4 149 15 10 7 26 6 26 11 122 7 1 7 13
2 258 3 52 9 57 17 2 3 1 13 3 1 47 45 418 1 48 1 414 1 743 1 31 2 166 1 31 1 272 9 38 1 72 1 39 7 66 7 89 4 465 1 31 2
285 1 167 5 44 4 189 7 109 2 1 4 126 4 48 2 79 4 4 1 13 1 1 3 88 6 107 1 298 2 1 2 114 5 10 2 1 1 104 1 250 23 105 3
28 13 76 1 130 4 251 1 264 3 155 1 92 8 83 3 1 5 93 10 215 1 95 5 42 2 645 2 74 13 133 29 13 1 1136 5 2940 2 14971 2
133 1 65 9 4 2 551 3 295 4 327 1 19641 1 2 1 3936 240 16 436 156 116 60 246 10 39 2 60 5 3 22 2 7 30 4 61 21 66 3 1
186 87 874 1 25 1 31 1 25 1 31 1 25 1 31 1 25 1 31 1 25 1 60 512 55 4 50 8 1 14 1 7 1731 1 431 1 767 1 862 2 844 1 3 1
125 1 449 2 270 44 4 100 12 15 2 15 1 15 1 37 23 161 56 29 13 44 4 9 7 2 14 6 154 984 4 17 3 13 3 119 4 95 6 12 4 1 15
12 4 56 8 10 6 40 8 30 2 12 4 2 62 340 12 14 2 13 3 10 5 56 7 15 2 11 6 9 7 147 1 92
"""
