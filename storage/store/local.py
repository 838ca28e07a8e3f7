"""A store in a local or shared folder. An artifact's folder is made of hard links, so it costs no space."""

import errno
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from tokenmill.io.files import fsync
from tokenmill.io.hashing import sha256_file
from tokenmill.io.leases import discard
from tokenmill.io.sharing import make_folder
from tokenmill.io.spread import HERE, Spread
from tokenmill.storage.records import Artifact, StoredFile
from tokenmill.storage.store.base import Store, damaged, folder_key, object_key

_READ_ONLY = 0o444
_NO_LINK = {errno.EPERM, errno.EACCES, errno.EMLINK, errno.EXDEV, errno.ENOTSUP, errno.ENOSYS}


def rename_durably(source: Path, target: Path) -> None:
    """Give a finished file or folder its name. Everything that becomes visible in a local store passes through here."""
    missing = [folder for folder in target.parents if not folder.exists()]
    make_folder(target.parent)
    fsync(source)
    source.replace(target)
    for changed in (target, *missing):
        fsync(changed.parent)


@dataclass(frozen=True)
class LocalStore(Store):
    root: Path

    def file(self, file: StoredFile) -> Path:
        path = self.root / object_key(file.sha256)
        if not path.is_file():
            raise damaged(file, f"missing from {self.root}")
        return path

    def folder(self, artifact: Artifact, spread: Spread = HERE) -> Path:
        target = self.root / folder_key(artifact.digest)
        if target.is_dir():
            return target
        with self.scratch() as scratch:
            staged = scratch / "artifact"
            make_folder(staged)
            list(spread.each(partial(self._link_into, staged), artifact.files))
            for inner in {file.name.rpartition("/")[0] for file in artifact.files} - {""}:
                fsync(staged / inner)
            try:
                rename_durably(staged, target)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # else another process made the same folder
                    raise
        return target

    def publish(self, artifact: Artifact, spread: Spread = HERE) -> str:
        self.refresh(artifact, spread)
        return str(self.folder(artifact, spread))

    def refresh(self, artifact: Artifact, spread: Spread = HERE) -> None:
        target = self.root / folder_key(artifact.digest)
        if not target.is_dir():
            return
        _remove_strays(target, [file.name for file in artifact.files])
        list(spread.each(partial(self._mend_in, target), artifact.files))

    def write_object(self, source: Path, sha256: str) -> None:
        key = object_key(sha256)
        target, found = self.root / key, self.hash(key)
        if found is None:
            self._move_in(source, target)
        elif found != sha256:
            try:
                _overwrite(target, source)
            except PermissionError:  # another account's file can only be replaced. `refresh` then mends each folder.
                self._move_in(source, target)
        source.unlink(missing_ok=True)

    def claim(self, registry_id: str) -> None:
        marker = self.root / "registries" / registry_id
        if not marker.exists():
            make_folder(marker.parent)
            marker.touch()

    def location(self, key: str) -> str:
        return str(self.root / key)

    def open(self, key: str) -> BinaryIO:
        return (self.root / key).open("rb")

    def hash(self, key: str) -> str | None:
        try:
            return sha256_file(self.root / key)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return None

    def tag(self, key: str) -> None:
        """A size and a time prove nothing about a local file, and hashing it is quick."""

    def same(self, key: str, other: str) -> bool:
        try:
            return (self.root / key).samefile(self.root / other)
        except FileNotFoundError:
            return False

    def listing(self, key: str) -> dict[str, int]:
        sizes = {}
        for path in self._files(self.root / key):
            with suppress(FileNotFoundError):
                sizes[path.relative_to(self.root).as_posix()] = path.lstat().st_size
        return sizes

    def delete(self, key: str) -> None:
        path = self.root / key
        if path.is_dir():
            discard(path, self._temporary())
        else:
            path.unlink(missing_ok=True)

    def _temporary(self) -> Path:
        return self.root / "tmp"

    def _move_in(self, source: Path, target: Path) -> None:
        """Rename the file if it is ours alone. A link, or a file from elsewhere, may be the user's: copy it."""
        if source.is_relative_to(self._temporary()) and not source.is_symlink() and source.stat().st_nlink == 1:
            source.chmod(_READ_ONLY)
            rename_durably(source, target)
        else:
            with self.scratch() as scratch:
                self._move_in(shutil.copyfile(source, scratch / "copy"), target)

    def _link_into(self, folder: Path, file: StoredFile) -> None:
        self._link(file, folder / file.name)

    def _mend_in(self, folder: Path, file: StoredFile) -> None:
        if not self._is_copy(folder / file.name, file):
            with self.scratch() as scratch:
                self._link(file, scratch / "file")
                rename_durably(scratch / "file", folder / file.name)

    def _link(self, file: StoredFile, target: Path) -> None:
        source = self.file(file)
        make_folder(target.parent)
        try:
            target.hardlink_to(source)
        except OSError as error:
            # ENOENT: an equal run replaced the object at this very moment
            if error.errno not in _NO_LINK and error.errno != errno.ENOENT:
                raise
            shutil.copy(source, target)
            fsync(target)

    def _is_copy(self, path: Path, file: StoredFile) -> bool:
        return path.is_file() and (path.samefile(self.file(file)) or sha256_file(path) == file.sha256)

    @staticmethod
    def _files(folder: Path) -> list[Path]:
        return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]


def _remove_strays(folder: Path, names: Iterable[str]) -> None:
    """Leave only plain files with these relative names, and their folders. A symbolic link is never followed."""
    files, inner = set[str](), defaultdict[str, list[str]](list)
    for first, _, rest in (name.partition("/") for name in names):
        if rest:
            inner[first].append(rest)
        else:
            files.add(first)
    with suppress(FileNotFoundError):  # `gc` has just taken the folder
        for entry in list(os.scandir(folder)):
            if not entry.is_dir(follow_symlinks=False):
                if entry.is_symlink() or entry.name not in files:
                    Path(entry).unlink(missing_ok=True)
            elif entry.name in inner:
                _remove_strays(Path(entry), inner[entry.name])
            else:
                shutil.rmtree(entry, ignore_errors=True)


def _overwrite(target: Path, source: Path) -> None:
    """Mend a damaged object in place, which mends every folder that links to it. A crash leaves it merely damaged."""
    target.chmod(0o644)
    with source.open("rb") as good, target.open("r+b") as bad:
        shutil.copyfileobj(good, bad)
        bad.truncate()
    target.chmod(_READ_ONLY)
    fsync(target)
