"""The kernels of the quality rules give what a plain reference does."""

import random
import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from tests.fixtures.corpora import code, prose
from tokenmill.arrays.ragged import Ragged
from tokenmill.cleaning.quality import characters, counts, stop_words
from tokenmill.cleaning.quality.characters import WIDTH_SHIFT, character_bits
from tokenmill.cleaning.quality.counts import count_texts
from tokenmill.cleaning.quality.words import mark_words

SAMPLES = (
    "the and of de la und der word Word NASA e.g. 12 3.5 don't we've it’s my-site.org/a-b http://a/b-c "
    "é ß ж 中 文字 かな 한글 ไทย हिं 😀 \ufe0f … ... 。 ， • 0x1f 0x1f2 \\x0A \\u00e9 . , - + # ( ) \" ' : / = % $ _"
)
PIECES = [*SAMPLES.split(), *" " * 20, *"\n\n\r\t\u00a0\x00", "\n\n", "\r\n", "aB3+" * 15, "=" * 70]
BITS = character_bits(False)


def random_texts(seed, count=150):
    rng = random.Random(seed)
    for _ in range(count):
        phrases = ["".join(rng.choices(PIECES, k=rng.randint(1, 14))) for _ in range(rng.randint(1, 6))]
        yield "".join(rng.choices(phrases, k=rng.randint(1, 12)))


def has(bit, text):
    return [bool(BITS[ord(character)] & bit) for character in text]


def width(text):
    return sum(int(BITS[ord(character)]) >> WIDTH_SHIFT for character in text)


def kernel_words(text):
    codes = np.array([*map(ord, text + "\n" * 8)], np.int32)
    starts = np.zeros(len(codes), bool)
    mark_words(codes, BITS[codes], len(text), starts)
    return "".join(" " * int(start) + character for start, character in zip(starts, text, strict=False)).split()


def members(bit):
    alphabet = sorted(set("".join(PIECES)))
    return re.escape("".join(character for character in alphabet if has(bit, character)[0]))


L, UP, LOW, D, OPENS, CLOSES, ALONE, UNSPACED = (
    members(getattr(characters, name))
    for name in ("LETTER", "UPPER", "LOWER", "DIGIT", "OPENS", "CLOSES", "ALONE", "UNSPACED")
)
OPENING = re.compile(rf"[{OPENS}{ALONE}]|\+(?![{D}])|\.\.+")
CLOSING = re.compile(
    rf"(?:[{CLOSES}{ALONE}]|\.\.+|['’][smdt]|(?<=.)['’](?:re|ve|ll)|(?<=[{D}])[%+$]"
    rf"|(?<!^[{L}])(?<!^.\.[{L}])(?:(?<=[{LOW}{D}{CLOSES}])|(?<=[{UP}][{UP}]))\.)$"
)
ADDRESS = re.compile(rf"[{L}{D}.\-_@]*://.|[{L}{D}.\-_@]+\.[{LOW}]{{2,}}(?:$|[/:?#])")
JOINING = re.compile(
    rf"[{ALONE}]|\.\.+|(?<=[{LOW}])\.(?=[{UP}])|(?<=[{L}]),(?=[{L}])|(?<=[{D}])[-+](?=[{D}-])"
    rf"|(?<=[{L}{D}])(?:--|[-:=/])(?=[{L}])"
)


def plain_words(text):
    for chunk in text.split():
        first, end, cuts = 0, len(chunk), {0, len(chunk)}
        while match := OPENING.match(chunk, first):
            cuts.add(first := match.end())
        while match := CLOSING.search(chunk[first:end]):
            cuts.add(end := first + match.start())
        if not ADDRESS.match(chunk[first:end]):
            inside = (match for match in JOINING.finditer(chunk, first + 1) if match.start() < end)
            cuts.update(edge for match in inside for edge in match.span())
        for run in re.finditer(f"[{UNSPACED}]+", chunk):
            start = run.start()
            for at in range(*run.span()):
                start = at if width(chunk[start:at]) >= 6 else start
                cuts.add(start)
            cuts.add(run.end())
            cuts.update(edge for mark in re.finditer(f"[{CLOSES}]", chunk) for edge in mark.span())
        yield from (chunk[start:stop] for start, stop in pairwise(sorted(cuts)))


def repeats(items):
    return [item for number, item in enumerate(items) if item in items[:number]]


def plain_ngram_chars(tokens, n):
    grams = [tuple(tokens[at : at + n]) for at in range(len(tokens) - n + 1)]
    if n <= 4:
        return sum(len(" ".join(gram)) * copies for gram, copies in Counter(grams).most_common(1))
    met, chars, at = set(), 0, 0
    while at < len(grams):
        if grams[at] in met:
            chars, at = chars + len("".join(grams[at])), at + n
        else:
            met.add(grams[at])
            at += 1
    return chars


