"""Reading a unit, as batches of documents or as parsed records."""

import threading
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TypeVar

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array, Ragged, offsets_of
from tokenmill.corpus.extract import ABSENT, INTEGER, STRING, extract
from tokenmill.corpus.fields import same_name
from tokenmill.corpus.inputs import TINY_FILE_BYTES, InputFile, Unit
from tokenmill.corpus.items import Bad, Item, Lines, ReadRequest, Row, Texts
from tokenmill.corpus.options import ChatFields, ReadOptions
from tokenmill.corpus.readers import FORMATS
from tokenmill.corpus.readers.json_records import parse_line, parse_lines
from tokenmill.corpus.records import Interpreter, Record, describe, sources_of
from tokenmill.corpus.tally import EMPTY, MISSING_FIELD, Tally
from tokenmill.corpus.where import Filter

BATCH_BYTES = 3 << 20
_ITEM_BYTES = 200  # what an item costs beside its text, so that a batch of tiny ones is bounded too
_TURN = threading.Lock()

Many = TypeVar("Many", Lines, Texts)


def read_records(unit: Unit, options: ReadOptions, tally: Tally, chat_fields: ChatFields = None) -> Iterator[Record]:
    """Yield the records that can be parsed and pass `--where`, with all their fields."""
    interpreter = Interpreter(options, tally, chat_fields)
    for file, item in _items(unit, ReadRequest(unit.part, options.text_fields, None, bool(chat_fields)), tally):
        for parsed in _parsed(item):
            if record := interpreter.record(file, parsed):
                yield record


def read_documents(
    unit: Unit, options: ReadOptions, tally: Tally, chat_fields: ChatFields = None
) -> Iterator[Documents]:
    """Yield batches of a few MB with a `text` column, none of them empty, in the order of the files and records."""
    labels = [options.id_field or "id", options.domain_field, options.group_field, *Filter(options.where).fields]
    others = None if chat_fields else tuple(filter(None, labels))
    items = _items(unit, ReadRequest(unit.part, options.text_fields, others, bool(chat_fields)), tally)
    interpreter = Interpreter(options, tally, chat_fields)
    names = None if chat_fields else _extractable_fields(options)
    in_bulk = {Lines: names is not None, Texts: not chat_fields and _labels_ignore_text(options)}
    batches: Iterator[Documents]
    for kind, run in groupby(items, lambda pair: type(pair[1]) if in_bulk.get(type(pair[1])) else None):
        if kind is Lines and names:
            batches = (_extract_batch(batch, names, options, interpreter, tally) for batch in _pooled(run, Lines))
        elif kind is Texts:
            batches = (_text_batch(batch, options, tally) for batch in _pooled(run, Texts))
        else:
            batches = _batches_of_rows(((file, row) for file, item in run for row in _parsed(item)), interpreter)
        yield from filter(len, _in_turns(batches) if _has_tiny_local_files(unit) else batches)


def _has_tiny_local_files(unit: Unit) -> bool:
    return unit.size < TINY_FILE_BYTES * len(unit.files) and unit.files[0].address.startswith("/")


def _in_turns(batches: Iterator[Documents]) -> Iterator[Documents]:
    """Let one thread at a time read a batch. Two would hand the interpreter lock back and forth at every file."""
    while True:
        with _TURN:
            batch = next(batches, None)
        if batch is None:
            return
        yield batch


def _items(unit: Unit, request: ReadRequest, tally: Tally) -> Iterator[tuple[InputFile, Item]]:
    for file in unit.files:
        tally.read(file.sha256, 0)
        for item in FORMATS[file.format].read(file, request):
            yield file, item


def _parsed(item: Item) -> Iterator[Row | Bad]:
    if isinstance(item, Texts):
        pairs = zip(item.numbers.tolist(), item.texts.strings(), strict=True)
        return (Row(number, {item.field: text}) for number, text in pairs)
    return parse_lines(item) if isinstance(item, Lines) else iter([item])


def _extractable_fields(options: ReadOptions) -> list[str] | None:
    """Return the names for the kernel (texts, id, any group), or None if these options need whole records."""
    names = [*options.text_fields, options.id_field or "id", *filter(None, [options.group_field])]
    plain = len({name.lower() for name in names}) == len(names) and not any("." in name for name in names)
    return names if plain and not options.where and not options.domain_field else None


def _labels_ignore_text(options: ReadOptions) -> bool:
    """Tell whether all records that have only a text are kept and labelled alike."""
    labels = filter(None, [options.id_field or "id", options.domain_field, options.group_field])
    return not options.where and not any(same_name(label, options.text_fields[0]) for label in labels)


def _batches_of_rows(items: Iterator[tuple[InputFile, Row | Bad]], interpreter: Interpreter) -> Iterator[Documents]:
    kept: list[tuple[Record, bytes]] = []
    size = 0
    for file, item in items:
        if document := _interpret(file, item, interpreter):
            kept.append(document)
            size += len(document[1]) + _ITEM_BYTES
        if size >= BATCH_BYTES:
            yield _documents(kept)
            kept, size = [], 0
    yield _documents(kept)


