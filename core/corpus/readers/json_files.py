"""JSON Lines, and the choice between that and a JSON array: either may come under the other's suffix."""

import codecs
import re
from collections.abc import Callable, Iterator

from tokenmill.corpus import items
from tokenmill.corpus.blocks import read_blocks
from tokenmill.corpus.inputs import RANGE_BYTES, InputFile
from tokenmill.corpus.items import Bad, DamageError, Item, Lines, ReadRequest
from tokenmill.corpus.readers.json_arrays import read_values
from tokenmill.corpus.streams import count_line_breaks, is_plain_utf8, open_text

_ARRAY_OR_INDENTED = re.compile(rb"\s*+(\[\s*+\{|[\[{][ \t\r]*+\n|\[\]\s*+\Z)")
_OBJECT_ON_ONE_LINE = re.compile(rb"\s*+\{[^\n]*+(\Z|(?<=\})\n|(?<=\}[\r ])\n)")


def read_jsonl(file: InputFile, request: ReadRequest) -> Iterator[Item]:
    return _read(file, request, _jsonl_has_lines)


def read_json(file: InputFile, request: ReadRequest) -> Iterator[Item]:
    return _read(file, request, _json_has_lines)


def can_share_jsonl(head: bytes) -> bool:
    return is_plain_utf8(head) and _jsonl_has_lines(head.removeprefix(codecs.BOM_UTF8))


def can_share_json(head: bytes) -> bool:
    return is_plain_utf8(head) and _json_has_lines(head.removeprefix(codecs.BOM_UTF8))


def _jsonl_has_lines(head: bytes) -> bool:
    return not (_ARRAY_OR_INDENTED.match(head) or _has_mac_line_ends(head))


def _json_has_lines(head: bytes) -> bool:
    return bool(_OBJECT_ON_ONE_LINE.match(head)) and not _has_mac_line_ends(head)


def _has_mac_line_ends(head: bytes) -> bool:
    return b"\n" not in head and b"}\r" in head[:-1]


def _read(file: InputFile, request: ReadRequest, has_lines: Callable[[bytes], bool]) -> Iterator[Item]:
    if (part := request.part) is not None:
        return _split_lines(_range_chunks(file, part), file.ranges[part] + (2 if part else 1))
    try:
        head, chunks = open_text(file)
    except DamageError as error:
        return iter([error.at(1)])
    if not has_lines(head):
        return read_values(chunks, request)
    return _split_lines(chunks, 1)


def _range_chunks(file: InputFile, part: int) -> Iterator[bytes]:
    """Yield the lines that follow the range's line breaks. Range 0 also has the file's first line."""
    position, end = part * RANGE_BYTES, (part + 1) * RANGE_BYTES
    started = part == 0
    for block in read_blocks(file, position):  # a range is a whole number of blocks
        beyond, position = position >= end, position + len(block)
        first_break = block.find(b"\n") + 1
        if beyond and first_break:
            yield block[:first_break]
            return
        if started:
            yield block
        elif first_break:
            started = True
            yield block[first_break:]
        elif position >= end:
            return


def _split_lines(chunks: Iterator[bytes], number: int) -> Iterator[Item]:
    """Cut chunks at line breaks. A line past the limit is refused on reaching it, and then passed over unkept."""
    pending: list[bytes] = []
    size, skipping = 0, False
    try:
        for chunk in chunks:
            first_break = chunk.find(b"\n")
            size += first_break if first_break >= 0 else len(chunk)
            if size > items.MAX_RECORD_BYTES and not skipping:
                pending, skipping = [], True
                yield Bad(number, items.TOO_LARGE)
            if first_break < 0:
                pending += [] if skipping else [chunk]
                continue
            cut = chunk.rfind(b"\n") + 1
            whole = cut == len(chunk) and not pending and not skipping  # as a small file is: no copy is needed
            data = chunk if whole else b"".join([*pending, memoryview(chunk)[first_break if skipping else 0 : cut]])
            pending, size, skipping = [chunk[cut:]], len(chunk) - cut, False
            lines = Lines(number, 1 if cut == first_break + 1 else count_line_breaks(data), data)
            yield lines
            number += lines.total
    except DamageError as error:
        yield error.at(number)
        return
    if size and not skipping:
        yield Lines(number, 1, b"".join([*pending, b"\n"]))
