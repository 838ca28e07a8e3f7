"""Which tokenizers a tokenizer was grown from. Their ids mean the same in it, so it can read their shards."""

from collections.abc import Sequence
from pathlib import Path

from tokenmill.errors import CheckError
from tokenmill.io.files import read_json, write_json
from tokenmill.tokenizer.formats.names import ANCESTORS_FILE

_SCHEMA = "tokenmill.ancestors.v1"


def read_ancestors(folder: Path) -> list[str]:
    """Return the ancestors' digests, oldest first."""
    path = folder / ANCESTORS_FILE
    if not path.is_file():
        return []
    match read_json(path):
        case {"schema": schema, "ancestors": [*digests]} if schema == _SCHEMA:
            return list(map(str, digests))
    raise CheckError(f"{path}: not a {_SCHEMA} file. Restore it, or upgrade if a newer tokenmill wrote it.")


def write_ancestors(folder: Path, digests: Sequence[str]) -> None:
    write_json(folder / ANCESTORS_FILE, {"schema": _SCHEMA, "ancestors": list(digests)})
