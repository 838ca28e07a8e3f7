import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.fixtures.commands import Cli
from tests.fixtures.corpora import code, prose, write_jsonl
from tests.takedowns.people import SECRET, flow, traces_of
from tokenmill.storage import Registry

BUILD = {"name": "web", "vocab_size": 500, "splits": {"train": 1}}


@dataclass
class Site:
    corpus: Path
    home: Path
    traces: list
    first: dict


@pytest.fixture(scope="session")
def site(tmp_path_factory, prefect_api):
    """A build with SECRET in the first of web's documents, an export of it, and a model trained on that."""
    folder = tmp_path_factory.mktemp("takedowns")
    corpus, mill = folder / "corpus", Cli(folder / "home")
    people = [
        {"id": "https://www.example.org/zq", "text": SECRET},
        {"id": "https://example.org.uk/a", "text": "Hello."},
    ]
    write_jsonl(corpus / "web/people/a.jsonl", people)
    write_jsonl(corpus / "web/b.jsonl", prose(30))
    write_jsonl(corpus / "code/c.jsonl", code(10))
    first = mill("build", corpus, "--name", "web", "--vocab-size", 500, "--splits", "train=1")
    flow(mill, "export", ref="dataset/web", format="npy")
    with Registry.open(mill.home) as registry:
        registry.record_model(write_jsonl(folder / "model/weights", ["0.5"]).parent, "small", ["export/web-npy"])
    return Site(corpus, mill.home, traces_of(SECRET, first["tokenizer"]["path"]), first)


@pytest.fixture
def mill(site, tmp_path):
    """The command line, on a copy of that home."""
    return Cli(shutil.copytree(site.home, tmp_path / "home"))


@pytest.fixture(scope="session")
def purged_home(site, tmp_path_factory):
    mill = Cli(shutil.copytree(site.home, tmp_path_factory.mktemp("purged") / "home"))
    assert mill("purge", "--text", SECRET, "--yes", "--why", "request 1")["finished"] == [1]
    return mill.home


@pytest.fixture
def purged(purged_home, tmp_path):
    """The same, after a purge of SECRET."""
    return Cli(shutil.copytree(purged_home, tmp_path / "home"))
