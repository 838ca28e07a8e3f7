"""Counting what this process reads, from files and from S3."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

from aiobotocore.client import AioBaseClient

from tokenmill.storage.lookups import load_artifacts
from tokenmill.storage.registry import Registry

_counting: list[Counter[str]] = []


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    """A file that is opened counts in full, since a memory map's reads cannot be seen."""
    if event == "open" and _counting and isinstance(arguments[0], str | Path) and Path(arguments[0]).is_file():
        _counting[-1][str(arguments[0])] += Path(arguments[0]).stat().st_size


@contextmanager
def counting_reads() -> Iterator[Counter[str]]:
    """Yield bytes by path, or by key in a bucket."""
    call, read = AioBaseClient._make_api_call, Counter[str]()

    async def counted(client: Any, operation: str, parameters: dict[str, Any]) -> Any:
        response = await call(client, operation, parameters)
        if operation == "GetObject":
            read[f"s3://{parameters['Bucket']}/{parameters['Key']}"] += response["ContentLength"]
        return response

    _listen()
    _counting.append(read)
    try:
        with mock.patch.object(AioBaseClient, "_make_api_call", counted):
            yield read
    finally:
        _counting.pop()


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def by_role(read: Counter[str], corpus: str, registry: Registry, run: str) -> Counter[str]:
    """Add up the bytes of the corpus, of the shards that a run made or reused, and of the other stored files."""
    artifacts = load_artifacts(registry, [step.digest for step in registry.steps(run) if step.digest])
    sidecars = {file.name.removesuffix(".json") for each in artifacts.values() for file in each.files}
    files = (file for each in artifacts.values() for file in each.files if file.name.endswith(".safetensors"))
    shards = {file.sha256[:20] for file in files if file.name.removesuffix(".safetensors") in sidecars}
    roles = Counter(corpus=0, shards=0, stored=0)
    for path, size in read.items():
        if path.startswith(f"{corpus}/"):
            roles["corpus"] += size
        elif path.rpartition("/")[2][:20] in shards and not path.endswith(".json"):
            roles["shards"] += size
        elif "/objects/" in path or "/artifacts/" in path:
            roles["stored"] += size
    return roles
