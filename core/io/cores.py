"""How many threads this process can keep busy. In a container, a CPU quota often allows far fewer than it sees."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
_QUOTA_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}
_POOL_VARIABLES = ("OMP_NUM_THREADS", "RAYON_NUM_THREADS")  # BLAS, Arrow and torch read the first; tokenizers the other


def available_cores() -> int:
    """Return the least of the cores that the process may run on and its groups' quotas, rounded up."""
    return min([_visible_cores(), *_quotas()])


def reading_threads() -> int:
    """For work that also waits for a disk. It is the standard library's rule, which itself ignores quotas."""
    return min(32, available_cores() + 4)


def limit_library_threads() -> None:
    """Keep libraries' own pools within a quota, here and in child processes. They read this when they are imported."""
    if (cores := available_cores()) < _visible_cores():
        for name in _POOL_VARIABLES:
            os.environ.setdefault(name, str(cores))


def _visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _quotas() -> Iterator[int]:
    for folder, names in _groups():
        with suppress(OSError, ValueError):  # no controller at this level, or the quota is "max"
            quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
            if quota > 0:
                yield math.ceil(quota / period)


def _groups() -> Iterator[tuple[Path, list[str]]]:
    """Yield the folder of the process's control group and of each above it, with the files that hold a quota."""
    try:
        memberships, mounts = (os.fsdecode((_PROCESS / name).read_bytes()) for name in ("cgroup", "mountinfo"))
    except OSError:  # not Linux
        return
    own = {}
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in mounts.splitlines():
        mount, _, filesystem = line.partition(" - ")
        if (kind := filesystem.partition(" ")[0]) in own:
            root, mount_point = mount.split()[3:5]  # a container has only its own part of the tree mounted
            group = own[kind].relative_to(root) if own[kind].is_relative_to(root) else PurePosixPath()
            yield from ((Path(mount_point, each), _QUOTA_FILES[kind]) for each in (group, *group.parents))
