"""The time and the memory that the flow's own process needs for a `shard` with very many shards.

The keys, the registry, the manifest and the checks of the folder are real. The workers are not: their answers are made
up here, at once, and their time is taken off. So no shard is written, and Prefect and Dask take no part.
"""

import argparse
import gc
import hashlib
import resource
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.harness import print_table, tokenmill
from tokenmill.corpus.inputs import RANGE_BYTES, Corpus, InputFile
from tokenmill.corpus.tally import Tally
from tokenmill.dataset.manifest import Amount, ShardEntry, Sidecar
from tokenmill.flows import base, sharding
from tokenmill.flows.settings.sharding import ShardSettings
from tokenmill.flows.stages import verifying
from tokenmill.storage.records import Artifact, StoredFile
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.local import LocalStore
from tokenmill.tasks.batches import Made, Performed
from tokenmill.tasks.encoding import EncodedRange, EncodeText
from tokenmill.tasks.runners import Runner
from tokenmill.tasks.verifying import Checked

SPLITS = ("train", "train", "train", "val")  # of a range's shards
RANGES_PER_FILE = 32
DOCUMENTS = 1250  # in a shard


def sha256(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def sidecar(shard: str, split: str, tokenizer: str) -> Sidecar:
    amount = Amount(documents=DOCUMENTS, tokens=2_000_000, text_bytes=8_000_000)
    values = {"sha256": shard, "split": split, "tokenizer": tokenizer, "lengths": list(range(300, 316))}
    counts = {"documents": amount.documents, "tokens": amount.tokens, "domains": {"web": amount}}
    return Sidecar(format="tokenmill.sidecar.v1", **values, **counts)


def encoded(step: EncodeText) -> Made:
    source, tally, shards, files = step.unit.files[0].sha256, Tally(), [], []
    for number, split in enumerate(SPLITS):
        shard, side = sha256(source, step.unit.part, number), sha256(source, step.unit.part, number, "sidecar")
        names = {"file": f"{split}/{shard[:20]}.safetensors", "sidecar": f"{split}/{shard[:20]}.json"}
        entry = ShardEntry(**names, sha256=shard, sidecar_sha256=side, documents=DOCUMENTS, tokens=2_000_000)
        shards.append((entry, sidecar(shard, split, step.spec.tokenizer.digest)))
        files += StoredFile(entry.file, shard, 4_000_000), StoredFile(entry.sidecar, side, 500)
    tally.read(source, count := DOCUMENTS * len(SPLITS))
    output = EncodedRange(shards=shards, tally=tally, written={source: count}, typed_control_tokens={})
    return Made(output, Artifact.of(files), {})


class NoWorkers(Runner):
    seconds = 0.0

    def submit(self, task: Any, batch: Any) -> Any:
        start, future = time.process_time(), Future[Performed]()
        passed = Made(Checked(checks=["hashes"], failures=[]), None, {})
        made = [encoded(step) if isinstance(step, EncodeText) else passed for step in batch.steps]
        future.set_result(Performed(made, len(made) / 50))
        self.seconds += time.process_time() - start
        return future


@contextmanager
def no_files() -> Iterator[None]:
    """Leave out what the workers would read or link."""
    data = sidecar(sha256(), "train", f"sha256:{sha256()}").model_dump_json().encode()
    with (
        mock.patch.object(verifying, "read_all", lambda store, files: (data for _ in files)),
        mock.patch("tokenmill.dataset.repeats._Search.alone", lambda *_: ()),
        mock.patch.object(LocalStore, "publish"),
        mock.patch.object(Runner, "call", lambda _, task, batch: task.fn(batch)),
    ):
        yield


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=100_000)
    count = parser.parse_args().shards // len(SPLITS) // RANGES_PER_FILE
    size, layout = RANGE_BYTES * RANGES_PER_FILE, (bytes(32 * RANGES_PER_FILE), tuple(range(RANGES_PER_FILE)))
    corpus = Corpus.of(InputFile(f"/corpus/{n}.jsonl", "jsonl", "web", sha256(n), size, *layout) for n in range(count))
    with tempfile.TemporaryDirectory() as name:
        home, runner = Path(name, "home"), NoWorkers(mock.Mock(), 4)
        tokenmill("train", __file__, "--name", "web", "--model-type", "byte-bpe", "--vocab-size", 300, home=home)
        settings = ShardSettings(corpus=[name], name="web", tokenizer="web", home=str(home)).resolved()
        gc.set_threshold(50_000)  # as the command line does
        before, start = peak_mb(), time.process_time()
        with (
            mock.patch.object(base, "open_runner", lambda *_: nullcontext(runner)),
            mock.patch.object(sharding, "scan_corpus", lambda *_, **__: corpus),
            no_files(),
            Registry(home) as registry,
            base.start_run("shard", settings, registry) as run,
        ):
            shards = sharding.shard.body(run, settings).dataset.details.shards
            seconds = time.process_time() - start - runner.seconds
            run.recorder.finish({})
            manifest = registry.get("dataset/web").artifact.file("manifest.json").size
        rows = sum(path.stat().st_size for path in home.glob("registry*"))
    figures = [seconds, peak_mb() - before, manifest / 1e6, rows / 1e6]
    print_table(["Shards", "CPU, s", "Memory added, MB", "Manifest, MB", "Registry, MB"], [[f"{shards:,}", *figures]])


if __name__ == "__main__":
    main()
