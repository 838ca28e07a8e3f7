"""Whether stored files are still what they were, and hashes remembered by ETag so that asking needs no download."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tokenmill.io.spread import HERE, Spread
from tokenmill.storage.db import schema
from tokenmill.storage.db.database import Connection, Database, insert, rows_in
from tokenmill.storage.store.base import Store, object_key

THREADS = 8


def _location_hash(location: str) -> str:
    """Locations are kept as hashes, which are short enough for any index and give no password away."""
    return hashlib.sha256(location.encode(errors="surrogatepass")).hexdigest()


def known_hashes(database: Database, tags: Mapping[str, str]) -> dict[str, str]:
    """Given each location's present ETag or version id, return the SHA-256 of those that are unchanged."""
    if not tags:
        return {}
    locations = {_location_hash(location): location for location in tags}
    rows = database.read(rows_in, schema.known_hashes.c.location_hash, locations)
    found = ((locations[row.location_hash], row) for row in rows)
    return {location: row.sha256 for location, row in found if row.tag == tags[location]}


def remember_hashes(database: Database, hashes: Mapping[str, tuple[str, str]]) -> None:
    """Record location -> (ETag or version id, SHA-256)."""
    if hashes:
        database.write(save_hashes, hashes)


def save_hashes(connection: Connection, hashes: Mapping[str, tuple[str, str]]) -> None:
    rows = [(_location_hash(location), tag, sha256) for location, (tag, sha256) in hashes.items()]
    insert(connection, schema.known_hashes, rows, replace=True)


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
    hashed = {_location_hash(location): sha256 for sha256, location in locations.items()}
    rows = database.read(rows_in, schema.known_hashes.c.location_hash, hashed)
    tags = {row.sha256: row.tag for row in rows if row.sha256 == hashed[row.location_hash]}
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
