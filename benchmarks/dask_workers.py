"""Shard ten times the corpus on a Dask cluster of one single-threaded worker, and of two."""

import argparse
import logging
import os
import tempfile
from pathlib import Path

import dask
from distributed import LocalCluster

from benchmarks.harness import Measured, factor, multiply_corpus, print_table, shard, tokenmill
from tokenmill.flows.server.connection import prefect_server

LOOPBACK = "127.0.0.1"


def loopback_cluster(workers: int) -> LocalCluster:
    dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None})  # as docs/clusters.md says
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
        worker_dashboard_address=f"{LOOPBACK}:0",
        memory_limit=None,
        silence_logs=logging.ERROR,
    )


def on_cluster(corpus: Path, trained: Path, workers: int) -> Measured:
    """Time the whole command, on a cluster that is up but has not yet imported anything of ours."""
    with loopback_cluster(workers) as cluster:
        return shard(corpus, trained, "--dask", cluster.scheduler_address)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--times", type=int, default=10, help="copies of the corpus")
    options = parser.parse_args()
    os.environ["RAYON_NUM_THREADS"] = "1"  # Dask holds the other libraries' own threads to one, but not these
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    with tempfile.TemporaryDirectory() as name, prefect_server(Path(name)):
        work = Path(name)
        smallest = min(options.corpus.rglob("*.jsonl"), key=lambda path: path.stat().st_size)
        tokenmill("train", options.corpus, "--name", "web", "--quota-total-lines", "50k", home=work / "trained")
        tokenmill("shard", smallest, "--tokenizer", "web", "--name", "warm-up", home=work / "trained")
        corpus = multiply_corpus(options.corpus, work / "corpus", options.times)
        megabytes = sum(path.stat().st_size for path in corpus.rglob("*.jsonl")) / 1e6
        one, two = (on_cluster(corpus, work / "trained", workers) for workers in (1, 2))
    if one.json()["dataset"]["digest"] != two.json()["dataset"]["digest"]:
        raise SystemExit("The two datasets differ.")
    print_table(
        ["Dask workers", "MB", "seconds", "MB/s", "speed-up"],
        [
            [1, megabytes, one.seconds, megabytes / one.seconds, ""],
            [2, megabytes, two.seconds, megabytes / two.seconds, factor(one.seconds / two.seconds)],
        ],
    )


if __name__ == "__main__":
    main()
