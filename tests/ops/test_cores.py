"""CPU quotas, on copies of the files that Linux shows under each version of control groups."""

import os
import re
from pathlib import Path

import pytest

from tokenmill.io import cores

V1, V2 = "cgroup cgroup rw,cpu,cpuacct", "cgroup2 cgroup2 rw"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Return what puts this process, on 128 cores, into a group. `quotas` are by folder below the mount point."""
    monkeypatch.setattr(cores, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(128)), raising=False)

    def enter(kind, root, group, quotas):
        (tmp_path / "cgroup").write_text(f"4:cpuset:/other\n{'3:cpu,cpuacct' if kind == V1 else '0:'}:{group}\n")
        mounts = f"1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 0:33 {root} {tmp_path}/fs rw shared:9 - {kind}\n"
        (tmp_path / "mountinfo").write_text(mounts)
        for folder, quota in quotas.items():
            (path := tmp_path / "fs" / folder).mkdir(parents=True, exist_ok=True)
            if kind == V1:
                (path / "cpu.cfs_quota_us").write_text(f"{quota or -1}\n")
                (path / "cpu.cfs_period_us").write_text("100000\n")
            else:
                (path / "cpu.max").write_text(f"{quota or 'max'} 100000\n")

    return enter


@pytest.mark.parametrize("kind", [V1, V2])
@pytest.mark.parametrize(
    ("root", "group", "quotas", "expected"),
    [
        ("/", "/", {"": 200_000}, 2),
        ("/", "/", {"": None}, 128),
        ("/", "/", {"": 250_000}, 3),
        ("/", "/", {"": 5_000}, 1),
        ("/", "/", {"": 25_600_000}, 128),
        ("/", "/pod/app:1", {"pod": 200_000, "pod/app:1": None, "other": 100_000}, 2),
        ("/", "/pod/app", {"pod": 800_000, "pod/app": 400_000}, 4),
        ("/docker/abc", "/docker/abc/job", {"": 800_000, "job": 200_000}, 2),
        ("/docker/abc", "/", {"": 200_000}, 2),
    ],
)
def test_the_tightest_quota_counts(machine, kind, root, group, quotas, expected):
    machine(kind, root, group, quotas)
    assert cores.available_cores() == expected


def test_libraries_are_told_of_a_quota_unless_the_user_has_told_them(machine, monkeypatch):
    monkeypatch.setattr(os, "environ", {"RAYON_NUM_THREADS": "5"})
    cores.limit_library_threads()
    assert (cores.available_cores(), os.environ) == (128, {"RAYON_NUM_THREADS": "5"})
    machine(V2, "/", "/", {"": 200_000})
    cores.limit_library_threads()
    assert os.environ == {"RAYON_NUM_THREADS": "5", "OMP_NUM_THREADS": "2"}


def test_nothing_else_counts_the_machines_cores():
    root, counts = Path(__file__).parents[2], re.compile(r"cpu_count|sched_getaffinity|PoolExecutor\(\)")
    files = [path for layer in ("cli", "core", "flows", "storage", "tasks") for path in (root / layer).rglob("*.py")]
    assert [path.name for path in files if counts.search(path.read_text())] == ["cores.py"]
