"""The table of formats. A new format is one module here, an entry below, and a name in `options.InputFormat`."""

from collections.abc import Callable
from dataclasses import dataclass

from tokenmill.corpus.inputs import InputFile
from tokenmill.corpus.items import Reader
from tokenmill.corpus.readers import arrow, delimited, json_files, parquet, text, wet


@dataclass(frozen=True)
class Format:
    suffixes: tuple[str, ...]
    read: Reader
    counts: str = "line"
    """What a record's number counts."""
    can_share: Callable[[bytes], bool] = lambda head: False
    """Whether a file that starts with these bytes can be read by ranges."""


FORMATS = {
    "jsonl": Format(("jsonl", "ndjson", "jsonlines"), json_files.read_jsonl, can_share=json_files.can_share_jsonl),
    "json": Format(("json",), json_files.read_json, "record", json_files.can_share_json),
    "parquet": Format(("parquet", "pq"), parquet.read_parquet, "row", lambda head: head.startswith(b"PAR1")),
    "arrow": Format(("arrow", "arrows"), arrow.read_arrow, "row"),
    "wet": Format(("wet",), wet.read_wet, "record"),
    "csv": Format(("csv",), delimited.read_csv),
    "tsv": Format(("tsv", "tab"), delimited.read_tsv),
    "text": Format(text.SUFFIXES, text.read_text, can_share=text.can_share),
}

_BY_SUFFIX = {suffix: name for name, entry in FORMATS.items() for suffix in entry.suffixes}
_COMPRESSED = (".gz", ".gzip", ".zst", ".zstd", ".xz", ".bz2")


def uncompressed_name(name: str) -> str:
    """Return a file's name in lower case, without any suffix of compression."""
    name = name.lower()
    return name.rpartition(".")[0] if name.endswith(_COMPRESSED) else name


def format_of(name: str) -> str | None:
    """Return the format that a file's name implies: "A.JSONL.gz" gives "jsonl"."""
    name = uncompressed_name(name)
    _, dot, suffix = name.rpartition(".")
    if dot:
        return _BY_SUFFIX.get(suffix)
    return "text" if name in text.BARE_NAMES else None


def place_of(file: InputFile, number: int) -> str:
    return f"{file.location}, {FORMATS[file.format].counts} {number}"
