"""A user's folder that holds a copy of a version, and is replaced as a whole by the next one."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from tokenmill.errors import InputError
from tokenmill.exports.options import RECORD_FILE
from tokenmill.io.files import fsync, read_json
from tokenmill.io.hashing import sha256_file
from tokenmill.io.leases import staging, sweep_staging
from tokenmill.storage.integrity import THREADS
from tokenmill.storage.lookups import holders
from tokenmill.storage.records import StoredFile, Version
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.delivery import check_destination, copy_files


class OwnFolder:
    """It is ours while each file in it is one that its export's record lists, or that a version of `kind` has had."""

    def __init__(self, registry: Registry, path: Path, kind: str) -> None:
        self._registry, self._path, self._kind = registry, path, kind
        self._hashes: dict[tuple[int, ...], str] = {}

    def check(self) -> dict[str, str]:
        """Return its files' hashes by name, or refuse a folder that is not ours to replace."""
        for folder in (self._path, self._path.parent):
            check_destination(folder, "the step")
        if os.path.ismount(self._path):
            raise InputError(f"{self._path} is a mount point, which cannot be replaced. Name a folder inside it.")
        listed, hashes = self._listed(), {}
        with ThreadPoolExecutor(THREADS) as pool:
            hashing = {}
            for path in self._path.rglob("*"):
                name = path.relative_to(self._path).as_posix()
                if path.is_symlink() or not (path.is_file() or path.is_dir()):
                    raise self._foreign(name)
                if path.is_file() and name in listed:
                    hashing[name] = pool.submit(self._hash, path)
                elif path.is_file():  # one at a time, so that a wrong folder is refused at its first file
                    hashes[name] = self._hash(path)
                    if not ((listed and name == RECORD_FILE) or self._is_registered(name, hashes[name])):
                        raise self._foreign(name)
            for name, future in hashing.items():
                hashes[name] = future.result()
                if hashes[name] != listed[name]:
                    raise self._foreign(name)
        return hashes

    def holds(self, versions: Sequence[Version]) -> bool:
        return self.check() == {file.name: file.sha256 for file in self._files(versions)}

    @contextmanager
    def staged(self, versions: Sequence[Version]) -> Iterator[Callable[[], Path | None]]:
        """Copy the versions of its kind beside it. Yield what puts them in its place, and returns it if it changed."""
        sweep_staging(self._path.parent)  # a run that was killed after its swap has left the old copy there
        if self.holds(versions):
            yield lambda: None
            return
        with staging(self._path.parent) as staged:
            copy_files(self._registry.store, self._files(versions), staged / "new")
            self.check()  # the copy may have taken long
            yield partial(self._swap, staged)

    def _files(self, versions: Sequence[Version]) -> list[StoredFile]:
        """Several versions get a subfolder each."""
        own = [version for version in versions if version.kind == self._kind]
        return [
            replace(file, name=f"{version.name}/{file.name}") if len(own) > 1 else file
            for version in own
            for file in version.artifact.files
        ]

    def _swap(self, staged: Path) -> Path:
        """A reader finds the old folder, for an instant none, and then the new one, but never a part of either."""
        with suppress(FileNotFoundError):
            self._path.rename(staged / "old")
        (staged / "new").rename(self._path)
        fsync(self._path.parent)
        return self._path

    def _listed(self) -> dict[str, str]:
        with suppress(InputError):
            match read_json(self._path / RECORD_FILE):
                case {"schema": str(schema), "files": dict(files)} if schema.startswith("tokenmill.export."):
                    return files
        return {}

    def _is_registered(self, name: str, sha256: str) -> bool:
        found = (each for each in holders(self._registry, sha256) if each.ref.startswith(f"{self._kind}/"))
        return any(PurePosixPath(each.file).name == PurePosixPath(name).name for each in found)

    def _hash(self, path: Path) -> str:
        """A run looks before its work and after it, and reads a file again only if it has been touched between."""
        status = path.stat()
        stamp = status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
        if stamp not in self._hashes:
            self._hashes[stamp] = sha256_file(path)
        return self._hashes[stamp]

    def _foreign(self, name: str) -> InputError:
        return InputError(
            f"{self._path} was left alone, since {name} in it is not as tokenmill wrote it. A pipeline replaces only "
            "its own earlier copy. Move that file away, or name another folder."
        )
