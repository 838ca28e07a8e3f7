"""Which files `--encoding`, `--text-mode` and `--text-separator` apply to, and when to suggest the last two."""

import heapq
from collections.abc import Container, Iterable, Sequence
from itertools import compress
from operator import attrgetter

from tokenmill.corpus.found import Found
from tokenmill.corpus.inputs import InputFile, TextForm
from tokenmill.corpus.items import DamageError
from tokenmill.corpus.options import SourceOptions
from tokenmill.corpus.readers import format_of, uncompressed_name
from tokenmill.corpus.readers.text import HOW_TO_SPLIT
from tokenmill.corpus.remote import name_in
from tokenmill.corpus.streams import count_line_breaks, open_text, with_line_feeds
from tokenmill.corpus.tally import Tally
from tokenmill.io.spread import HERE, Spread

_DECODED_FORMATS = frozenset({"jsonl", "json", "csv", "tsv", "text"})
LARGE_BYTES, MANY_LINES, _FILES_LOOKED_AT = 1 << 20, 500, 10


def is_plain_text(file: Found | InputFile) -> bool:
    """True of .txt, .text and what only `--input-format` makes text; not of source code or markup."""
    if file.format != "text":
        return False
    name = uncompressed_name(name_in(file.address))
    return name.endswith((".txt", ".text")) or format_of(name) != "text"


def with_forms(files: list[Found], sources: SourceOptions) -> list[Found]:
    """Give the settings only to the files that they apply to, so that the units of the others stay as they are."""
    plain = sources.text_form
    if plain == TextForm():
        return files
    other = TextForm(plain.encoding)
    return [
        found._replace(form=plain if is_plain_text(found) else other) if found.format in _DECODED_FORMATS else found
        for found in files
    ]


def splitting_warnings(
    files: Iterable[InputFile], sources: SourceOptions, unread: Container[str] = (), spread: Spread = HERE
) -> list[str]:
    """Warn of text files that look like many documents. Those whose addresses are in `unread` are not opened."""
    plain = list(filter(is_plain_text, files))
    if sources.text_form.mode != "file" and not plain:
        return [
            "No file was split: --text-mode and --text-separator apply only to .txt and .text files, "
            "and to those that --input-format text names."
        ]
    if sources.text_mode or sources.text_separator:
        return []
    largest = heapq.nlargest(_FILES_LOOKED_AT, plain, attrgetter("size", "address"))
    smaller = [file for file in largest if file.size < LARGE_BYTES and file.address not in unread]
    long = [file for file in largest if file.size >= LARGE_BYTES]
    long += compress(smaller, spread.each(_has_many_lines, smaller))
    if not long:
        return []
    names = ", ".join(file.location for file in long[:3]) + (" and more" if len(long) > 3 else "")
    return [f"A long text file is read as one document: {names}. {HOW_TO_SPLIT} If one is right, add --text-mode file."]


def _has_many_lines(file: InputFile) -> bool:
    try:
        head = next(with_line_feeds([open_text(file)[0]]))
    except DamageError:  # the reader reports it
        return False
    return len(head) >= LARGE_BYTES or count_line_breaks(head) >= MANY_LINES


def unsplit_warnings(files: Iterable[InputFile], tally: Tally) -> list[str]:
    """Warn of a separator that divided nothing, which is most often one that the shell has changed."""
    counts = [tally.per_file[file.sha256]["read"] for file in files if file.form.separator]
    if not counts or max(counts) > 1:
        return []
    return ["--text-separator divided no file, so each is one document. Check its spelling, and put it in quotes."]


def empty_split_advice(files: Sequence[InputFile]) -> str:
    """Explain an empty split, if most of the corpus is plain text that was not split."""
    whole = sum(file.size for file in files if file.form.mode == "file" and is_plain_text(file))
    mostly = 2 * whole > sum(file.size for file in files)
    return f"Each text file was read as one document. {HOW_TO_SPLIT}" if mostly else ""
