"""Reading a unit with its edits: first the user's filter, then the masks. What they remove goes no further."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np

from tokenmill.arrays.documents import ORIGINAL_HASH, Documents
from tokenmill.arrays.partitions import in_lots
from tokenmill.arrays.ragged import Ragged
from tokenmill.cleaning.masks import mask_strings, mask_texts
from tokenmill.cleaning.python_filter import LoadedFilter
from tokenmill.corpus.inputs import Unit
from tokenmill.corpus.options import Edits, Reading
from tokenmill.corpus.read import BATCH_BYTES, read_documents, read_records
from tokenmill.corpus.records import Interpreter, Record, describe
from tokenmill.corpus.tally import Tally, count_sources
from tokenmill.errors import InputError

PYTHON_FILTER = "python_filter"  # counts the documents that it dropped, and under `repaired` those that it altered
MASKED = "masked_{}"

_RECORD_BYTES = 200  # what a record costs beside its text

T = TypeVar("T")
Edited = tuple[Record, bytes, bytes]
"""A record, its text as edited, and the SHA-256 of its text as it was."""


def read_edited(unit: Unit, reading: Reading, tally: Tally) -> Iterator[Documents]:
    """Yield batches as `read_documents` does. With edits, they have the column `original_hash`."""
    edits = reading.edits
    if edits is None:
        return read_documents(unit, reading.options, tally, reading.chat_fields)
    if reading.chat_fields:
        return map(_documents, _batches(edited_conversations(unit, reading, tally), keep_fields=False))
    batches: Iterator[Documents]
    if edits.python:
        batches = map(_documents, _batches(_filtered(unit, reading, edits, tally), keep_fields=False))
    else:
        plain = read_documents(unit, reading.options, tally)
        batches = (batch.adding(**{ORIGINAL_HASH: batch.array("content_hash")}) for batch in plain)
    return (_masked(batch, edits.masks, tally) for batch in _masking_problems(batches, tally, edits.masks))


def edited_conversations(unit: Unit, reading: Reading, tally: Tally) -> Iterator[Edited]:
    """Yield the records with every string in their fields masked, so that a chat template sees nothing else."""
    edits, interpreter = reading.edits, Interpreter(reading.options, tally, reading.chat_fields)
    assert edits
    records = _masking_problems(_filtered(unit, reading, edits, tally), tally, edits.masks)
    for batch in _batches(records, keep_fields=True):
        strings: list[str] = []
        owners: list[int] = []
        for number, (record, *_) in enumerate(batch):
            _map_strings(record.fields, partial(_noted, strings))
            owners += [number] * (len(strings) - len(owners))
        masked = mask_texts(Ragged.of_strings(strings), edits.masks)
        altered = {mask: {owners[row] for row in rows} for mask, rows in masked.rows.items()}
        replacements = iter(masked.texts.strings())
        labels = describe([record for record, *_ in batch], np.empty(0))
        ids, groups = (column.strings() for column in _masked_labels(labels, edits.masks))
        for number, (record, unmasked, original) in enumerate(batch):
            fields = _map_strings(record.fields, partial(next, replacements))
            edited = record._replace(fields=fields, id=ids[number], group=groups[number])
            if text := interpreter.text(edited):
                for mask, numbers in altered.items() if text != unmasked else ():  # not for other fields alone
                    tally.repair(record.source, MASKED.format(mask), int(number in numbers))
                yield edited, text, original


def _filtered(unit: Unit, reading: Reading, edits: Edits, tally: Tally) -> Iterator[Edited]:
    interpreter = Interpreter(reading.options, tally, reading.chat_fields)
    choose = edits.python and LoadedFilter(edits.python, partial(_hide, edits.masks))
    for record in read_records(unit, reading.options, tally, reading.chat_fields):
        if not (text := interpreter.text(record)):
            continue
        # A conversation is made from its fields afterwards, so the filter gets a copy of those.
        shown = record._replace(fields=_map_strings(record.fields, str)) if choose and reading.chat_fields else record
        if not (kept := choose(text, shown) if choose else text):
            tally.drop(record.source, PYTHON_FILTER, domain=record.domain)
            continue
        if kept != text:
            if reading.chat_fields:
                raise InputError(
                    f"{record.place}: with --chat, a --python-filter can keep or drop a conversation, and cannot "
                    "alter it. Return the text as it is, or None."
                )
            tally.repair(record.source, PYTHON_FILTER)
        yield record, kept, hashlib.sha256(text).digest()


def _batches(records: Iterator[Edited], *, keep_fields: bool) -> Iterator[list[Edited]]:
    if not keep_fields:  # they may be far larger than the text that a batch is measured by
        records = ((record._replace(fields={}), text, original) for record, text, original in records)
    return in_lots(records, BATCH_BYTES - 1, lambda edited: len(edited[1]) + _RECORD_BYTES)


def _documents(batch: Sequence[Edited]) -> Documents:
    records, texts, originals = zip(*batch, strict=True)
    text, hashes = Ragged.of_bytes(texts), Ragged.of_bytes(originals).data.reshape(-1, 32)
    return describe(records, text.sha256()).adding(text=text, **{ORIGINAL_HASH: hashes})


def _masked(documents: Documents, masks: Sequence[str], tally: Tally) -> Documents:
    if not masks:
        return documents
    text, altered = mask_texts(documents.ragged("text"), masks)
    hashes = documents.array("content_hash").copy()
    for mask, rows in altered.items():
        for source, count in count_sources(documents.array("source")[rows]).items():
            tally.repair(source, MASKED.format(mask), count)
    for row in set[int]().union(*altered.values()):
        hashes[row] = np.frombuffer(hashlib.sha256(text[row].data).digest(), np.uint8)
    ids, groups = _masked_labels(documents, masks)
    return documents.adding(text=text, content_hash=hashes, id=ids, group=groups)


def _masked_labels(documents: Documents, masks: Sequence[str]) -> tuple[Ragged, Ragged]:
    """Return the ids and the groups. A group becomes its hash, since one stand-in for all would join the groups."""
    groups = documents.ragged("group")
    if rows := set[int]().union(*mask_texts(groups, masks).rows.values()):
        named = (
            hashlib.sha256(name.data).hexdigest().encode() if row in rows else name.tobytes()
            for row, name in enumerate(groups)
        )
        groups = Ragged.of_bytes(list(named))
    return mask_texts(documents.ragged("id"), masks).texts, groups


def _masking_problems(items: Iterator[T], tally: Tally, masks: Sequence[str]) -> Iterator[T]:
    """A bad record's problem may quote it, and is stored whether it stops the run or is skipped."""
    try:
        yield from items
    except InputError as error:
        if (hidden := _hide(masks, str(error))) != str(error):
            raise InputError(hidden) from None  # its cause would be logged too
        raise
    tally.reword(partial(_hide, masks))


def _hide(masks: Sequence[str], message: str) -> str:
    return mask_strings([message], masks)[0]


def _noted(strings: list[str], string: str) -> str:
    strings.append(string)
    return string


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {_map_strings(key, change): _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(item, change) for item in value]
    if isinstance(value, bytes):  # some Parquet writers do not mark strings as such
        with suppress(UnicodeDecodeError):
            return change(value.decode()).encode()
    return change(value) if isinstance(value, str) else value
