"""Reading a sample of a corpus, in batches whose documents each stand for equally many of the corpus's."""

import tempfile
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.corpus.conversations import conversation_text
from tokenmill.corpus.domains import domain_order
from tokenmill.corpus.fields import MISSING, Fields, find
from tokenmill.corpus.found import Found
from tokenmill.corpus.inputs import Unit, shown
from tokenmill.corpus.options import ReadOptions
from tokenmill.corpus.read import read_documents, read_records
from tokenmill.corpus.readers import FORMATS
from tokenmill.corpus.tally import BAD_RECORD, FILTERED, LISTED_BAD_RECORDS, Tally
from tokenmill.inspection.excerpts import WINDOW_BYTES, Excerpt, Pick, excerpt_of, pick_parts

_LEAST_DOMAIN_BYTES = 8 * WINDOW_BYTES
_FILES_IN_BATCH = 64
_RECORDS_IN_BATCH = 100  # whose fields are looked at, which takes the slow parser
_THREADS = 4
_MOST_GROWTH, _MOST_TEXT_BYTES = 30, 64 << 20  # text beyond both, from compressed files, is not read

_BadRecord = tuple[str, int, str]


@dataclass
class Shapes:
    """What some records look like, each counted by its weight."""

    records: float = 0
    fields: Counter[str] = field(default_factory=Counter)
    conversations: float = 0
    texts_elsewhere: Counter[str] = field(default_factory=Counter)  # the longest string of those that have no text

    def add(self, fields: Fields, text_fields: Sequence[str], weight: float) -> None:
        self.records += weight
        self.fields.update({name: weight for name, value in fields.items() if value is not None})
        if any(find(fields, name) is not MISSING for name in text_fields):
            return
        if _is_conversation(fields):
            self.conversations += weight
        elif strings := dict(_strings(fields, depth=2)):
            self.texts_elsewhere.update({max(strings, key=strings.__getitem__): weight})

    def __iadd__(self, other: "Shapes") -> "Shapes":
        self.records, self.conversations = self.records + other.records, self.conversations + other.conversations
        self.fields.update(other.fields)
        self.texts_elsewhere.update(other.texts_elsewhere)
        return self


def _is_conversation(fields: Fields) -> bool:
    try:
        return conversation_text(fields) is not None
    except ValueError:  # a faulty one
        return True


def _strings(fields: Fields, depth: int) -> Iterator[tuple[str, int]]:
    """Yield the name and the length of each string."""
    for name, value in fields.items():
        if isinstance(value, str):
            yield name, len(value)
        elif isinstance(value, dict) and depth:
            yield from ((f"{name}.{inner}", length) for inner, length in _strings(value, depth - 1))


@dataclass(frozen=True)
class Batch:
    """`filtered` has the documents that `--where` left out. `drops` counts all that reading did, by reason."""

    excerpts: dict[str, Excerpt]  # by their files' hashes
    domain: str
    format: str
    weight: float
    stretch: float
    documents: Documents | None
    filtered: Documents | None
    drops: Counter[str]
    bad_records: list[str]
    lost: list[Excerpt]  # those that give no record, or of which damage hides a part
    lacking: Counter[str]  # the records with no value, for each field that `--where` tests
    shapes: Shapes
    is_capped: bool  # its files expand so far that they were not read to their end

    def excerpt(self, documents: Documents, row: int) -> Excerpt:
        return self.excerpts[documents.array("source")[row].tobytes().hex()]

    def place(self, documents: Documents, row: int) -> str:
        return _place(self.excerpt(documents, row), int(documents.array("record")[row]))


def _place(excerpt: Excerpt, number: int) -> str:
    after = f", counted from byte {excerpt.start + 1}" if excerpt.start else ""
    return f"{shown(excerpt.origin.address)}, {FORMATS[excerpt.file.format].counts} {number}{after}"


@dataclass(frozen=True)
class CorpusSample:
    batches: list[Batch]
    files: int
    file_bytes: int
    is_whole: bool

    @property
    def shapes(self) -> Shapes:
        total = Shapes()
        for batch in self.batches:
            total += batch.shapes
        return total

    @property
    def documents(self) -> float:
        return sum(batch.weight * len(batch.documents) for batch in self.batches if batch.documents)

    def dropped(self, reason: str) -> float:
        return sum(batch.weight * batch.drops[reason] for batch in self.batches)


