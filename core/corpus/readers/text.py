"""Plain text and source files: one document each, with its line ends as they are."""

from collections.abc import Iterator

from tokenmill.corpus import items
from tokenmill.corpus.inputs import InputFile
from tokenmill.corpus.items import Bad, DamageError, Item, ReadRequest, Row
from tokenmill.corpus.streams import open_text

_PROSE = "txt text md markdown mdx rst adoc org tex bib log srt vtt html htm xhtml xml pod texi"
_SETTINGS = "yaml yml toml ini cfg conf properties proto graphql cmake mk gradle tf nix diff patch"
_SOURCE = (
    "py pyi pyx c h cc cpp cxx hh hpp hxx cu cuh cs java kt kts scala groovy go rs swift m mm js mjs cjs jsx ts tsx "
    "vue svelte css scss less rb php pl pm lua r jl dart zig nim d f f90 pas asm s sh bash zsh fish ps1 bat sql "
    "hs ml mli fs ex exs erl clj lisp lsp el scm rkt tcl vim v sv vhd vhdl sol lean thy agda smt2"
)
SUFFIXES = tuple(f"{_PROSE} {_SETTINGS} {_SOURCE}".split())
BARE_NAMES = frozenset({"readme", "license", "licence", "copying", "notice", "changelog", "makefile", "dockerfile"})

_CONTROLS = bytes([*range(8), *range(14, 27), *range(28, 32)])  # all but those of terminals and page layout


def read_text(file: InputFile, request: ReadRequest) -> Iterator[Item]:
    try:
        yield _document(*open_text(file), request.text_fields[0])
    except DamageError as error:
        yield Bad(1, str(error))


def _document(head: bytes, chunks: Iterator[bytes], field: str) -> Item:
    if _is_binary(head[:512]):
        return Bad(1, "this is a binary file, not text. Remove it from the corpus, or give it its true suffix.")
    pieces, size = [], 0
    for chunk in chunks:
        size += len(chunk)
        if size > items.MAX_RECORD_BYTES:
            return Bad(1, f"a text file is one document, and {items.TOO_LARGE}")
        pieces.append(chunk)
    data = b"".join(pieces)
    try:
        return Row(1, {field: data.decode()})
    except UnicodeDecodeError as error:
        return Bad(data.count(b"\n", 0, error.start) + 1, f"binary data, or at least {items.NOT_UTF8}")


def _is_binary(head: bytes) -> bool:
    """A stray NUL is text; a start that is one tenth control characters is not."""
    controls = len(head) - len(head.translate(None, _CONTROLS))
    return controls >= 8 and controls >= len(head) // 10
