"""The documents that must go, and the file of `--exclude`, which has one document's SHA-256 on each line."""

import io
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tokenmill.arrays.documents import ORIGINAL_HASH, Documents, as_keys, is_among
from tokenmill.arrays.hash_sets import as_hashes
from tokenmill.arrays.ragged import Array
from tokenmill.cleaning.options import HASH_LIST_LIMIT
from tokenmill.corpus.discover import single_file
from tokenmill.corpus.inputs import InputFile
from tokenmill.corpus.items import DamageError
from tokenmill.corpus.scan import scan_file
from tokenmill.corpus.streams import open_text
from tokenmill.errors import InputError

_ENTRY = re.compile(
    r"""["']?(?:sha256:)?([0-9a-f]{64})["']?(?:[\s,;#](?!\W*(?:sha256:)?[0-9a-f]{64}\b).*)?""", re.IGNORECASE
)


@dataclass(frozen=True)
class Exclusions:
    """Sorted content hashes, under the reason for which their documents go. One that has both counts as excluded."""

    excluded: Array
    contaminated: Array

    @classmethod
    def of(cls, excluded: Array, matches: Iterable[Documents]) -> "Exclusions":
        """`matches` are tables of documents that hold benchmark text."""
        keys = [excluded[:0], *(as_keys(table.array("content_hash")) for table in matches)]
        return cls(excluded, np.sort(np.concatenate(keys)))

    def find(self, documents: Documents) -> dict[str, Array]:
        """Flag the documents that go, for each reason."""
        keys = as_keys(documents.array("content_hash"))
        excluded = is_among(keys, self.excluded)
        if ORIGINAL_HASH in documents.columns:
            excluded |= is_among(as_keys(documents.original_hashes), self.excluded)
        return {"excluded": excluded, "contaminated": is_among(keys, self.contaminated) & ~excluded}


def read_hashes(location: str | Path) -> Array:
    """Read such a file outside a run."""
    return read_exclusions(scan_file(single_file(str(location), "", HASH_LIST_LIMIT)))


def read_exclusions(file: InputFile) -> Array:
    """Return the distinct hashes, sorted, as uint8 [n, 32]. Comments and notes after a hash are passed over.

    A line that cannot be read always stops the run: skipping it would keep a document that had to go.
    """
    hashes = bytearray()
    for number, raw in enumerate(io.StringIO(_text_of(file), newline=None), 1):
        line = raw.strip()
        if entry := _ENTRY.fullmatch(line):
            hashes += bytes.fromhex(entry[1])
        elif line and not line.startswith("#"):
            raise InputError(
                f"{file.location}, line {number}: {json.dumps(line[:80])} is not one document's SHA-256. "
                "Write 64 hex digits on each line; `tokenmill find --text` prints them."
            )
    return as_hashes(np.unique(np.frombuffer(hashes, "S32")))


def _text_of(file: InputFile) -> str:
    data = bytearray()
    try:
        for chunk in open_text(file)[1]:
            data += chunk
            HASH_LIST_LIMIT.check(file.location, len(data))  # it may be compressed
    except DamageError as error:
        raise InputError(f"{file.location}: {error}") from error
    return data.decode(errors="replace")
