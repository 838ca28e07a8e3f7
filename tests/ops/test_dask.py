"""Builds on a real Dask scheduler with separate worker processes."""

import hashlib
import os
import signal
import socket
from unittest import mock

import dask
import psutil
import pytest
from distributed import Client, SchedulerPlugin

from benchmarks.reads import by_role, counting_reads
from tests.fixtures.commands import Cli
from tests.fixtures.corpora import BUILD_FLAGS, code, prose, write_jsonl
from tests.ops.processes import eventually, is_alive, listening_hosts
from tests.ops.served import Api
from tokenmill.arrays import partitions
from tokenmill.io.filesystems import remotely
from tokenmill.storage.registry import Registry
from tokenmill.tasks import batches
from tokenmill.tasks.runners import Cluster

IN_THE_FLOW = {"write the manifest", "verify the folder", "verify the splits"}


class Killer(SchedulerPlugin):
    """Kills the worker that is first given a range to encode."""

    def __init__(self, cluster):
        self.cluster, self.killed, self.finished = cluster, None, set()

    def transition(self, key, start, finish, *_, **__):
        if finish == "memory":
            self.finished.add(key)
        if finish == "processing" and "encode-text" in str(key) and not self.killed:
            address = self.cluster.scheduler.tasks[key].processing_on.address
            (self.killed,) = [nanny.pid for nanny in self.cluster.workers.values() if nanny.worker_address == address]
            os.kill(self.killed, signal.SIGKILL)


def digests(result):
    return [result[kind]["digest"] for kind in ("sample", "tokenizer", "dataset")]


def test_a_cluster_gives_the_local_digests_although_a_worker_is_killed(
    cli, built, two_workers, prefect_api, monkeypatch
):
    monkeypatch.setattr(batches, "MAX_STEPS", 1)  # so that tasks can be counted as steps
    cluster = two_workers
    killer = Killer(cluster)
    cluster.scheduler.add_plugin(killer)

    result = cli("build", built.corpus, "--name", "web", *BUILD_FLAGS, "--dask", cluster.scheduler_address)

    assert killer.killed
    assert digests(result) == digests(built.result)
    with Registry.open(cli.home) as registry:
        run, names = registry.run(result["run"]).prefect_run_id, {step.name for step in registry.steps(result["run"])}
    tasks = [key for key in killer.finished if not key.startswith(("_", "copy-", "set-"))]  # the rest are no steps
    assert len(tasks) >= len(names - IN_THE_FLOW)  # every other step ran on the cluster
    api = Api(prefect_api, os.environ["PREFECT_API_AUTH_STRING"])
    eventually(lambda: any(task["name"].startswith("shard code/") for task in api.of_run("task_runs", run)))


