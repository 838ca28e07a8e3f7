"""From a URL to a list of remote files."""

from collections.abc import Iterator
from typing import Any

from tokenmill.corpus.domains import domain_of
from tokenmill.corpus.found import MAGIC, Found, fixed_part
from tokenmill.corpus.readers import format_of
from tokenmill.errors import InputError
from tokenmill.io.locations import open_filesystem, redact, retrying


def list_remote(url: str) -> Iterator[tuple[str, Found]]:
    filesystem, path = open_filesystem(url)
    try:
        top, objects = retrying(lambda: _remote_objects(filesystem, path.rstrip("/")))
    except FileNotFoundError:
        return
    except Exception as error:  # each file system's library has its own errors for keys, hosts and permissions
        reason = redact(str(error)) or type(error).__name__
        raise InputError(f"{redact(url)}: cannot be listed ({reason}). Check the URL and the credentials.") from None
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
        size = info["size"] if info.get("size") is not None else retrying(lambda: filesystem.size(name))  # noqa: B023
        yield address, Found(address, format_of(file_name), domain, size, _version(info), below)


def _remote_objects(filesystem: Any, path: str) -> tuple[str, dict[str, dict[str, Any]]]:
    """Return the folder from which domains count, and each object's details. The library pages through listings."""
    if MAGIC.search(path) and not filesystem.exists(path):
        objects = filesystem.glob(path, detail=True)
        for name, info in list(objects.items()):
            if info["type"] == "directory" and "**" not in path:
                objects |= filesystem.find(name, detail=True)
        return fixed_part(path).rstrip("/"), objects
    info = filesystem.info(path)
    if info["type"] == "directory":
        return path, filesystem.find(path, detail=True)
    return path.rpartition("/")[0], {path: info}


def _version(info: dict[str, Any]) -> str | None:
    marks = [str(info[key]) for key in ("ETag", "etag", "VersionId", "generation") if info.get(key)]
    return marks[0] if marks and not marks[0].startswith("W/") else None  # a weak ETag does not vouch for the bytes