def plain_counts(text):
    text = re.sub(r"\r\n?", "\n", text)
    lines, tokens = text.removesuffix("\n").split("\n"), list(plain_words(text))
    filled, visible = list(filter(None, lines)), list(filter(str.strip, lines))
    paragraphs = list(filter(None, re.split(r"\n{2,}", text.strip("\n"))))
    letters = [character for character in text if has(characters.LETTER, character)[0]]
    words = [token for token in tokens if any(has(characters.LETTER | characters.DIGIT, token))]
    blobs = [run for run in re.findall(r"[A-Za-z0-9+/=]{60,}", text) if re.search(r"\d", run) and run != run.swapcase()]
    escapes = re.findall(rf"(?=(0x[\da-fA-F]{{2}}(?![{L}{D}])|\\x[\da-fA-F]{{2}}|\\u[\da-fA-F]{{4}}))", text)
    english, *others = (
        [token for token in tokens if token in known.split()]
        for known in (stop_words.ENGLISH, *stop_words.OTHERS.values())
    )
    return {
        "chars": len(text),
        "visible_chars": len("".join(text.split())),
        "letters": len(letters),
        "letter_width": width(letters),
        "non_ascii_width": width(letter for letter in letters if not letter.isascii()),
        "hashes": text.count("#"),
        "ellipses": text.count("...") + text.count("…"),
        "line_breaks": text.count("\n"),
        "encoded_chars": len("".join(blobs + escapes)),
        "generated": 0,
        "lines": len(lines),
        "longest_line": max(map(len, lines)),
        "filled_lines": len(filled),
        "visible_lines": len(visible),
        "bullet_lines": sum(line.lstrip()[0] in "•-" for line in visible),
        "ellipsis_lines": sum(line.rstrip().endswith(("...", "…")) for line in visible),
        "ended_lines": sum(has(characters.ENDS_SENTENCE, line[-1])[0] for line in visible),
        "short_lines": sum(width(line) <= 30 for line in visible),
        "repeated_lines": len(repeats(filled)),
        "repeated_line_chars": len("".join(repeats(filled))),
        "repeated_visible_line_chars": len("".join(repeats(visible))),
        "paragraphs": len(paragraphs),
        "repeated_paragraphs": len(repeats(paragraphs)),
        "repeated_paragraph_chars": len("".join(repeats(paragraphs))),
        "tokens": len(tokens),
        "words": len(words),
        "word_chars": len("".join(words)),
        "alphabetic_words": sum(any(has(characters.LETTER, token)) for token in tokens),
        "stop_words": len(set(english)),
        "stop_word_uses": len(english),
        "other_stop_word_uses": max([len(uses) for uses in others if len(set(uses)) > 1], default=0),
        "ngram_chars": [plain_ngram_chars(tokens, n) for n in range(2, 11)],
    }


def counted(texts, **flags):
    found = count_texts(Ragged.of_strings(texts), **flags)
    return [{name: row[name].tolist() for name in found.dtype.names} for row in found]


@pytest.mark.parametrize(
    "expected",
    [
        "(|Well|,| |it|'s| |a| |well|-|known| |fact|...|)",
        "J.| |Doe| |paid| |$|3.50|,| |e.g.| |5|%| |of| |and|/|or|.",
        "See| |https://a.org/b-c| |or| |my-site.org|!",
        "今天|天气|很好|，|Debian|です|。",
    ],
)
def test_words_by_hand(expected):
    assert kernel_words(expected.replace("|", "")) == expected.replace("|", " ").split()


@pytest.mark.parametrize("seed", range(2))
def test_counts_equal_the_reference(seed):
    texts = list(random_texts(seed))
    for text, found in zip(texts, counted(texts), strict=True):
        assert kernel_words(text) == list(plain_words(text)), text
        assert found == plain_counts(text), text


def test_line_ends_do_not_matter_and_counts_for_code_need_no_words():
    texts = prose(20) + code(20)
    whole = counted(texts)
    assert counted([text.replace("\n", "\r\n") for text in texts]) == whole
    for row, quick in zip(whole, counted(texts, prose=False), strict=True):
        assert list(quick.items())[:12] == list(row.items())[:12]
        assert quick["tokens"] == 0 < row["tokens"]


def test_a_long_document_is_counted_whole_in_pieces(monkeypatch):
    lines, one_line = "\n".join(prose(10)), "中é" * 900
    whole = counted(["a", lines, "", one_line])
    monkeypatch.setattr(counts, "PIECE_BYTES", 501)
    pieces = counted(["a", lines, "", one_line])
    for name in ("chars", "letters", "line_breaks", "word_chars", "stop_word_uses"):
        assert [row[name] for row in pieces] == [row[name] for row in whole]
    assert [pieces[1][name] for name in ("lines", "words")] == [whole[1][name] for name in ("lines", "words")]
    assert pieces[3]["longest_line"] == 200


@pytest.mark.parametrize(
    ("head", "generated"),
    [
        ("// Copyright\n\n// Code generated by stringer; DO NOT EDIT.", 1),
        ("# Generated by the protocol buffer compiler.  DO NOT EDIT!", 1),
        ("/* This file was auto-generated */", 1),
        ("// <auto-generated>", 1),
        (" * @generated", 1),
        ('print("// Code generated by gen.py. DO NOT EDIT.")', 0),
        ("// Frees the buffer that was\n// generated by the compiler.", 0),
        ("x = 1\n" * 200 + "# auto-generated", 0),
    ],
)
def test_a_notice_of_generation_is_told_from_a_mention(head, generated):
    assert counted([head])[0]["generated"] == generated
