"""Hashes of remote files, remembered by ETag so that asking for one again needs no download."""

import hashlib
from collections.abc import Iterable, Mapping

from tokenmill.storage.db import schema
from tokenmill.storage.db.database import Connection, Database, insert, rows_in


def _location_hash(location: str) -> str:
    """Locations are kept as hashes, which are short enough for any index and give no password away."""
    return hashlib.sha256(location.encode(errors="surrogatepass")).hexdigest()


def load_hashes(database: Database, locations: Iterable[str]) -> dict[str, tuple[str, str]]:
    """Return location -> (ETag or version id, SHA-256), for those that are on record."""
    hashed = {_location_hash(location): location for location in locations}
    rows = database.read(rows_in, schema.known_hashes.c.location_hash, hashed) if hashed else []
    return {hashed[row.location_hash]: (row.tag, row.sha256) for row in rows}


def known_hashes(database: Database, tags: Mapping[str, str]) -> dict[str, str]:
    """Given each location's present ETag or version id, return the SHA-256 of those that are unchanged."""
    return {
        location: sha256 for location, (tag, sha256) in load_hashes(database, tags).items() if tag == tags[location]
    }


def remember_hashes(database: Database, hashes: Mapping[str, tuple[str, str]]) -> None:
    """Record location -> (ETag or version id, SHA-256)."""
    if hashes:
        database.write(save_hashes, hashes)


def save_hashes(connection: Connection, hashes: Mapping[str, tuple[str, str]]) -> None:
    rows = [(_location_hash(location), tag, sha256) for location, (tag, sha256) in hashes.items()]
    insert(connection, schema.known_hashes, rows, replace=True)
