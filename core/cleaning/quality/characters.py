"""What the quality rules need to know of each character, as bits."""

from functools import cache

import numpy as np

from tokenmill.arrays.ragged import Array
from tokenmill.cleaning.letters import UNSPACED_ALPHABETS
from tokenmill.tokenizer.text import characters

LETTER, UPPER, LOWER, DIGIT, SPACE, OPENS, CLOSES, ALONE, ENDS_SENTENCE, UNSPACED, BASE64 = (1 << n for n in range(11))
"""OPENS and CLOSES part from the start and the end of a word, and ALONE from anywhere in it."""

WIDTH_SHIFT = 12
"""The bits above say how many English letters a character is worth."""

_EITHER_END = ",:;!?()[]{}<>_#*&'\"`—–¿¡·‘’‚“”„´«»。？！，、；：～「」『』（）〔〕【】《》〈〉।،۔؛؟٪"
_PICTURES = ((0x2190, 0x21FF), (0x2300, 0x245F), (0x2500, 0x27BF), (0x2B00, 0x2BFF), (0x1F000, 0x1FAFF))
_FULL_STOPS = ".!?‼‽⁇⁈⁉。！？．｡։؟۔।॥።፧፨။၊។៕᙮᠃꓿꘎᱾꯫"
_HAN = ((0x3005, 0x3007), (0x3400, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x3FFFF))
_KANA = ((0x3040, 0x312F), (0x31F0, 0x31FF), (0xFF66, 0xFF9F))
_SYLLABLES = ((0xAC00, 0xD7A3), (0x1200, 0x139F))  # Hangul, Ethiopic
_NO_FULL_STOP = ((0x0E00, 0x0FFF),)  # Thai and Lao end a sentence with a space, and Tibetan with strokes


@cache
def character_bits(assume_english: bool) -> Array:
    """Return uint16 [0x110000]. With `assume_english`, no script is treated in a way of its own."""
    classes = characters.character_classes()  # pinned, so that no upgrade of Python changes a verdict
    case = classes & (characters.UPPER | characters.LOWER)
    bits = np.full(len(classes), 1 << WIDTH_SHIFT, np.uint16)
    bits[case != 0] |= LETTER  # with combining marks
    bits[classes & characters.UPPER != 0] |= UPPER
    bits[classes & characters.LOWER != 0] |= LOWER
    bits[classes & characters.NUMBER != 0] |= DIGIT
    bits[classes & characters.SPACE != 0] |= SPACE
    bits[_within(_PICTURES)] |= ALONE
    bits[0xFE00:0xFE10] = ALONE  # selectors that follow an emoji are no letters
    for bit, members in (
        (OPENS, _EITHER_END + "§%=$£€¥₽₹"),
        (CLOSES, _EITHER_END),
        (ALONE, "…©®°™"),
        (ENDS_SENTENCE, _FULL_STOPS),
        (BASE64, [*filter(str.isalnum, map(chr, range(128))), *"+/="]),
    ):
        bits[list(map(ord, members))] |= bit
    if not assume_english:
        letters = case != 0
        bits[letters & _within(_HAN + _KANA + UNSPACED_ALPHABETS)] |= UNSPACED
        bits[letters & _within(_KANA + _SYLLABLES)] += 1 << WIDTH_SHIFT
        bits[letters & _within(_HAN)] += 2 << WIDTH_SHIFT
        bits[_within(_NO_FULL_STOP)] |= ENDS_SENTENCE
    return bits


def _within(ranges: tuple[tuple[int, int], ...]) -> Array:
    inside = np.zeros(0x110000, bool)
    for low, high in ranges:
        inside[low : high + 1] = True
    return inside
