"""The content-addressed store: each distinct file once, and a folder for each artifact that is read as one.

    objects/ab/abcd…   a file, named by its SHA-256
    artifacts/abcd…/   an artifact's files under their own names
    registries/ID      an empty file for each registry that keeps files here

A store is a small value that can be sent to a worker on another machine. It knows nothing of the registry.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tokenmill.errors import CheckError
from tokenmill.failures import writing_in
from tokenmill.io.hashing import sha256_file
from tokenmill.io.leases import leased_folder, sweep
from tokenmill.io.spread import HERE, Spread
from tokenmill.storage.records import Artifact, StoredFile

_OBJECT = re.compile(r"objects/[0-9a-f]{2}/[0-9a-f]{64}")
_IN_FOLDER = re.compile(r"(artifacts/[0-9a-f]{64})/")


def object_key(sha256: str) -> str:
    return f"objects/{sha256[:2]}/{sha256}"


def folder_key(digest: str) -> str:
    return f"artifacts/{digest.removeprefix('sha256:')}"


def damaged(file: StoredFile, problem: str) -> CheckError:
    return CheckError(
        f"The stored file {file.name} (sha256 {file.sha256[:12]}) is {problem}. Run the command that made it again, "
        "which rebuilds it; `tokenmill audit` lists all damage."
    )


class Store(ABC):
    """What a local folder and an object store have in common. A key is a path relative to the store's root."""

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield an empty local folder, which is removed afterwards, or by a later run if this process dies."""
        with leased_folder(self._temporary()) as folder, writing_in(folder.parent):
            yield folder

    def sweep(self, *, other_hosts: bool = False) -> None:
        sweep(self._temporary(), other_hosts=other_hosts)

    def put(self, folder: Path, linked: Iterable[StoredFile] = (), hashes: Mapping[str, str] | None = None) -> Artifact:
        """Move a scratch folder's files in, mending damaged copies. `linked` adds stored files under any names.

        `hashes` has, by name, the SHA-256 of the files that have been read back and hashed already.
        """
        files = list(linked)
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            name = path.relative_to(folder).as_posix()
            file = StoredFile(name, (hashes or {}).get(name) or sha256_file(path), path.stat().st_size)
            self.write_object(path, file.sha256)
            files.append(file)
        return Artifact.of(files)

    def path(self, digest: str) -> str:
        """Return where an artifact's folder is once it is published."""
        return self.location(folder_key(digest))

    def address(self, digest: str) -> str:
        """Return `path` with any password that it needs: to open, never to show."""
        return self.path(digest)

    def distrust(self, folder: str) -> None:  # noqa: B027
        """Forget what vouches for a folder in which damage was found, so that `publish` mends it."""

    def objects(self) -> dict[str, int]:
        """Return each object's key and size. Like `folders`, it passes over anything that a store would not name so."""
        return {key: size for key, size in self.listing("objects").items() if _OBJECT.fullmatch(key)}

    def folders(self) -> set[str]:
        return {match[1] for key in self.listing("artifacts") if (match := _IN_FOLDER.match(key))}

    @abstractmethod
    def file(self, file: StoredFile) -> Path:
        """Return a local path to read the file from."""

    @abstractmethod
    def folder(self, artifact: Artifact) -> Path:
        """Return a local folder to read the artifact from."""

    @abstractmethod
    def publish(self, artifact: Artifact, spread: Spread = HERE) -> str:
        """Make, or mend, the artifact's folder in the store itself, and return its path or URL."""

    @abstractmethod
    def refresh(self, artifact: Artifact, spread: Spread = HERE) -> None:
        """Bring the folder that `folder` returns back in line with the objects, if someone has changed it."""

    @abstractmethod
    def write_object(self, source: Path, sha256: str) -> None:
        """Move a local file with this hash in, atomically."""

    @abstractmethod
    def claim(self, registry_id: str) -> None:
        """Note that a registry keeps files here, so that no other collects them as garbage."""

    @abstractmethod
    def location(self, key: str) -> str:
        """Return a key's path or URL, without any password."""

    @abstractmethod
    def open(self, key: str) -> BinaryIO:
        """Read what the store itself holds, past any cache."""

    @abstractmethod
    def hash(self, key: str) -> str | None:
        """Read a file in full and return its SHA-256, or None if it is missing."""

    @abstractmethod
    def tag(self, key: str) -> str | None:
        """Return a token that changes whenever the file's bytes do (an ETag), where the store offers one."""

    @abstractmethod
    def same(self, key: str, other: str) -> bool:
        """Tell whether two files are known to be equal without reading them."""

    @abstractmethod
    def listing(self, key: str) -> dict[str, int]:
        """Return the key and size of every file below a folder."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove a file or a folder, if it is there."""

    @abstractmethod
    def _temporary(self) -> Path:
        """Return the local parent of scratch folders."""
