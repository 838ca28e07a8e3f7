"""From the flags of `find` and `purge` to a request for documents, and words for how they were understood."""

import hashlib
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from tokenmill.cli.registry.common import counted
from tokenmill.cli.streams import read_stdin
from tokenmill.errors import InputError
from tokenmill.io.cores import reading_threads
from tokenmill.io.files import encoding_of, expand_home
from tokenmill.io.filesystems import RemoteFile
from tokenmill.io.hashing import sha256_file
from tokenmill.io.locations import HUB_DATASETS, is_url, is_web, redact
from tokenmill.storage.lookups import inputs_in_domain, inputs_under
from tokenmill.storage.registry import Registry

if TYPE_CHECKING:
    from tokenmill.storage.upkeep.requests import Request

DOMAIN = "domain:"

_SHA256 = re.compile(r"(?:sha256:)?([0-9a-f]{64})")


def hash_of(place: str) -> str:
    try:
        if is_web(place) or place.startswith(HUB_DATASETS):  # as a run reads it, so that the hash is the recorded one
            from tokenmill.corpus.discover import single_file
            from tokenmill.corpus.scan import scan_file

            return scan_file(single_file(place, "")).sha256
        if is_url(place):
            return RemoteFile(place).sha256()
        if (given := _SHA256.fullmatch(place.lower())) and not Path(place).exists():
            return given[1]
        return sha256_file(expand_home(place))
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{redact(place)}: no such file. Check the path, or give the file's SHA-256.") from None
    except IsADirectoryError:
        raise InputError(f"{redact(place)} is a folder from which no run has read. Give one file in it.") from None


def make_request(
    registry: Registry, source: str | None, text: str | None, listing: str | None, contains: Sequence[str], loose: bool
) -> "tuple[Request, str]":
    """The imports are late, so that finding a file by its hash needs no NumPy."""
    from tokenmill.arrays.documents import as_keys
    from tokenmill.arrays.hash_sets import keys_of
    from tokenmill.storage.upkeep.requests import Request

    if loose and not contains:
        raise InputError("--loose says how --contains matches. Give both, or neither.")
    if text is not None:
        data = read_stdin() if text == "-" else text.encode(errors="surrogateescape")
        how = "a whole document with exactly this text, by its hash; --contains finds a part of one"
        return Request(keys_of([hashlib.sha256(data).hexdigest()])), how
    if listing is not None:
        from tokenmill.cleaning.exclusions import read_hashes

        hashes = as_keys(read_hashes(Path(listing)))
        return Request(hashes), f"whole documents with the list's {len(hashes):,} hashes"
    if source is not None:
        files, domain, how = _source(registry, source)
        return Request(sources=keys_of(sorted(files)), domain=domain), how
    from tokenmill.dataset.containing import Needles

    texts = (each for given in contains for each in (_lines_of_stdin() if given == "-" else [given]))
    how = "in any case and spacing" if loose else "letter for letter; --loose ignores case and spacing"
    return Request(needles=Needles(tuple(texts), loose)), f"documents whose stored text contains this, {how}"


def _lines_of_stdin() -> list[str]:
    data = read_stdin()
    try:
        return [line.strip() for line in data.decode(encoding_of(data)).splitlines() if line.strip()] or [""]
    except UnicodeDecodeError as error:
        raise InputError(f"stdin is not UTF-8 text (byte {error.start}). Save the texts as UTF-8.") from error


def _source(registry: Registry, source: str) -> tuple[set[str], str | None, str]:
    """Return the input files' hashes and any domain. A place, here or on record, wins over a domain of its name."""
    from tokenmill.corpus.domains import canonical_domain
    from tokenmill.corpus.inputs import shown

    if not source.removeprefix(DOMAIN):
        raise InputError("--source is empty. Give a file, a folder or a domain.")
    path, is_hash = expand_home(source), _SHA256.fullmatch(source.lower())
    if not source.startswith(DOMAIN):
        if is_url(source):
            files = inputs_under(registry, [f"{redact(source).rstrip('/')}/"])
        elif path.is_file() or is_hash:
            files = set()
        else:
            places = {shown(os.path.abspath(path)), shown(str(path.resolve()))}  # noqa: PTH100
            files = inputs_under(registry, [f"{place.rstrip('/')}/" for place in places], places)
            files |= _hashes_in(path, registry.home)
        if files or path.is_dir():
            return files, None, f"the documents of {counted(len(files), 'input file')}, now or ever in {redact(source)}"
        if path.exists() or is_hash or "/" in source:
            return {hash_of(source)}, None, "the documents that came from an input file with this content"
    domain = canonical_domain(source.removeprefix(DOMAIN))
    site = ", or whose id, group or domain is an address at that site" if "." in domain else ""
    return inputs_in_domain(registry, domain), domain, f'the documents of the domain "{domain}"{site}'


def _hashes_in(folder: Path, home: Path) -> set[str]:
    """A folder that has moved since it was read is known by what it holds."""
    paths = (path for path in folder.rglob("*") if path.is_file() and not path.resolve().is_relative_to(home.resolve()))
    with ThreadPoolExecutor(reading_threads()) as pool:
        return set(pool.map(sha256_file, paths if folder.is_dir() else ()))
