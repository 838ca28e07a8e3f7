"""Acting as another account inside a test process that runs as root."""

import ctypes
import os
from contextlib import contextmanager

ALICE, BOB, TEAM = 61001, 61002, 61000

_CAPABILITY_VERSION, _READ_ANYTHING = 0x20080522, 1 << 2


@contextmanager
def as_account(uid):
    """Writes are checked as that account's, with umask 022. It may read anything: Python may be installed in /root."""
    groups, umask = os.getgroups(), os.umask(0o022)
    os.setgroups([TEAM])
    os.setresgid(uid, uid, 0)
    os.setresuid(uid, uid, 0)
    try:
        libc, header, sets = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
        assert libc.capget(header, sets) == 0
        sets[0] = _READ_ANYTHING
        assert libc.capset(header, sets) == 0
        yield
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)
        os.setgroups(groups)
        os.umask(umask)