@pytest.mark.parametrize("place", ["local", pytest.param("s3", marks=pytest.mark.slow)])
def test_the_flow_reads_neither_the_corpus_nor_a_shard(built_cli, two_workers, corpus, place, request, monkeypatch):
    """With copies, groups and exclusions, so that the workers shuffle hashes and plan each shard's losses."""
    write_jsonl(corpus / "other/copies.jsonl", [{"text": text, "id": text[:30]} for text in prose()[:60] + code()[:9]])
    (corpus / "other/note.txt").write_text("A short note.")
    (excluded := corpus.with_name("gone.txt")).write_text(hashlib.sha256(prose()[3].encode()).hexdigest())
    flags = ["--tokenizer", "web", "--name", "x", "--splits", "train=0.6,val=0.4", "--group-field", "id", "--dedup"]
    flags += ["--exclude", excluded]
    cli, source = Cli(built_cli.home.with_name("on dask")), str(corpus)
    with counting_reads() as read:
        expected = built_cli("shard", corpus, *flags)
    with Registry.open(built_cli.home) as registry:
        assert all(by_role(read, source, registry, expected["run"]).values())  # so the count does see such reads
    assert expected["dropped"].keys() == {"duplicate", "excluded", "split_conflict"}
    built_cli("push", "tokenizer/web", "--to", bundle := corpus.with_name("web.tar"))
    if place == "s3":
        bucket = request.getfixturevalue("s3")
        monkeypatch.setenv("TOKENMILL_STORE", f"{bucket}/store")
        remotely(source := f"{bucket}/corpus", lambda fs, path: fs.put(str(corpus), path, recursive=True))
        access = {name: value for name, value in os.environ.items() if name.upper().startswith(("AWS_", "NO_PROXY"))}
        with Client(two_workers, set_as_default=False) as client:
            client.run(lambda: os.environ.update(access))
    cli("pull", bundle)
    two_workers.wait_for_workers(2)
    monkeypatch.setattr(partitions, "PARTITION_ENTRIES", 50)
    monkeypatch.setattr(
        Cluster, "shuffle", shuffle := mock.create_autospec(Cluster.shuffle, side_effect=Cluster.shuffle)
    )
    for encoded in (expected["ranges"]["total"], 0):
        with counting_reads() as read:
            result = cli("shard", source, *flags, "--dask", two_workers.scheduler_address)
        assert (result["dataset"]["digest"], result["ranges"]["encoded"]) == (expected["dataset"]["digest"], encoded)
        assert (result["dropped"], result["funnel"]) == (expected["dropped"], expected["funnel"])
        with Registry.open(cli.home) as registry:
            roles = by_role(read, source, registry, result["run"])
        assert (roles["corpus"], roles["shards"], roles["stored"] > 0) == (0, 0, True)
    assert shuffle.call_count == 6  # for copies, and for the two checks across shards


def test_a_local_cluster_stays_on_loopback_and_ends_with_the_run(built_cli, built, monkeypatch):
    before, seen = set(psutil.Process().children(recursive=True)), {}
    submit = Cluster.submit

    def looking(*arguments):
        started = set(psutil.Process().children(recursive=True)) - before
        seen.update({process: listening_hosts([psutil.Process(), process]) for process in started})
        return submit(*arguments)

    monkeypatch.setattr(Cluster, "submit", looking)
    assert built_cli("verify", "web", "--dask", "local", "--workers", 1)["passed"]
    monkeypatch.undo()
    assert set().union(*seen.values()) == {"127.0.0.1"}
    eventually(lambda: not [p for p in seen if is_alive(p) and "resource_tracker" not in " ".join(p.cmdline())])


def test_a_worker_with_another_version_is_refused(built_cli, start_cluster):
    def pretend():
        import tokenmill

        tokenmill.__version__ = "0.0.1"

    cluster = start_cluster(1)
    with Client(cluster, set_as_default=False) as client:
        client.run(pretend)
    outcome = built_cli.run("verify", "web", "--dask", cluster.scheduler_address)
    assert (outcome.status, "has tokenmill 0.0.1" in outcome.stderr) == (2, True)


def test_a_worker_is_held_to_the_libraries_that_its_step_declares_and_to_no_others(built_cli, start_cluster):
    def pretend(package):
        import importlib.metadata

        real = importlib.metadata.version
        importlib.metadata.version = lambda name: "0.0.1" if name == package else real(name)

    cluster = start_cluster(1)
    verify = ("verify", "web", "--dask", cluster.scheduler_address)
    with Client(cluster, set_as_default=False) as client:
        client.run(pretend, "torch")
        assert built_cli(*verify)["passed"]
        client.run(pretend, "tokenizers")
    outcome = built_cli.run(*verify)
    assert (outcome.status, "has tokenizers 0.0.1" in outcome.stderr) == (2, True)


def test_a_scheduler_that_is_down_gets_a_message(built_cli):
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        closed.bind(("127.0.0.1", 0))
        outcome = built_cli.run("verify", "web", "--dask", f"tcp://127.0.0.1:{closed.getsockname()[1]}")
    assert (outcome.status, "no scheduler answers" in outcome.stderr) == (2, True)
