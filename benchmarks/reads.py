"""The bytes that the flow's own process reads, on threads and on Dask, with a local store and with S3 on loopback."""

import argparse
import logging
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

from aiobotocore.client import AioBaseClient

from benchmarks.dask_workers import loopback_cluster
from benchmarks.harness import CORES, print_table
from tokenmill.flows.server.connection import prefect_server
from tokenmill.io.filesystems import remotely
from tokenmill.io.locations import is_url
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


@contextmanager
def bucket() -> Iterator[str]:
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    access = dict.fromkeys(("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "FSSPEC_S3_ENDPOINT_URL"), endpoint)
    access |= {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_EC2_METADATA_DISABLED": "true"}
    try:
        with mock.patch.dict(os.environ, access, AWS_DEFAULT_REGION="us-east-1", NO_PROXY="127.0.0.1"):
            remotely("s3://mill", lambda fs, path: fs.mkdir(path))
            yield "s3://mill"
    finally:
        server.stop()


def rows(corpus: str, home: Path, dask: str | None) -> Iterator[list[object]]:
    from tokenmill import flows

    common = {"corpus": [corpus], "home": str(home), "dask": dask, "name": "web"}
    building = flows.BuildSettings(**common, model_type="byte-bpe", vocab_size=8000, quota_total_lines=10_000)
    sharding = flows.ShardSettings(**common, tokenizer="web", bos=True, dedup=True)
    runs = {"build": (flows.build, building), "shard --dedup": (flows.shard, sharding)}
    for name, (flow, settings) in (runs | {"the same again": runs["shard --dedup"]}).items():
        with counting_reads() as read:
            result = flow(settings)
        with Registry.open(home) as registry:
            roles = by_role(read, corpus, registry, result["run"])
        yield [
            name,
            "Dask" if dask else "threads",
            "S3" if is_url(corpus) else "local",
            *map("{:,}".format, roles.values()),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="some 50 MB, since the S3 server keeps it in memory")
    corpus = str(parser.parse_args().corpus.absolute())
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    with (
        tempfile.TemporaryDirectory() as name,
        prefect_server(Path(name)),
        bucket() as url,
        loopback_cluster(CORES) as cluster,
    ):
        dask = cluster.scheduler_address
        table = [*rows(corpus, Path(name, "threads"), None), *rows(corpus, Path(name, "local"), dask)]
        remotely(f"{url}/corpus", lambda fs, path: fs.put(corpus, path, recursive=True))
        os.environ["TOKENMILL_STORE"] = f"{url}/store"
        table += rows(f"{url}/corpus", Path(name, "s3"), dask)
    print_table(["Run", "On", "Store", "Bytes of the corpus", "Of shards", "Of other stored files"], table)


if __name__ == "__main__":
    main()
