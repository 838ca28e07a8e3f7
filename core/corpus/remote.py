"""From a URL to a list of remote files."""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from urllib.parse import unquote

from tokenmill.corpus.domains import domain_of
from tokenmill.corpus.found import MAGIC, Found, fixed_part
from tokenmill.corpus.readers import format_of
from tokenmill.imports import require
from tokenmill.io.filesystems import remotely
from tokenmill.io.locations import HUB_DATASETS, is_web

T = TypeVar("T")
_Objects = dict[str, dict[str, Any]]  # fsspec's details, by name


def list_remote(url: str) -> Iterator[tuple[str, Found]]:
    """Yield each file's address and description. The imports below are late, since a local corpus needs no HTTP."""
    if url.startswith(HUB_DATASETS):
        return _list_hub(url)
    return _list_web(url) if is_web(url) else _list_filesystem(url)


def name_in(address: str) -> str:
    """Return the name that tells a file's type. A query hides none, but may give one, as in get.php?f=a.jsonl."""
    if not is_web(address):
        return (address if address.startswith("/") else address.partition("::")[0]).rpartition("/")[2]
    name, last = unquote(_without_query(address).rpartition("/")[2]), address.rpartition("/")[2]
    if format_of(name) == "text":
        return name if format_of(last) in (None, "text") else last
    return last if not format_of(name) and (format_of(last) or "." not in name) else name


def _without_query(url: str) -> str:
    return re.split("[?#]", url, maxsplit=1)[0]


def _list_hub(url: str) -> Iterator[tuple[str, Found]]:
    from tokenmill.corpus.hub import HubPath

    place = HubPath.parse(url).pinned()
    top, files = place.files()
    top_name = (top or place.repository).rpartition("/")[2]
    for name, file in sorted(files.items()):
        assert file.size is not None
        *folders, file_name = name.removeprefix(top).strip("/").split("/")
        below, domain = "" if name == place.path else "/".join([*folders, file_name]), domain_of([top_name, *folders])
        yield file.address, Found(file.address, format_of(file_name), domain, file.size, file.claim, below, origin=file)


def _list_web(url: str) -> Iterator[tuple[str, Found]]:
    """A URL is one file. Only if nothing is there is a * or [ in its path matched against the links of index pages."""
    from tokenmill.io.downloads import WebFile
    from tokenmill.io.web import MissingError

    path = _without_query(url)
    try:
        files, top = [WebFile.at(url)], path.rpartition("/")[0]
    except MissingError:
        if not MAGIC.search(path.split("/", 3)[-1]):
            raise
        require("aiohttp", extra="s3")
        links = _listed(url, lambda filesystem, _: filesystem.glob(url)) or []
        files, top = [WebFile.at(link) for link in sorted(links) if link[-1] != "/"], fixed_part(path).rstrip("/")
    for file in files:
        assert file.size is not None and file.listed
        *folders, file_name = _without_query(file.url).removeprefix(top).strip("/").split("/")
        below = "" if file.url == url else "/".join([*folders, file_name])
        kind, domain = format_of(name_in(file.url)), domain_of([top.rpartition("/")[2], *folders])
        yield file.url, Found(file.url, kind, domain, file.size, file.listed.etag, below, origin=file)


def _listed(url: str, listing: Callable[[Any, str], T]) -> T | None:
    try:
        return remotely(url, listing)
    except FileNotFoundError:
        return None


def _list_filesystem(url: str) -> Iterator[tuple[str, Found]]:
    return iter(_listed(url, lambda filesystem, path: list(_describe(url, filesystem, path))) or ())


def _describe(url: str, filesystem: Any, path: str) -> Iterator[tuple[str, Found]]:
    top, objects = _remote_objects(filesystem, path.rstrip("/"))
    # The file system's own paths leave out the host and any login, which a worker needs to find the object again.
    base, chain_mark, outer = url.partition("::")
    prefix = base.rstrip("/").removesuffix(path.rstrip("/"))
    for name, info in sorted(objects.items()):
        *folders, file_name = name.removeprefix(top).strip("/").split("/")
        below = "" if name == path else "/".join([*folders, file_name])
        if info["type"] == "directory" or name.endswith("/"):
            continue
        address = (
            prefix + name + chain_mark + outer if prefix != base.rstrip("/") else filesystem.unstrip_protocol(name)
        )
        domain = domain_of([top.rpartition("/")[2], *folders])
        size = info["size"] if info.get("size") is not None else filesystem.size(name)
        yield address, Found(address, format_of(file_name), domain, size, _version(info), below)


def _remote_objects(filesystem: Any, path: str) -> tuple[str, _Objects]:
    """Return the folder from which domains count, and each object's details. The library pages through listings."""
    if MAGIC.search(path) and not filesystem.exists(path):
        objects = filesystem.glob(path, detail=True)
        if not objects:
            filesystem.info(fixed_part(path))  # `glob` hides that a bucket is missing
        for name, info in list(objects.items()):
            if info["type"] == "directory" and "**" not in path:
                objects |= _all_below(filesystem, name)
        return fixed_part(path).rstrip("/"), _with_empty_folders_opened(filesystem, objects)
    info = filesystem.info(path)
    if info["type"] == "directory":
        return path, _with_empty_folders_opened(filesystem, {path: info} | _all_below(filesystem, path))
    return path.rpartition("/")[0], {path: info}


def _all_below(filesystem: Any, folder: str) -> _Objects:
    """Object stores, whose libraries are asynchronous, have no folders of their own to list."""
    return dict(filesystem.find(folder, detail=True, withdirs=not filesystem.async_impl))


def _with_empty_folders_opened(filesystem: Any, objects: _Objects) -> _Objects:
    """fsspec's walk shows a folder that it cannot read as empty. Listing it alone raises the error."""
    parents = {name.rpartition("/")[0] for name in objects}
    for name, info in () if filesystem.async_impl else objects.items():
        if info["type"] == "directory" and name not in parents:
            filesystem.ls(name)
    return objects


def _version(info: dict[str, Any]) -> str | None:
    marks = [str(info[key]) for key in ("ETag", "etag", "VersionId", "generation") if info.get(key)]
    return marks[0] if marks and not marks[0].startswith("W/") else None  # a weak ETag does not vouch for the bytes
