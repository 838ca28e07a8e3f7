"""Dask clusters on loopback."""

import logging
from contextlib import contextmanager

import pytest


@contextmanager
def clusters():
    """Yield a function that starts a real scheduler with some worker processes."""
    from distributed import LocalCluster

    started = []

    def start(workers):
        addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
        started.append(
            LocalCluster(
                n_workers=workers, threads_per_worker=1, memory_limit=None, silence_logs=logging.CRITICAL, **addresses
            )
        )
        return started[-1]

    yield start
    for cluster in started:
        cluster.close()


@pytest.fixture
def start_cluster():
    with clusters() as start:
        yield start


@pytest.fixture(scope="module")
def two_workers():
    with clusters() as start:
        yield start(2)


@pytest.fixture
def stuck(start_cluster):
    """A cluster with no workers. A run that is sent there stays under way for as long as a test needs."""
    return start_cluster(0)
