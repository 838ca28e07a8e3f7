"""Small made-up runs and versions, for tests that need no real tokenizer."""

import hashlib
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tokenmill.storage.recorder import FinishedStep, Recorder
from tokenmill.storage.store.base import object_key


@dataclass
class File:
    location: str
    content: str
    domain: str = "web"
    size: int = 10

    @property
    def sha256(self):
        return hashlib.sha256(self.content.encode()).hexdigest()


def put(store, files):
    with store.scratch() as folder:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        return store.put(folder)


@contextmanager
def recording(registry, flow="build", **settings):
    recorder = Recorder.start(registry, flow, settings, {"numpy": "2.0"}, "1234", "http://127.0.0.1:4200/runs/1234")
    try:
        yield recorder
    finally:
        recorder.finish({})


def record_step(recorder, name, key, kind, artifact, parents=(), details=None):
    store, files = recorder.registry.store, artifact.files if artifact else ()
    tags = {file.sha256: tag for file in files if (tag := store.tag(object_key(file.sha256)))}
    return recorder.record_steps([FinishedStep(name, key, kind, artifact, parents, details or {}, tags)])[0]


def step(recorder, kind, files, parents=()):
    artifact = put(recorder.registry.store, files)
    record_step(recorder, f"make {kind}", artifact.digest[7:], kind, artifact, [each.digest for each in parents])
    return artifact


def publish(registry, ref, files, *, parents=(), inputs=(), details=None, verified=True, **settings):
    kind, name = ref.split("/")
    with recording(registry, name=name, **settings) as recorder:
        recorder.record_inputs(inputs)
        artifact = step(recorder, kind, files, parents)
        return recorder.publish(kind, name, artifact, details=details or {}, verified=verified)[0]


def build(registry, text="one", name="web"):
    """A run shaped like a real build: sample, tokenizer, a part, and a dataset that shares files with both."""
    with recording(registry, name=name, vocab_size=[300], splits={"train": 1.0}) as recorder:
        file = File(f"/corpus/{text}.jsonl", text)
        recorder.record_inputs([file])
        recorder.record_input_counts({file.sha256: {"read": 3, "written": 2, "dropped": {"empty": 1}, "repaired": {}}})
        sample = step(recorder, "sample", {"passages": f"sample of {text}"})
        model = step(recorder, "tokenizer", {"spm.model": f"model of {text}"}, [sample])
        tokenizer, _ = recorder.publish("tokenizer", name, model, details={"vocab_size": 300})
        step(recorder, "part", {"index": f"index of {text}"})
        shards = step(recorder, "dataset", {"train/a": text, "tokenizer/spm.model": f"model of {text}"}, [model])
        recorder.record_check(shards.digest, "hashes", True)
        dataset, _ = recorder.publish("dataset", name, shards, details={"documents": 2, "tokens": 9})
    return tokenizer, dataset


def execute(registry, statement):
    """Change the database behind the registry's back."""
    registry.database.write(lambda connection: connection.exec_driver_sql(statement))


def object_path(registry, file):
    return Path(registry.store.location(object_key(file.sha256)))


def flip_byte(path):
    path.chmod(0o644)
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


def stored_bytes(home):
    """Everything under the store, as one string of bytes to search."""
    return b"\n".join(path.read_bytes() for path in (home / "store").rglob("*") if path.is_file())