def _interpret(file: InputFile, item: Row | Bad | None, interpreter: Interpreter) -> tuple[Record, bytes] | None:
    if item and (record := interpreter.record(file, item)) and (text := interpreter.text(record)):
        record.fields.clear()  # the other fields may be far larger than the text that the batch is measured by
        return record, text
    return None


def _documents(kept: Sequence[tuple[Record, bytes]]) -> Documents:
    texts = Ragged.of_bytes([text for _, text in kept])
    return describe([record for record, _ in kept], texts.sha256()).adding(text=texts)


def _pooled(items: Iterator[tuple[InputFile, Item]], kind: type[Many]) -> Iterator[list[tuple[InputFile, Many]]]:
    """Pool the lines of small files, so that each costs no call of its own to the kernel or to NumPy."""
    batch: list[tuple[InputFile, Many]] = []
    size = 0
    for file, item in items:
        assert isinstance(item, kind)
        batch.append((file, item))
        size += item.size + _ITEM_BYTES
        if size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _text_batch(batch: Sequence[tuple[InputFile, Texts]], options: ReadOptions, tally: Tally) -> Documents:
    """Count and label these records as the interpreter would."""
    fields = {"id": options.id_field, "domain": options.domain_field, "group": options.group_field}
    for file, item in batch:
        tally.read(file.sha256, len(item.texts))
        tally.drop(file.sha256, EMPTY, int(np.count_nonzero(item.texts.lengths == 0)))
        for role in filter(fields.get, fields):
            tally.repair(file.sha256, MISSING_FIELD[role], len(item.texts))
    files, parts = [file for file, _ in batch], [item.texts for _, item in batch]
    every = parts[0] if len(parts) == 1 else Ragged.concat(parts)
    rows = np.flatnonzero(every.lengths)
    texts = Ragged(every.data, offsets_of(every.lengths[rows]))
    owners = np.repeat(np.arange(len(batch)), [len(item.texts) for _, item in batch])
    return Documents(
        {
            "content_hash": texts.sha256(),
            "domain": _repeated(files[0].domain, len(rows)),
            "group": _repeated("", len(rows)),
            "id": _repeated("", len(rows)),
            "source": sources_of(files)[owners[rows]],
            "record": np.concatenate([item.numbers for _, item in batch])[rows],
            "text": texts,
        }
    )


def _extract_batch(
    batch: Sequence[tuple[InputFile, Lines]],
    names: Sequence[str],
    options: ReadOptions,
    interpreter: Interpreter,
    tally: Tally,
) -> Documents:
    """Take the ordinary lines from the kernel, and parse the others one by one."""
    files = [file for file, _ in batch]
    data = b"".join([lines.data for _, lines in batch])
    first_lines = offsets_of([lines.total for _, lines in batch])
    found = extract(data, first_lines[-1], names)
    owners = np.repeat(np.arange(len(batch)), np.diff(first_lines))
    numbers = np.arange(len(owners)) + (np.array([lines.number for _, lines in batch]) - first_lines[:-1])[owners]

    id_field = len(options.text_fields)
    text_fields = np.argmax(found.kinds[:, :id_field] != ABSENT, axis=1)
    ordinary = found.vouched & _has_ordinary_fields(found.kinds, found.spans, text_fields, options)
    rows = np.flatnonzero(ordinary)
    for file, count in zip(files, np.bincount(owners[rows], minlength=len(files)).tolist(), strict=True):
        tally.read(file.sha256, count)
    texts = found.column(rows, text_fields[rows])
    documents = Documents(
        {
            "content_hash": texts.sha256(),
            "domain": _repeated(files[0].domain, len(rows)),
            "group": found.column(rows, id_field + 1) if options.group_field else _repeated("", len(rows)),
            "id": found.column(rows, id_field),
            "source": sources_of(files)[owners[rows]],
            "record": numbers[rows],
            "text": texts,
        }
    )

    others = {}
    for row in np.flatnonzero(~ordinary & (np.diff(found.line_offsets) > 1)).tolist():
        item = parse_line(int(numbers[row]), data[found.line_offsets[row] : found.line_offsets[row + 1] - 1])
        if document := _interpret(files[owners[row]], item, interpreter):
            others[row] = document
    if not others:
        return documents
    return Documents.concat([documents, _documents(list(others.values()))]).take(np.argsort([*rows, *others]))


def _has_ordinary_fields(kinds: Array, spans: Array, text_fields: Array, options: ReadOptions) -> Array:
    """Tell which lines have text, and labels that need neither spelling out nor counting as missing."""
    filled = spans[:, :, 1] > spans[:, :, 0]
    rows, id_field = np.arange(len(kinds)), len(options.text_fields)
    labelled = filled & ((kinds == STRING) | (kinds == INTEGER))
    if not options.id_field:
        labelled[:, id_field] |= kinds[:, id_field] == ABSENT
    has_text = filled[rows, text_fields] & (kinds[rows, text_fields] == STRING)
    return np.asarray(has_text & labelled[:, id_field:].all(axis=1))


def _repeated(text: str, count: int) -> Ragged:
    data = text.encode()
    return Ragged(np.frombuffer(bytearray(data * count), np.uint8), np.arange(count + 1, dtype=np.int64) * len(data))
