"""Listing and hashing a model's files, or any folder that is signed, where they lie."""

import os
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from tokenmill import progress
from tokenmill.errors import InputError
from tokenmill.io.cores import reading_threads
from tokenmill.io.files import expand_home
from tokenmill.io.hashing import sha256_file
from tokenmill.io.locations import is_url, redact

MAX_FILES = 100_000

NOT_THE_MODEL = (".git", ".gitattributes", ".github", ".gitignore", "model.sig")
"""What a repository or a signer puts at the top of a model's folder. OpenSSF's model-signing passes over the same."""


def local_place(given: str | os.PathLike[str]) -> Path:
    if is_url(os.fspath(given)):
        raise InputError(f"{redact(os.fspath(given))}: only local files are hashed. Download them, and give the path.")
    path = Path(os.path.normpath(expand_home(given).absolute()))
    if not os.fspath(given) or not path.exists():
        raise InputError(f"{os.fspath(given)!r}: no such file or folder. Check the path.")
    return path


def entries(folder: Path, passed_over: Collection[str] = (), above: str = "") -> Iterator[tuple[str, Path]]:
    """Yield the relative name and the path of all but folders. A link to a folder is yielded, and not entered."""
    for path in sorted(folder.iterdir()):
        if (name := above + path.name) in passed_over:
            continue
        if path.is_dir() and not path.is_symlink():
            yield from entries(path, passed_over, f"{name}/")
        else:
            yield name, path


def hash_files(paths: Mapping[str, Path]) -> dict[str, str]:
    """Return each file's SHA-256 by its name."""
    sizes = [path.stat().st_size for path in paths.values()]
    hashes = {}
    with progress.stage("Hashing", sum(sizes)) as advance, ThreadPoolExecutor(reading_threads()) as pool:
        for name, size, sha256 in zip(paths, sizes, pool.map(sha256_file, paths.values()), strict=True):
            hashes[name] = sha256
            advance(size)
    return hashes


def hash_checkpoint(place: Path) -> list[tuple[str, str, int]]:
    """Return the name, SHA-256 and size of each file of a checkpoint, which is a folder or one file."""
    paths = _files_of(place)
    before = _stamps(paths)
    hashes = hash_files(paths)
    after = _stamps(_files_of(place))
    if changed := sorted({name for name, _ in before.items() ^ after.items()}):
        raise InputError(f"{place}: {changed[0]} changed while it was hashed. Wait until the checkpoint is saved.")
    return [(name, sha256, before[name][0]) for name, sha256 in hashes.items()]


def _files_of(place: Path) -> dict[str, Path]:
    paths = dict(islice(entries(place, NOT_THE_MODEL), MAX_FILES + 1)) if place.is_dir() else {place.name: place}
    if not 0 < len(paths) <= MAX_FILES:
        problem = f"more than {MAX_FILES:,} files" if paths else "no files"
        raise InputError(f"{place} has {problem}. Give the folder of one checkpoint.")
    for path in paths.values():
        if not path.is_file():
            raise InputError(f"{path} is neither a file nor a link to one. Put the files there, or move it away.")
    return paths


def _stamps(paths: Mapping[str, Path]) -> dict[str, tuple[int, int]]:
    return {name: (status.st_size, status.st_mtime_ns) for name, path in paths.items() for status in [path.stat()]}
