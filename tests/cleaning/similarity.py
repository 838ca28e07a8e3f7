"""The similarity of two texts in plain Python, with no hashes."""

from functools import cache

from tokenmill.cleaning import letters

_fold = cache(letters.fold_character)


def words_of(text):
    words, ended = [], True
    for kind, spelled in map(_fold, text):
        alone = kind in (letters.IDEOGRAPH, letters.UNSPACED_LETTER)
        if spelled and (not words or alone or (ended and kind == letters.LETTER)):
            words.append("")
        if spelled:
            words[-1] += spelled
        if kind not in (letters.MARK, letters.IGNORED):
            ended = kind != letters.LETTER
    return words


def grams_of(text):
    words = words_of(text)
    return {tuple(words[at : at + 5]) for at in range(max(1, len(words) - 4))} if words else set()


def jaccard(first, second):
    return len(first & second) / len(first | second) if first else 0.0


def similarity(first, second):
    return jaccard(grams_of(first), grams_of(second))
