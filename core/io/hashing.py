"""Identity by content: hashes of files, of settings, and of whole artifacts."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path


def canonical_json(value: object) -> bytes:
    """Serialise with sorted keys and no spaces. Raises on a value with no stable form, such as a set or NaN."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def fingerprint(value: object) -> str:
    """Return the hex SHA-256 of a JSON value."""
    return hashlib.sha256(canonical_json(value)).hexdigest()


def sha256_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def artifact_digest(files: Mapping[str, str]) -> str:
    """Return "sha256:HEX" for an artifact, given each file's relative name and hex SHA-256."""
    return "sha256:" + fingerprint(dict(files))


def hash_folder(folder: Path) -> dict[str, str]:
    """Return each file's relative name and hex SHA-256."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): sha256_file(path) for path in paths}
