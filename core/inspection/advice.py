"""The flags that a corpus seems to need. They are only ever suggested, for a person to read before any is used."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from tokenmill.corpus.found import Found
from tokenmill.corpus.options import SourceOptions
from tokenmill.corpus.text_forms import LARGE_BYTES, MANY_LINES, is_plain_text
from tokenmill.inspection.sample import CorpusSample, Shapes

_SEPARATORS = {"<|endoftext|>": "<|endoftext|>", "</s>": "</s>", "\n%\n": r"\n%\n", "\x1e": r"\x1e"}  # and as typed
_LEAST_SEPARATORS = 5
_BLANK_LINE = re.compile(r"\n[ \t\r]*\n")
_ENOUGH_BOOKS = 50  # to be split into train and val as they are
_LOOKED_AT_BYTES = 1 << 20
_MOSTLY = 0.9
_HELD_OUT = 10  # the documents that val should expect, so that it is all but never empty


def advise_splitting(sample: CorpusSample, files: Sequence[Found], sources: SourceOptions) -> dict[str, str]:
    """Say what a document is in the long text files, by the layout that most of their bytes have."""
    votes: Counter[tuple[str, str]] = Counter()
    many = sum(map(is_plain_text, files)) >= _ENOUGH_BOOKS
    for text, size in () if sources.text_mode or sources.text_separator else _long_texts(sample):
        if separator := next((each for each in _SEPARATORS if text.count(each) >= _LEAST_SEPARATORS), None):
            votes["text_separator", _SEPARATORS[separator]] += size
        elif len(_BLANK_LINE.findall(text)) < text.count("\n") / 100:
            votes["text_mode", "line"] += size
        else:
            votes["text_mode", "file" if many else "paragraph"] += size
    return dict(vote for vote, _ in votes.most_common(1))


def _long_texts(sample: CorpusSample) -> Iterator[tuple[str, int]]:
    for batch in sample.batches:
        if batch.format != "text" or batch.documents is None:
            continue
        for row, text in enumerate(batch.documents.ragged("text")):
            origin = batch.excerpt(batch.documents, row).origin
            if is_plain_text(origin) and (origin.size >= LARGE_BYTES or (text == ord("\n")).sum() >= MANY_LINES):
                yield text[:_LOOKED_AT_BYTES].tobytes().decode(errors="ignore"), round(origin.size * batch.weight)


def advise_records(shapes: Shapes) -> dict[str, str | bool]:
    """Say that the records are conversations, or in which field those without a text seem to have it."""
    if shapes.conversations > _MOSTLY * shapes.records:
        return {"chat": True}
    return {"text_field": shapes.texts_elsewhere.most_common(1)[0][0]} if shapes.texts_elsewhere else {}


def advise_splits(documents: int) -> dict[str, str]:
    """The default holds out one document in a hundred, which may leave a small corpus none."""
    percent = next((percent for percent in (1, 5, 10) if documents * percent >= 100 * _HELD_OUT), 20)
    return {"splits": f"train={1 - percent / 100:g},val={percent / 100:g}"} if percent > 1 else {}
