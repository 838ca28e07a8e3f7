"""Copying an artifact out to a user's folder, without replacing anything that is there."""

import errno
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from tokenmill import progress
from tokenmill.errors import InputError
from tokenmill.exports.options import RECORD_FILE
from tokenmill.failures import writing_in
from tokenmill.io.files import fsync
from tokenmill.io.hashing import sha256_file
from tokenmill.io.leases import staging, sweep_staging
from tokenmill.storage.records import Artifact, StoredFile
from tokenmill.storage.store.base import Store, damaged


def check_destination(folder: Path, flag: str = "--out") -> None:
    """Refuse a folder that could not be made or filled, before any work is done for it."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"{nearest} is not a folder. Give {flag} a folder, new or existing.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{nearest} cannot be written to. Give {flag} another folder.")


def deliver(store: Store, artifact: Artifact, out: Path, flag: str = "--out") -> None:
    """A new folder appears whole. In an existing one each file appears whole, and an export's record comes last.

    These are copies, since a change made through a link would damage the store.
    """
    missing = sorted(_missing(artifact, out, flag), key=lambda file: file.name == RECORD_FILE)
    is_new = not out.exists()
    sweep_staging(out.parent)  # of a run that was killed just after it had made `out`
    with staging(out.parent if is_new else out) as staged:
        copy_files(store, missing, staged)
        if is_new and _rename_folder(staged, out):
            return
        for file in missing:
            if not _is_there(file, out, flag):
                (out / file.name).parent.mkdir(parents=True, exist_ok=True)
                (staged / file.name).rename(out / file.name)
                fsync((out / file.name).parent)


def _rename_folder(staged: Path, out: Path) -> bool:
    """Return False if another run has made `out` meanwhile."""
    try:
        staged.rename(out)
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
            raise
        return False
    fsync(out.parent)
    return True


def _missing(artifact: Artifact, out: Path, flag: str) -> list[StoredFile]:
    return [file for file in artifact.files if not _is_there(file, out, flag)]


def _is_there(file: StoredFile, out: Path, flag: str) -> bool:
    path = out / file.name
    check_destination(path.parent, flag)
    if not os.path.lexists(path):
        return False
    if path.is_file() and path.stat().st_size == file.size and sha256_file(path) == file.sha256:
        return True
    raise InputError(f"{path} exists, with other content, and was left alone. Move it away, or give another {flag}.")


def copy_files(store: Store, files: Sequence[StoredFile], folder: Path) -> None:
    with progress.stage("Copying out", sum(file.size for file in files)) as advance, writing_in(folder.parent):
        for file in files:
            path = folder / file.name
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(store.file(file), path)
            if sha256_file(path) != file.sha256:
                raise damaged(file, "changed")
            fsync(path)
            fsync(path.parent)
            advance(file.size)
