"""Folders that several accounts write to. In a setgid folder that its group may write to, so it may to what is new.

The kernel passes on only the group's name, and leaves its rights to each account's umask.
"""

import os
import secrets
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


def group_rights(folder: Path) -> int:
    """Return the mode bits that a folder passes on: none, unless it is setgid and its group may write."""
    mode = folder.stat().st_mode
    return mode & (stat.S_IRWXG | stat.S_ISGID) if mode & stat.S_ISGID and mode & stat.S_IWGRP else 0


def share(path: Path) -> None:
    """Give a file or folder of ours the rights that its folder passes on. Another account's stays as it is."""
    if rights := group_rights(path.parent):
        mode = path.stat().st_mode
        wanted = mode | (rights if stat.S_ISDIR(mode) else rights & (stat.S_IRGRP | stat.S_IWGRP))
        if wanted != mode:
            with suppress(PermissionError):
                path.chmod(stat.S_IMODE(wanted))


def make_folder(folder: Path, mode: int = 0o777) -> None:
    """Make a folder and its parents, unless they are there. Each appears with its rights, even if we are killed."""
    if folder.is_dir():
        return
    make_folder(folder.parent)
    if not group_rights(folder.parent):
        folder.mkdir(mode, exist_ok=True)
        return
    unnamed = folder.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        unnamed.mkdir(mode)
        share(unnamed)
        if not folder.is_dir():
            unnamed.rename(folder)
    except OSError as error:
        if not folder.is_dir():  # else another process has just made it
            raise OSError(error.errno, error.strerror, str(folder)) from None
    finally:
        with suppress(OSError):
            unnamed.rmdir()


def open_shared(path: Path) -> BinaryIO:
    """Open or create a lock file, to read and write: NFS ties the kind of lock to that."""
    file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0)
    share(path)
    return file
