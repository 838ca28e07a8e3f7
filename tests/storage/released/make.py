"""Make the stored home of today's schema: `python -m tests.storage.released.make`.

Run it once for each new schema, before its release, and never replace an earlier schema's file.
"""

import os
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

from tests.fixtures.commands import Cli
from tests.fixtures.corpora import write_jsonl
from tokenmill.flows.server.connection import prefect_server
from tokenmill.storage import Registry
from tokenmill.storage.db import schema

TEXTS = [f"Document {n}: the mill turns {n * n} sacks of words into tokens." for n in range(40)]


def populate(mill, corpus):
    build = ("build", corpus, "--name", "web", "--vocab-size", 300, "--splits", "train=0.8,val=0.2")
    write_jsonl(corpus / "web/a.jsonl", [*TEXTS[:30], ""])
    mill(*build)
    mill("alias", "tokenizer/web@1", "prod", "--why", "the first release")
    write_jsonl(corpus / "web/b.jsonl", TEXTS[30:])
    mill("shard", corpus, "--tokenizer", "web@prod", "--name", "web")
    mill("shard", corpus / "web/b.jsonl", "--tokenizer", "web@prod", "--name", "spare")
    mill("rm", "spare", "--yes", "--why", "not needed")
    mill("gc", "--yes")
    assert mill.run("shard", corpus, "--tokenizer", "absent", "--name", "failed").status == 2
    mill("push", "dataset/web@2", "--to", mill.home / "web.tar")
    (mill.home / "head.txt").write_text(mill("audit")["head"])


def main():
    target = Path(__file__).with_name(f"{schema.REVISION}.tar.xz").absolute()
    with tempfile.TemporaryDirectory() as folder, prefect_server(Path(folder, "server")):
        os.chdir(folder)
        with mock.patch("socket.gethostname", lambda: "example"), mock.patch.dict(os.environ, LOGNAME="someone"):
            populate(Cli(Path(folder, "home")), Path(folder, "corpus"))
        with Registry(Path(folder, "home")) as registry, registry.database.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
        with tarfile.open(target, "w:xz") as archive:
            for name in ("registry.sqlite", "store", "web.tar", "head.txt"):
                archive.add(Path("home", name))


if __name__ == "__main__":
    main()
