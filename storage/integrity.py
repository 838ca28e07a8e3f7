"""Whether stored files are still what they were."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tokenmill.io.spread import HERE, Spread
from tokenmill.storage.db.database import Database
from tokenmill.storage.db.hashes import load_hashes, remember_hashes
from tokenmill.storage.store.base import Store, object_key

THREADS = 8


def remember_objects(database: Database, store: Store, hashes: Iterable[str]) -> None:
    """Note the tags of objects that were just written."""
    keys = {object_key(sha256): sha256 for sha256 in hashes}
    remember_hashes(database, {store.location(key): (tag, keys[key]) for key in keys if (tag := store.tag(key))})


def intact_objects(
    database: Database, store: Store, hashes: Iterable[str], spread: Spread = HERE, sizes: Mapping[str, int] = {}
) -> set[str]:
    """Return the hashes whose objects are whole. Each is read in full, unless its tag shows it to be unchanged."""
    locations = {sha256: store.location(object_key(sha256)) for sha256 in hashes}
    if not locations:
        return set()
    recorded = load_hashes(database, locations.values())
    tags = {sha256: tag for location, (tag, sha256) in recorded.items() if locations.get(sha256) == location}
    sought = [(sha256, tags.get(sha256)) for sha256 in locations]
    seen = spread.over(partial(_look_at_all, store), sought, lambda each: 0 if each[1] else sizes.get(each[0], 0))
    intact, learnt = set(), {}
    for (sha256, known), (found, tag) in zip(sought, seen, strict=True):
        if found == sha256:
            intact.add(sha256)
        if found and tag and tag != known:
            learnt[locations[sha256]] = tag, found
    remember_hashes(database, learnt)
    return intact


def _look_at_all(store: Store, sought: Sequence[tuple[str, str | None]]) -> Iterator[tuple[str | None, str | None]]:
    """Given hashes, and the tags that their objects had when they were whole, yield each one's hash and tag now."""

    def look(sha256: str, known: str | None) -> tuple[str | None, str | None]:
        tag = store.tag(object_key(sha256))
        return sha256 if tag and tag == known else store.hash(object_key(sha256)), tag

    with ThreadPoolExecutor(THREADS) as pool:
        yield from pool.map(look, *zip(*sought, strict=True))
