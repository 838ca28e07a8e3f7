"""Make purged_by_0.1.0.tar.xz: with release 0.1.0 installed, run `python -m tests.takedowns.make_old_home`."""

import os
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

import tokenmill
from tests.fixtures.commands import Cli
from tests.fixtures.corpora import write_jsonl

TEXTS = [f"Document {n}: the mill turns {n * n} sacks of words into tokens." for n in range(40)]


def populate(mill):
    first, more = write_jsonl(Path("web/a.jsonl"), TEXTS[:30]), write_jsonl(Path("web/b.jsonl"), TEXTS[30:])
    mill("build", first, "--name", "web", "--vocab-size", 300, "--splits", "train=1")
    mill("shard", more, "--tokenizer", "web", "--name", "more")
    mill("alias", "dataset/web@1", "prod")
    mill("purge", "--text", TEXTS[3], "--yes", "--why", "request 1")
    mill("purge", "--text", TEXTS[35], "--yes", "--why", "request 2")
    (mill.home / "head.txt").write_text(mill("audit")["head"])


def main():
    assert tokenmill.__version__ == "0.1.0"
    target = Path(__file__).with_name("purged_by_0.1.0.tar.xz").absolute()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        with mock.patch("socket.gethostname", lambda: "example"), mock.patch.dict(os.environ, LOGNAME="someone"):
            populate(Cli(Path(folder, "home")))
        with closing(sqlite3.connect("home/registry.sqlite")) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        with tarfile.open(target, "w:xz") as archive:
            for name in ("registry.sqlite", "store", "head.txt"):
                archive.add(Path("home", name))


if __name__ == "__main__":
    main()
