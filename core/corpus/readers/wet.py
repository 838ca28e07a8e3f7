"""Common Crawl's WET: a WARC file whose conversion records hold the text of one page each."""

import io
from collections.abc import Iterator
from typing import Any

from tokenmill.corpus import items
from tokenmill.corpus.inputs import InputFile
from tokenmill.corpus.items import Bad, DamageError, Item, ReadRequest, Row
from tokenmill.corpus.streams import open_text

_LINE_BYTES = 1 << 20
_NO_TEXT = "this WARC file has no conversion record, so it is not WET. Give the .wet file, or extract the pages' text."


class _Stream:
    """The chunks as a file for warcio. It reads no further than it is asked to, so damage spoils no earlier record."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._chunk = io.BytesIO()
        self.taken = 0
        """The bytes read of this record."""

    def _pieces(self, size: int, *, line: bool = False) -> Iterator[bytes]:
        while size > 0:
            if piece := self._chunk.readline(size) if line else self._chunk.read(size):
                self.taken += len(piece)
                size = 0 if line and piece.endswith(b"\n") else size - len(piece)
                yield piece
            elif (chunk := next(self._chunks, None)) is None:
                return
            else:
                self._chunk = io.BytesIO(chunk)

    def read(self, size: int) -> bytes:
        return b"".join(self._pieces(size))

    def readline(self) -> bytes:
        if self.taken > items.MAX_RECORD_BYTES:  # headers without end
            raise self.broken(items.TOO_LARGE)
        return b"".join(self._pieces(_LINE_BYTES, line=True))

    def broken(self, problem: str) -> DamageError:
        """Give up on the file from this record on."""
        return DamageError(problem, self._unread)

    def _unread(self) -> int | None:
        try:
            return self.taken + len(self._chunk.read()) + sum(map(len, self._chunks))
        except DamageError:
            return None


def read_wet(file: InputFile, request: ReadRequest) -> Iterator[Item]:
    """Yield records numbered by their place among all of the file's, whatever their type."""
    number, types = 1, set()
    try:
        for headers, body in _records(_Stream(open_text(file)[1])):
            types.add(kind := headers.get_header("WARC-Type"))
            if kind == "conversion":
                yield _page(number, headers, body, request.text_fields[0])
            number += 1
    except DamageError as error:
        yield error.at(number)
        return
    if "conversion" not in types and types - {"warcinfo"}:
        yield Bad(1, _NO_TEXT, lambda: file.size)


def _records(stream: _Stream) -> Iterator[tuple[Any, bytes]]:
    """warcio's own iterator takes a record that is cut short, or has a wrong length, for a whole one."""
    from warcio.exceptions import ArchiveLoadFailed
    from warcio.recordloader import ArcWarcRecordLoader

    loader = ArcWarcRecordLoader()
    while line := stream.readline():
        if line.strip():
            try:
                record = loader.parse_record_stream(stream, line, "warc", no_record_parse=True)
            except ArchiveLoadFailed:
                raise stream.broken("no WARC record starts here. Download or copy the file again.") from None
            if (record.length or 0) > items.MAX_RECORD_BYTES:
                raise stream.broken(items.TOO_LARGE)
            body = record.raw_stream.read(record.length or 0)
            if record.length is None or stream.read(4) != b"\r\n\r\n":
                raise stream.broken(
                    "the record is cut short, or its Content-Length is wrong, as after a change of line ends or "
                    "encoding. Download or copy the file again."
                )
            yield record.rec_headers, body
        stream.taken = 0


def _page(number: int, headers: Any, body: bytes, text_field: str) -> Item:
    try:
        text = body.decode()
    except UnicodeDecodeError:
        return Bad(number, "the page is not UTF-8 text. Correct or remove the record.")
    languages = headers.get_header("WARC-Identified-Content-Language", "").replace(",", " ").split()
    fields = {
        "id": headers.get_header("WARC-Record-ID"),
        "url": headers.get_header("WARC-Target-URI"),
        "date": headers.get_header("WARC-Date"),
        "language": languages[0] if languages else None,
        "languages": languages or None,
    }
    return Row(number, {text_field: text, **fields})
