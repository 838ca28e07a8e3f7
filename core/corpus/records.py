"""Parsed records: filtered, labelled, and given a text, whatever format they came in."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.corpus.conversations import conversation_text
from tokenmill.corpus.domains import canonical_domain
from tokenmill.corpus.fields import MISSING, Fields, as_label, find
from tokenmill.corpus.inputs import InputFile
from tokenmill.corpus.items import Bad, Row
from tokenmill.corpus.messages import BadConversation
from tokenmill.corpus.options import ChatFields, ReadOptions
from tokenmill.corpus.readers import place_of
from tokenmill.corpus.readers.json_records import kind_of
from tokenmill.corpus.supervision import LABELLED_FALSE, REJECTED_UNUSED, supervise
from tokenmill.corpus.tally import EMPTY, FILTERED, LONE_SURROGATE, MISSING_FIELD, Tally, Unread
from tokenmill.corpus.where import Filter
from tokenmill.errors import InputError


class Record(NamedTuple):
    file: InputFile
    number: int
    fields: Fields
    domain: str
    group: str
    id: str

    @property
    def source(self) -> str:
        """The hex SHA-256 of its file."""
        return self.file.sha256

    @property
    def place(self) -> str:
        return place_of(self.file, self.number)


def describe(records: Sequence[Record], content_hashes: Array) -> Documents:
    """Return the standard columns of `Documents` for these records."""
    return Documents(
        {
            "content_hash": content_hashes,
            "domain": Ragged.of_strings([record.domain for record in records]),
            "group": Ragged.of_strings([record.group for record in records]),
            "id": Ragged.of_strings([record.id for record in records]),
            "source": sources_of([record.file for record in records]),
            "record": np.array([record.number for record in records], np.int64),
        }
    )


def sources_of(files: Sequence[InputFile]) -> Array:
    """Return the files' hashes as uint8 [n, 32]."""
    return np.frombuffer(bytearray.fromhex("".join([file.sha256 for file in files])), np.uint8).reshape(-1, 32)


def reject(record: Record, problem: str, options: ReadOptions, tally: Tally) -> None:
    """Stop at a bad record, or count and list it. `problem` ends with the remedy."""
    _reject(record.file, Bad(record.number, problem), options, tally)


def _reject(file: InputFile, bad: Bad, options: ReadOptions, tally: Tally) -> None:
    if options.on_bad_record == "fail":
        message = f"{place_of(file, bad.number)}: {bad.problem} (--on-bad-record skip leaves such records out.)"
        if file.format in ("json", "csv", "tsv") and bad.number <= 2:
            message += f" If this is no data but part of a folder of source, add --ignore 'FOLDER/**/*.{file.format}'."
        raise InputError(message)
    tally.skip(file.sha256, bad.number, bad.problem)
    if bad.unread:
        tally.unread.append(Unread(file.sha256, bad.number, bad.problem, bad.last, bad.unread()))


class Interpreter:
    """Applies the reading options to one item after another, and keeps the tally."""

    def __init__(self, options: ReadOptions, tally: Tally, chat_fields: ChatFields = None) -> None:
        self._options = options
        self._chat_fields = chat_fields
        self._tally = tally
        self._filter = Filter(options.where)
        self._text_fields = options.text_fields

    def record(self, file: InputFile, item: Row | Bad) -> Record | None:
        """Count an item as read. Return None if it is bad, filtered out, or an answer that is labelled false."""
        options = self._options
        self._tally.read(file.sha256)
        if isinstance(item, Bad):
            _reject(file, item, options, self._tally)
            return None
        fields = item.fields
        if options.where and not self._passes(file, item):
            return None
        if item.repaired:
            self._tally.repair(file.sha256, LONE_SURROGATE)
        domain = self._label(file, fields, "domain", options.domain_field)
        group = self._label(file, fields, "group", options.group_field)
        name = self._label(file, fields, "id", options.id_field) if options.id_field else as_label(find(fields, "id"))
        domain = canonical_domain(domain) if domain else file.domain
        kept = self._supervised(file, item, domain, self._chat_fields) if self._chat_fields else fields
        return None if kept is None else Record(file, item.number, kept, domain, group, name)

    def text(self, record: Record) -> bytes | None:
        """Return the record's text as UTF-8, or None if it is bad or empty."""
        try:
            text = self._find_text(record.fields)
        except ValueError as error:
            reject(record, str(error), self._options, self._tally)
            return None
        if not text:
            self._tally.drop(record.source, EMPTY)
        return text.encode() or None

    def _passes(self, file: InputFile, row: Row) -> bool:
        for name in self._filter.lacking(row.fields):
            self._tally.lack(file.sha256, name)
        try:
            if self._filter.accepts(row.fields):
                return True
            self._tally.drop(file.sha256, FILTERED)
        except ValueError as error:
            _reject(file, Bad(row.number, str(error)), self._options, self._tally)
        return False

    def _supervised(self, file: InputFile, row: Row, domain: str, names: tuple[str, str]) -> Fields | None:
        try:
            fields, is_preference = supervise(row.fields, *names, columnar=file.format in ("parquet", "arrow"))
        except BadConversation as error:
            _reject(file, Bad(row.number, str(error)), self._options, self._tally)
            return None
        if fields is None:
            self._tally.drop(file.sha256, LABELLED_FALSE, domain=domain)
        elif is_preference:
            self._tally.repair(file.sha256, REJECTED_UNUSED)
        return fields

    def _label(self, file: InputFile, fields: Fields, role: str, name: str | None) -> str:
        if name is None:
            return ""
        label = as_label(find(fields, name))
        if not label:
            self._tally.repair(file.sha256, MISSING_FIELD[role])
        return label

    def _find_text(self, fields: Fields) -> str:
        if self._chat_fields and (text := conversation_text(fields, *self._chat_fields)) is not None:
            return text
        for name in self._text_fields:
            value = find(fields, name)
            if isinstance(value, str):
                return value
            if isinstance(value, bytes):  # some Parquet writers do not mark strings as such
                return _decode(value, name)
            if value is not MISSING:
                raise ValueError(f'"{name}" is {kind_of(value)}, not text. Correct or remove the record.')
        if self._options.text_field is None and (text := conversation_text(fields)) is not None:
            return text
        raise ValueError(_no_text(fields, self._text_fields[0]))


def _decode(value: bytes, name: str) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise ValueError(f'"{name}" holds binary data, not text. Correct or remove the record.') from None


def _no_text(fields: Fields, name: str) -> str:
    def quoted(key: str) -> str:
        return json.dumps(key[:40], ensure_ascii=False)

    found = ", ".join(map(quoted, list(fields)[:12])) or "no fields"
    strings = [key for key, value in fields.items() if isinstance(value, str)]
    if not strings:
        return f'no "{name}" field (found {found}). Name the field with --text-field, or leave the file out.'
    longest = max(strings, key=lambda key: len(fields[key]))
    return f'no "{name}" field (found {found}). Name the field, as in --text-field {quoted(longest)}.'
