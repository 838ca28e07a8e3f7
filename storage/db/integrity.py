"""Whether stored files are still what they were, and hashes remembered by ETag so that asking needs no download."""

import hashlib
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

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


def intact_objects(database: Database, store: Store, hashes: Iterable[str]) -> set[str]:
    """Return the hashes whose objects are whole. Each is read in full, unless its tag shows it to be unchanged."""
    keys = {object_key(sha256): sha256 for sha256 in hashes}
    with ThreadPoolExecutor(THREADS) as pool:
        tags = {key: tag for key, tag in zip(keys, pool.map(store.tag, keys), strict=True) if tag}
        known = known_hashes(database, {store.location(key): tag for key, tag in tags.items()})
        unsure = [key for key in keys if not known or known.get(store.location(key)) != keys[key]]
        found = dict(zip(unsure, pool.map(store.hash, unsure), strict=True))
    remember_hashes(database, {store.location(k): (tags[k], h) for k, h in found.items() if h and k in tags})
    return {sha256 for key, sha256 in keys.items() if found.get(key, sha256) == sha256}
