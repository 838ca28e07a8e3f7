"""The digest of all the source that a kernel can draw on: its own file, and what that imports from us, transitively."""

import hashlib
import re
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A pattern, since parsing these files would double the time to import them.
_IMPORT = re.compile(r"(?:from|import) tokenmill\b([\w.]*)(?: import (\([^)]*\)|.*))?")


@cache
def source_digest(path: Path) -> str:
    return hashlib.sha256(b"".join(sorted(_scan(source)[0] for source in sources_of(path)))).hexdigest()


def sources_of(path: Path) -> set[Path]:
    found, new = set[Path](), {path}
    while new:
        found |= new
        new = {imported for source in new for imported in _scan(source)[1]} - found
    return found


@cache
def _scan(path: Path) -> tuple[bytes, set[Path]]:
    """Return a file's hash and the files that it imports. In `from a import b`, b is a module or else a name in a."""
    source, imported = path.read_bytes(), set()
    for module, names in _IMPORT.findall(source.decode()):
        base = _PACKAGE.joinpath(*module.split("."))
        imported |= {_file_of(base / name) or _file_of(base) for name in re.findall(r"\w+", names) or [""]}
    return hashlib.sha256(source).digest(), {file for file in imported if file}


@cache
def _file_of(module: Path) -> Path | None:
    return next((file for file in (module / "__init__.py", module.with_suffix(".py")) if file.is_file()), None)
