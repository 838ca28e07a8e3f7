"""What local and remote listings share: a file that is found but not yet hashed, and the parts of a pattern."""

import re
from typing import TYPE_CHECKING, NamedTuple

from tokenmill.corpus.inputs import InputFile, TextForm

if TYPE_CHECKING:
    from tokenmill.io.downloads import WebFile

MAGIC = re.compile(r"[*?\[]")


class Found(NamedTuple):
    address: str
    format: str | None
    """None for a file that is not read."""
    domain: str
    size: int
    version: str | None = None
    """A remote object's version id or ETag, which changes with its content."""
    below: str = ""
    """The path below the corpus, from which `discover` tells what is hidden or ignored. Empty if named outright."""
    form: TextForm = TextForm()
    origin: "WebFile | None" = None
    reason: str | None = None
    """Why it is not read."""

    def hashed(self, sha256: str, checksums: bytes = b"", ranges: tuple[int, ...] = ()) -> InputFile:
        assert self.format
        return InputFile(
            self.address, self.format, self.domain, sha256, self.size, checksums, ranges, self.form, origin=self.origin
        )


def fixed_part(pattern: str) -> str:
    """Return the folder above a pattern's first wildcard, or the whole if it has none."""
    magic = MAGIC.search(pattern)
    return pattern[: pattern.rfind("/", 0, magic.start()) + 1] if magic else pattern
