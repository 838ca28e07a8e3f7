"""The flags that a corpus seems to need. They are only ever suggested, for a person to read before any is used."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from tokenmill.corpus.domains import DOMAINS
from tokenmill.corpus.found import Found
from tokenmill.corpus.inputs import shown
from tokenmill.corpus.options import ReadOptions, SourceOptions
from tokenmill.corpus.passed_over import name_some
from tokenmill.corpus.tally import BAD_RECORD
from tokenmill.corpus.text_forms import LARGE_BYTES, MANY_LINES, is_plain_text
from tokenmill.inspection.sample import CorpusSample, Shapes

_SEPARATORS = {"<|endoftext|>": "<|endoftext|>", "</s>": "</s>", "\n%\n": r"\n%\n", "\x1e": r"\x1e"}  # and as typed
_LEAST_SEPARATORS = 5
_BLANK_LINE = re.compile(r"\n[ \t\r]*\n")
_ENOUGH_BOOKS = 50  # to be split into train and val as they are
_LOOKED_AT_BYTES = 1 << 20
_MOSTLY = 0.9
_MANY_BAD = 0.05  # of the records, or of the bytes
_HELD_OUT = 10  # the documents that val should expect, so that it is all but never empty


def advise_splitting(
    sample: CorpusSample, files: Sequence[Found], sources: SourceOptions
) -> tuple[dict[str, str], list[str]]:
    """Say what a document is in the long text files. One flag serves them all, so warn if their layouts differ."""
    votes, examples = Counter[tuple[str, str]](), dict[tuple[str, str], str]()
    many = sum(map(is_plain_text, files)) >= _ENOUGH_BOOKS
    for text, found, weight in () if sources.text_mode or sources.text_separator else _long_texts(sample):
        if separator := next((each for each in _SEPARATORS if text.count(each) >= _LEAST_SEPARATORS), None):
            vote = "text_separator", _SEPARATORS[separator]
        elif len(_BLANK_LINE.findall(text)) < text.count("\n") / 100:
            vote = "text_mode", "line"
        else:
            vote = "text_mode", "file" if many else "paragraph"
        votes[vote] += round(found.size * weight)
        examples.setdefault(vote, shown(found.address))
    if len(votes) < 2:
        return dict(list(votes)), []
    needs = "; ".join(f"--{flag.replace('_', '-')} {value} fits {name}" for (flag, value), name in examples.items())
    caveat = f"The text files differ, and one flag applies to all: {needs}. Shard each kind alone, and mix them."
    # "file" is what happens anyway, and would silence the build's warning of the others.
    most = [vote for vote, size in votes.items() if size > _MOSTLY * votes.total() and vote != ("text_mode", "file")]
    return dict(most), [caveat]


def _long_texts(sample: CorpusSample) -> Iterator[tuple[str, Found, float]]:
    for batch in sample.batches:
        if batch.format != "text" or batch.documents is None:
            continue
        for row, text in enumerate(batch.documents.ragged("text")):
            origin = batch.excerpt(batch.documents, row).origin
            if is_plain_text(origin) and (origin.size >= LARGE_BYTES or (text == ord("\n")).sum() >= MANY_LINES):
                yield text[:_LOOKED_AT_BYTES].tobytes().decode(errors="ignore"), origin, batch.weight


def advise_weights(files: Sequence[Found]) -> dict[str, str]:
    """A domain that is not built in has no weight of its own, so give each its share of the bytes."""
    sizes = Counter[str]()
    for found in files:
        sizes[found.domain] += found.size
    if len(sizes) < 2 or sizes.keys() <= set(DOMAINS):
        return {}
    shares = (f"{name}={max(0.001, size / max(1, sizes.total())):.3f}" for name, size in sorted(sizes.items()))
    return {"quota_weights": ",".join(shares)}


def advise_skipping(sample: CorpusSample, options: ReadOptions) -> tuple[dict[str, str], list[str]]:
    """Suggest skipping bad records, unless that would lose much in files that count as only a few of them."""
    bad, caveats = sample.dropped(BAD_RECORD), []
    lost = {each.origin.address: each.origin.size for batch in sample.batches for each in batch.lost if not each.start}
    if lost:
        caveats.append(
            f"Some files cannot be read at all, or not to their end: {name_some(list(lost))}. "
            "The figures leave that out. The bad records say why: repair the files, or leave them out with --ignore."
        )
    read = {each.origin.address: each.origin.size for batch in sample.batches for each in batch.excerpts.values()}
    if not bad or sum(lost.values()) > _MANY_BAD * sum(read.values()):
        return {}, caveats
    if (share := bad / (bad + sample.documents)) > _MANY_BAD:
        caveats.append(
            f"About {share:.0%} of the records cannot be read, and the command would skip them. Look at the bad "
            "records first. Files that need other flags than the rest can be sharded alone, and mixed in."
        )
    return {"on_bad_record": "skip"} if options.on_bad_record == "fail" else {}, caveats


def advise_records(shapes: Shapes) -> dict[str, str | bool]:
    """Say that the records are conversations, or in which field those without a text seem to have it."""
    if shapes.conversations > _MOSTLY * shapes.records:
        return {"chat": True}
    return {"text_field": shapes.texts_elsewhere.most_common(1)[0][0]} if shapes.texts_elsewhere else {}


def advise_splits(documents: int) -> dict[str, str]:
    """The default holds out one document in a hundred, which may leave a small corpus none."""
    percent = next((percent for percent in (1, 5, 10) if documents * percent >= 100 * _HELD_OUT), 20)
    return {"splits": f"train={1 - percent / 100:g},val={percent / 100:g}"} if percent > 1 else {}
