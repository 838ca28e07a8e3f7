"""NFS turns flock into a lock on a range of bytes, which has stricter rules. Here they are put on the local disk."""

import errno
import fcntl
import os

import pytest

from tests.fixtures.commands import Cli
from tests.storage.workshop import build, recording
from tokenmill import InputError
from tokenmill.flows.server import connection, database
from tokenmill.storage import Registry


@pytest.fixture(autouse=True)
def nfs_rules(monkeypatch):
    """An exclusive lock needs a descriptor open for writing, so no folder can have one; a shared lock, for reading."""
    asked, broken, flock = [], [], fcntl.flock

    def strict(file, operation):
        access = fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE
        asked.append(file)
        if operation & {os.O_RDONLY: fcntl.LOCK_EX, os.O_WRONLY: fcntl.LOCK_SH, os.O_RDWR: 0}[access]:
            broken.append(file)
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", strict)
    yield
    assert asked
    assert broken == []  # also where the caller suppressed the error


def test_the_registry_and_the_store(tmp_path):
    with Registry.open(tmp_path) as registry:
        build(registry)
        with recording(registry) as recorder, registry.store.scratch() as scratch:
            registry.store.sweep()
            assert (registry.run(recorder.id).status, scratch.exists()) == ("running", True)
    Cli(tmp_path)("rm", "dataset/web", "--yes")
    assert Cli(tmp_path)("gc", "--yes")["files"]


def test_the_files_of_prefect(tmp_path):
    with connection.prefect_folder(tmp_path) as folder:
        connection.refuse_if_served(folder)
        with connection.announced(folder, "api", "password", "ui"), pytest.raises(InputError, match="already served"):
            connection.refuse_if_served(folder)
        (folder / "migrated").write_text("3")
        (folder / database.NAME).write_text("not a database, " * 100)
        assert database.set_aside_if_damaged(folder)
