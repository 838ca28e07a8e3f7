"""Reading from a real S3 server, and from fsspec's memory file system, through the cache."""

import fsspec
import psutil
import pytest
from torch.utils.data import DataLoader

from tests.loader.made import make_dataset, numbered_shards, shard_paths
from tokenmill import CheckError, InputError
from tokenmill.io import filesystems
from tokenmill.loader import TokenDataset, TokenSampler


@pytest.fixture
def local(tmp_path):
    return make_dataset(tmp_path / "dataset", numbered_shards([20] * 6))


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def url(local):
    yield upload(local, "memory://dataset")
    fsspec.filesystem("memory").rm("/dataset", recursive=True)


@pytest.fixture
def downloads(monkeypatch):
    """The names of the files fetched from the memory file system."""
    fetched, kind = [], fsspec.get_filesystem_class("memory")
    get_file = kind.get_file
    monkeypatch.setattr(kind, "get_file", lambda self, *paths: (fetched.append(paths[0]), get_file(self, *paths)))
    return fetched


def upload(folder, url):
    filesystem, root = fsspec.core.url_to_fs(url)
    filesystem.put(str(folder), root, recursive=True)
    return url


def labels(items):
    return [item["labels"].tolist() for item in items]


def largest(folder):
    return max(path.stat().st_size for path in shard_paths(folder))


@pytest.mark.parametrize("packing", ["concat", "best-fit"])
def test_forked_workers_read_from_s3(local, cache, s3, packing):
    room = 2 * largest(local)
    remote = TokenDataset(upload(local, f"{s3}/web"), seq_len=16, packing=packing, cache_dir=cache, cache_bytes=room)
    here = TokenDataset(local, seq_len=16, packing=packing)
    assert (remote.fingerprint, remote.stats) == (here.fingerprint, here.stats)
    assert not cache.exists()
    sampler = TokenSampler(remote, shuffle_window=2)
    loader = DataLoader(remote, batch_size=None, sampler=sampler, num_workers=2, multiprocessing_context="fork")
    assert labels(loader) == labels(here[index] for index in sampler)
    assert 0 < sum(path.stat().st_size for path in cache.iterdir()) <= room


def test_a_window_fetches_each_shard_once_within_the_bound(local, url, cache, downloads):
    cache.mkdir()
    (cache / "notes.txt").write_text("not ours")
    dataset = TokenDataset(url, seq_len=16, cache_dir=cache, cache_bytes=2 * largest(local))
    for index in TokenSampler(dataset, shuffle_window=2):
        dataset[index]
        assert len(list(cache.glob("*.shard"))) <= 2
    assert len(downloads) == len(set(downloads)) == 6
    assert len([area for area in psutil.Process().memory_maps() if area.path.startswith(str(cache))]) == 2
    assert (cache / "notes.txt").exists()


def test_the_cache_is_reused_and_a_damaged_copy_replaced(local, url, cache, downloads):
    TokenDataset(url, seq_len=16, cache_dir=cache, verify=True)
    flipped, emptied, *_ = cache.glob("*.shard")
    flipped.write_bytes(flipped.read_bytes()[:-1] + b"?")
    emptied.write_bytes(b"")
    assert labels(TokenDataset(url, seq_len=16, cache_dir=cache)) == labels(TokenDataset(local, seq_len=16))
    assert len(downloads) == 6 + 2


def test_a_damaged_object_is_refused_and_not_kept(local, url, cache):
    path = shard_paths(local)[0]
    fsspec.filesystem("memory").pipe(f"/dataset/train/{path.name}", path.read_bytes()[:-1] + b"?")
    with pytest.raises(CheckError, match=f"{path.name}: its SHA-256"):
        TokenDataset(url, cache_dir=cache)[0]
    assert not any(file.stat().st_size for file in cache.iterdir())


def test_a_passing_error_is_retried(local, url, cache, monkeypatch):
    kind, errors = fsspec.get_filesystem_class("memory"), [ConnectionResetError()]
    get_file = kind.get_file

    def flaky(self, source, target):
        get_file(self, source, target)
        if errors:
            raise errors.pop()

    monkeypatch.setattr(kind, "get_file", flaky)
    monkeypatch.setattr(filesystems, "REMOTE_RETRY_SECONDS", (0,))
    assert labels(TokenDataset(url, cache_dir=cache)) == labels(TokenDataset(local))
    assert not errors


def test_mistakes_are_named_without_the_password(url, cache):
    with pytest.raises(InputError, match="Raise cache_bytes"):
        TokenDataset(url, cache_dir=cache, cache_bytes=100)
    with pytest.raises(InputError, match=r"user:\*\*\*@host/manifest.json: no such file"):
        TokenDataset("memory://user:hunter2@host", cache_dir=cache)
