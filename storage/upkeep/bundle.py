"""Versions in transit: their rows, checked on arrival, and the one-file form of both rows and files.

A bundle is a plain tar file of record.json, record.sha256 and objects/ab/abcd…. It is never unpacked: members are
looked up by the hashes that the record names, so no name inside it becomes a path.
"""

import hashlib
import io
import json
import os
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tokenmill import progress
from tokenmill.errors import CheckError, InputError
from tokenmill.io.files import atomic_file
from tokenmill.storage.db.portable import Tables
from tokenmill.storage.records import StoredFile
from tokenmill.storage.store.base import object_key

SCHEMA = "tokenmill.bundle.v1"
MAX_RECORD_BYTES = 2 * 10**9

_TAR_ERRORS = (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError)


@dataclass(frozen=True)
class Bundle:
    """Rows, and a way to read each file by its hash. `origin` names the source in messages."""

    origin: str
    tables: Tables
    open: Callable[[str], IO[bytes]]

    def copy(self, file: StoredFile, target: IO[bytes]) -> None:
        """Copy a file out, checking its size and hash."""
        digest, size = hashlib.sha256(), 0
        try:
            with self.open(file.sha256) as source:
                while size <= file.size and (block := source.read(8 << 20)):
                    digest.update(block)
                    size += target.write(block)
        except (FileNotFoundError, tarfile.TarError):
            size = -1
        if size != file.size or digest.hexdigest() != file.sha256:
            raise self.refusal(f"{file.name} (sha256 {file.sha256[:12]}) is {'missing' if size < 0 else 'damaged'}")

    def refusal(self, problem: str) -> CheckError:
        return CheckError(f"{self.origin}: {problem}. Nothing was registered. Audit the source, and copy it again.")


def write_bundle(bundle: Bundle, path: Path) -> None:
    record = json.dumps({"schema": SCHEMA, "tables": bundle.tables.rows}, sort_keys=True).encode()
    files = bundle.tables.stored_files().values()
    with (
        atomic_file(path) as temporary,
        temporary.open("wb") as out,
        progress.stage("Bundling", sum(file.size for file in files)) as advance,
    ):
        for name, data in (("record.json", record), ("record.sha256", hashlib.sha256(record).hexdigest().encode())):
            with _member(out, name, len(data)):
                out.write(data)
        for file in files:
            with _member(out, object_key(file.sha256), file.size):
                bundle.copy(file, out)
            advance(file.size)
        out.write(bytes(2 * tarfile.BLOCKSIZE))


@contextmanager
def _member(out: IO[bytes], name: str, size: int) -> Iterator[None]:
    """Frame a tar member, whose bytes the caller writes so that it can hash them on the way."""
    header = tarfile.TarInfo(name)
    header.size = size
    out.write(header.tobuf())
    yield
    out.write(bytes(-size % tarfile.BLOCKSIZE))


class _TarReader(io.BufferedReader):
    """tarfile believes the sizes in a header: it would set aside that much memory, or walk backward for ever."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self._size = os.fstat(self.fileno()).st_size

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size and min(size, self._size))

    def regular_members(self, archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
        for member in archive:
            if member.size < 0 or not member.offset_data <= archive.offset <= self._size:
                raise tarfile.ReadError(member.name)
            if member.isreg() and not member.issparse():
                yield member


def is_bundle(path: Path) -> bool:
    try:
        with _TarReader(path) as file, tarfile.TarFile(fileobj=file) as archive:
            return (first := archive.next()) is not None and first.name == "record.json"
    except (*_TAR_ERRORS, OSError):
        return False


@contextmanager
def read_bundle(path: Path, origin: str) -> Iterator[Bundle]:
    with _TarReader(path) as file:
        try:
            archive = tarfile.TarFile(fileobj=file)
        except _TAR_ERRORS:
            raise InputError(f"{origin} is not a bundle. Give a file from `tokenmill push`, uncompressed.") from None
        try:
            members = {member.name: member for member in file.regular_members(archive)}
        except _TAR_ERRORS:
            raise CheckError(f"{origin} is cut short or damaged. Nothing was registered. Copy it again.") from None

        def open_member(name: str) -> IO[bytes]:
            if name not in members:
                raise FileNotFoundError(name)
            return archive.extractfile(members[name]) or io.BytesIO()

        if not {"record.json", "record.sha256"} <= members.keys():
            raise InputError(f"{origin} is not a bundle: it has no record.json. Give a file from `tokenmill push`.")
        if members["record.json"].size > MAX_RECORD_BYTES:
            raise InputError(f"{origin}: its record is over {MAX_RECORD_BYTES:,} bytes. Push fewer versions at once.")
        tables = _parse_record(open_member("record.json").read(), open_member("record.sha256").read(64), origin)
        yield Bundle(origin, tables, lambda sha256: open_member(object_key(sha256)))


def _parse_record(data: bytes, sha256: bytes, origin: str) -> Tables:
    if hashlib.sha256(data).hexdigest().encode() != sha256:
        raise CheckError(f"{origin}: record.json is damaged. Nothing was registered. Copy the bundle again.")
    try:
        content = json.loads(data)
    except (ValueError, RecursionError):
        content = None
    match content:
        case {"schema": found, "tables": dict(tables)} if found == SCHEMA:
            return Tables(tables)
    raise InputError(f"{origin}: not a {SCHEMA} bundle. If a newer tokenmill wrote it, upgrade.")