def read_sample(files: Sequence[Found], options: ReadOptions, budget: int, seed: int) -> CorpusSample:
    """Read about `budget` bytes. A domain's part follows its size, but a small one gets enough to be described."""
    total, picks = max(1, sum(found.size for found in files)), list[Pick]()
    for _, members in groupby(sorted(files, key=lambda each: domain_order(each.domain)), lambda each: each.domain):
        own = list(members)
        share = budget * sum(found.size for found in own) // total
        picks += pick_parts(own, max(budget if total <= budget else share, _LEAST_DOMAIN_BYTES), seed)
    skipping = options.model_copy(update={"on_bad_record": "skip"})
    with tempfile.TemporaryDirectory(prefix="tokenmill-") as scratch, ThreadPoolExecutor(_THREADS) as pool:
        excerpts = list(pool.map(excerpt_of, picks, (Path(scratch, str(number)) for number in range(len(picks)))))
        batches = list(pool.map(lambda group: _read(group, skipping), _grouped(excerpts)))
    return CorpusSample(
        batches,
        files=len({each.origin.address for each in excerpts}),
        file_bytes=sum(each.file.size for each in excerpts),
        is_whole=sum(each.is_whole for each in excerpts) == len(files) and not any(each.is_capped for each in batches),
    )


def _grouped(excerpts: Sequence[Excerpt]) -> Iterator[list[Excerpt]]:
    """Small files are read together, since each call to a reader costs as much as many of them."""

    def alike(each: Excerpt) -> object:
        is_small = each.is_whole and each.file.size <= WINDOW_BYTES
        return (each.file.domain, each.file.format, each.weight) if is_small else id(each)

    for _, members in groupby(excerpts, alike):
        listed = list(members)
        yield from (listed[start : start + _FILES_IN_BATCH] for start in range(0, len(listed), _FILES_IN_BATCH))


def _read(excerpts: list[Excerpt], options: ReadOptions) -> Batch:
    first, by_hash = excerpts[0], {each.file.sha256: each for each in reversed(excerpts)}
    unit, tally = Unit("", tuple(each.file for each in excerpts), sum(each.file.size for each in excerpts)), Tally()
    (documents, is_capped), unfiltered = _documents(unit, options, tally), options.model_copy(update={"where": []})
    drops, bad, unread = Counter(tally.dropped), tally.bad_records, {part[:3] for part in tally.unread}
    if first.is_cut and bad and _is_our_cut(bad[-1], documents, unread):
        drops, bad, unread = drops - Counter([BAD_RECORD]), bad[:-1], unread - {bad[-1]}
    lost = {source for source, _, _ in unread if not first.is_cut or len(bad) < LISTED_BAD_RECORDS}
    lost |= {source for source, counts in tally.per_file.items() if counts["dropped"].get(BAD_RECORD) == counts["read"]}
    lacking = Counter[str]()
    for (_, name), count in tally.lacking.items():
        lacking[name] += count

    filtered = None
    if drops[FILTERED] and (every := _documents(unit, unfiltered, Tally())[0]):
        met = {*_origins(documents), *((source, number) for source, number, _ in bad)}
        filtered = every.take(np.flatnonzero([origin not in met for origin in _origins(every)]))

    shapes, records = Shapes(), list(islice(read_records(unit, unfiltered, Tally()), _RECORDS_IN_BATCH))
    weight = first.weight * sum(counts["read"] for counts in tally.per_file.values()) / max(1, len(records))
    for record in records:
        shapes.add(record.fields, options.text_fields, weight)
    listed = [f"{_place(by_hash[source], number)}: {problem}" for source, number, problem in bad]
    return Batch(
        by_hash,
        first.file.domain,
        first.file.format,
        first.weight,
        first.stretch,
        documents,
        filtered,
        drops,
        listed,
        [by_hash[source] for source in sorted(lost)] if drops[BAD_RECORD] else [],
        lacking,
        shapes,
        is_capped,
    )


def _is_our_cut(last: _BadRecord, documents: Documents | None, unread: Container[_BadRecord]) -> bool:
    """Tell whether the last bad record of a file's start is bad only because the start ends there."""
    is_last = documents is not None and last[1] > documents.array("record").max()
    return "cut short" in last[2] or (is_last and last not in unread)


def _documents(unit: Unit, options: ReadOptions, tally: Tally) -> tuple[Documents | None, bool]:
    batches, room = [], max(_MOST_GROWTH * unit.size, _MOST_TEXT_BYTES)
    for batch in read_documents(unit, options, tally):
        batches.append(batch)
        if (room := room - len(batch.ragged("text").data)) < 0:
            break
    return Documents.concat(batches) if batches else None, room < 0


def _origins(documents: Documents | None) -> list[tuple[str, int]]:
    if documents is None:
        return []
    return [
        (row.tobytes().hex(), n)
        for row, n in zip(documents.array("source"), documents.array("record").tolist(), strict=True)
    ]
