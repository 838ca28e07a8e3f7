"""Plain text and source files: one document each, with its line ends as they are, unless the file is to be split."""

from collections.abc import Iterator

import numpy as np

from tokenmill.arrays.ragged import Ragged, offsets_of
from tokenmill.corpus import items
from tokenmill.corpus.inputs import InputFile
from tokenmill.corpus.items import Bad, DamageError, Item, ReadRequest, Row, Texts
from tokenmill.corpus.streams import first_bad_byte, is_plain_utf8, open_text, with_line_feeds

_PROSE = "txt text md markdown mdx rst adoc org tex bib log srt vtt html htm xhtml xml pod texi"
_SETTINGS = "yaml yml toml ini cfg conf properties proto graphql cmake mk gradle tf nix diff patch"
_SOURCE = (
    "py pyi pyx c h cc cpp cxx hh hpp hxx cu cuh cs java kt kts scala groovy go rs swift m mm js mjs cjs jsx ts tsx "
    "vue svelte css scss less rb php pl pm lua r jl dart zig nim d f f90 pas asm s sh bash zsh fish ps1 bat sql "
    "hs ml mli fs ex exs erl clj lisp lsp el scm rkt tcl vim v sv vhd vhdl sol lean thy agda smt2"
)
SUFFIXES = tuple(f"{_PROSE} {_SETTINGS} {_SOURCE}".split())
BARE_NAMES = frozenset({"readme", "license", "licence", "copying", "notice", "changelog", "makefile", "dockerfile"})

HOW_TO_SPLIT = "To split a .txt file into many, add --text-mode line, --text-mode paragraph or --text-separator STRING."

_STRING_BYTES = 1 << 20  # a longer document stays UTF-8, which a string can take four times the memory of
_CONTROLS = bytes([*range(8), *range(14, 27), *range(28, 32)])  # all but those of terminals and page layout


def read_text(file: InputFile, request: ReadRequest) -> Iterator[Item]:
    field = request.text_fields[0]
    try:
        if file.form.mode == "file":
            yield _document(_text_chunks(file), field)
            return
        from tokenmill.corpus.readers import split_text  # here, since the table of formats must not import Numba

        if request.part is None:
            yield from split_text.split(with_line_feeds(_text_chunks(file)), file.form, field)
        else:
            yield from split_text.read_range(file, request.part, field)
    except DamageError as error:
        yield Bad(1, str(error)) if file.form.mode == "file" else error.at(1)


def can_share(head: bytes) -> bool:
    return is_plain_utf8(head) and not _is_binary(head[:512])


def _text_chunks(file: InputFile) -> Iterator[bytes]:
    head, chunks = open_text(file)
    if _is_binary(head[:512].replace(file.form.separator.encode(), b"")):
        raise DamageError("this is a binary file, not text. Remove it from the corpus, or give it its true suffix.")
    return chunks


def _document(chunks: Iterator[bytes], field: str) -> Item:
    data = bytearray()
    for chunk in chunks:
        if len(data) + len(chunk) > items.MAX_RECORD_BYTES:
            limit = f"larger than the limit of {items.MAX_RECORD_BYTES >> 20} MiB"
            return Bad(1, f"a text file is one document, and this one is {limit}. {HOW_TO_SPLIT}")
        data += chunk
    if len(data) > _STRING_BYTES and first_bad_byte(data) is None:
        return Texts(field, np.ones(1, np.int64), Ragged(np.frombuffer(data, np.uint8), offsets_of([len(data)])))
    try:
        return Row(1, {field: data.decode()})
    except UnicodeDecodeError as error:
        return Bad(data.count(b"\n", 0, error.start) + 1, f"binary data, or at least {items.NOT_UTF8}")


def _is_binary(head: bytes) -> bool:
    """A stray NUL is text; a start that is one tenth control characters is not."""
    controls = len(head) - len(head.translate(None, _CONTROLS))
    return controls >= 8 and controls >= len(head) // 10
