"""CSV and TSV with a header, as programs and spreadsheets write them."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from tokenmill.corpus import items
from tokenmill.corpus.fields import same_name
from tokenmill.corpus.inputs import InputFile
from tokenmill.corpus.items import Bad, DamageError, Item, ReadRequest, Row, size_of
from tokenmill.corpus.streams import open_text

_TITLE_LINES = 10


def read_csv(file: InputFile, request: ReadRequest) -> Iterator[Item]:
    return _read(file, request, ",;\t|")


def read_tsv(file: InputFile, request: ReadRequest) -> Iterator[Item]:
    return _read(file, request, "\t,;|")


class _Lines:
    """The lines of a text, counted, with the size limit applied to the row being read."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._texts = codecs.iterdecode(chunks, "utf-8", "surrogateescape")
        self._pieces = io.StringIO()
        self.count = 0
        self.row_size = self.row_bytes = 0
        self.ended = False

    def unread(self) -> int | None:
        """Measure the text from the start of this row on."""
        return size_of(chain(self._pieces, self._texts), self.row_bytes)

    def bad_row(self, number: int, problem: str) -> Bad:
        """A stray quote makes one row of many lines, which may have been as many records."""
        size = self.row_bytes
        if self.count <= number:
            return Bad(number, problem)
        return Bad(number, problem, lambda: size, None if self.ended else self.count)

    def __iter__(self) -> Iterator[str]:
        pending: list[str] = []
        for text in self._texts:
            self._pieces = io.StringIO(text, newline="")
            for piece in self._pieces:
                if pending and pending[-1].endswith("\r") and piece != "\n":  # a chunk may end between CR and LF
                    yield self._join(pending)
                self.row_size += len(piece)
                self.row_bytes += len(piece if piece.isascii() else piece.encode(errors="surrogateescape"))
                if self.row_size > items.MAX_RECORD_BYTES:
                    raise DamageError(f"a quote is never closed, or {items.TOO_LARGE}", self.unread)
                pending.append(piece)
                if piece.endswith("\n"):
                    yield self._join(pending)
        if pending:
            yield self._join(pending)
        self.ended = True

    def _join(self, pending: list[str]) -> str:
        line = "".join(pending)
        pending.clear()
        self.count += 1
        return line


def _read(file: InputFile, request: ReadRequest, delimiters: str) -> Iterator[Item]:
    """Yield records numbered by the line on which they start."""
    csv.field_size_limit(max(csv.field_size_limit(), items.MAX_RECORD_BYTES))
    number = 1
    try:
        head, chunks = open_text(file)
        title_lines, delimiter = _find_header(head, delimiters, request.text_fields)
        lines = _Lines(chunks)
        rows = csv.reader(islice(lines, title_lines, None), delimiter=delimiter, strict=True)
        header: list[str] = []
        while True:
            number, lines.row_size, lines.row_bytes = max(lines.count, title_lines) + 1, 0, 0
            try:
                cells = next(rows)
            except StopIteration:
                return
            except csv.Error as error:
                problem = f"a quote is out of place, or the row is cut short ({error}). Correct the row."
                yield lines.bad_row(number, problem)
                continue
            if not header:
                header = _header(cells, lines)
            elif any(map(str.strip, cells)) or len(cells) == len(header) == 1:  # spreadsheets add rows of empty cells
                yield _row(number, header, cells, lines)
    except DamageError as error:
        yield error.at(number)


def _find_header(head: bytes, delimiters: str, text_fields: Sequence[str]) -> tuple[int, str]:
    """Return the number of lines above the header, and the delimiter.

    The header is the first line that names the text field, if only titles (one cell each) are above it. Failing that,
    it is the first line, with the delimiter that cuts it into most cells.
    """
    lines = list(islice(io.StringIO(head[: 1 << 16].decode(errors="replace"), newline=""), _TITLE_LINES))
    if lines and (declared := re.fullmatch(r'"?sep=([^"\r\n])"?\s*', lines[0])):  # Excel's own convention
        return 1, declared[1]
    for number, line in enumerate(lines):
        cells = {mark: [cell.strip() for cell in next(csv.reader([line], delimiter=mark))] for mark in delimiters}
        for mark in delimiters:
            if any(same_name(cell, name) for cell in cells[mark] for name in text_fields):
                above = csv.reader(lines[:number], delimiter=mark)
                if all(sum(map(bool, row)) < min(2, len(cells[mark])) for row in above):
                    return number, mark
    first = next((line for line in lines if line.strip()), "")
    return 0, max(delimiters, key=first.count)


def _header(cells: list[str], lines: _Lines) -> list[str]:
    names = [cell.strip() for cell in cells]
    if any(map(items.UNDECODED.search, names)):
        raise DamageError(items.NOT_UTF8, lines.unread)
    named = [name for name in names if name]
    if len(set(named)) < len(named):
        raise DamageError("the header names a column twice. Rename one of them.", lines.unread)
    while names and not names[-1]:
        names.pop()
    return names


def _row(number: int, header: list[str], cells: list[str], lines: _Lines) -> Item:
    if len(cells) < len(header) or any(cells[len(header) :]):
        return lines.bad_row(
            number,
            f"the row has {len(cells)} cells and the header {len(header)}. Complete the row, "
            "or put quotes around text that holds the delimiter or a line break.",
        )
    if any(not cell.isascii() and items.UNDECODED.search(cell) for cell in cells):
        return Bad(number, items.NOT_UTF8)
    return Row(number, dict(zip(header, cells, strict=False)))
