"""Record what a release does. Run it once for each release, with that release installed and nothing else of ours:

    python -m venv /tmp/release && /tmp/release/bin/pip install 'CHECKOUT_OF_THE_RELEASE[test]'
    /tmp/release/bin/python -m tests.released.make

It writes a folder named after the release, and adds to golden.json the digests that are new or have changed. It never
replaces a record.
"""

import importlib.metadata
import json
import os
import shutil
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

from tests.fixtures.commands import Cli
from tests.ops.served import DEPLOYMENTS, serving
from tests.released.outputs import shape, stable
from tests.released.playing import GOLDEN, HERE, RERUNS, Site, golden
from tests.released.scenario import CHECKS, FLOWS, LOOKUPS
from tokenmill import __version__

EXAMPLE = Path("/tmp/tokenmill-example")  # the stored runs name it, so it tells nothing about this machine


def record(target, served, scratch):
    from tests.released import program, surface  # Prefect reads its server's address when it is imported

    site = Site(EXAMPLE)
    flows = site.play(FLOWS)
    head = site.mill("audit")["head"]
    pack(site.mill.home, target / "home.tar.xz")
    reading = program.read_home(site.mill.home)
    calls = program.call_flows(site)
    checks, lookups = site.play(CHECKS), site.play(LOOKUPS)
    shutil.rmtree(EXAMPLE)
    rerun = Site.unpacked(scratch / "moved", target).play(RERUNS)

    printed = {name: played.printed for name, played in (flows | checks | lookups).items()}
    printed |= {f"call {name}": result for name, result in calls.items()}
    printed |= {"runs ID": [played.run for played in flows.values()], "serve": served.ready}
    printed["demo"] = Cli(scratch / "demo")("demo")
    libraries = {"humanize", *flows["distill"].run["packages"]} - {"tokenmill"}
    deployments = served.api("POST", "/deployments/filter", {})
    records = {
        "home": {
            "head": head,
            "libraries": {name: importlib.metadata.version(name) for name in sorted(libraries)},
            "repeated": {name: played.repeated() for name, played in rerun.items()},
        },
        "keys": {name: sorted(shape(value)) for name, value in printed.items()},
        "results": {name: promised(name, printed[name]) for name in FLOWS | CHECKS},
        "program": reading,
        "entrypoints": dict(sorted((d["entrypoint"], flow_name(served, d)) for d in deployments)),
    }
    for name, value in records.items():
        (target / f"{name}.json").write_text(dumps(value), encoding="utf-8")
    (target / "surface.json").write_text(surface.dumps(surface.surface()))
    add_golden({name: played.digests() for name, played in flows.items() if FLOWS[name].exact})


def promised(name, result):
    if name == "distill":
        return stable(result, also={"digest"})
    return stable(result, also={"message"} if name == "fail to reproduce" else ())  # it names a step


def flow_name(served, deployment):
    return served.api("GET", f"/flows/{deployment['flow_id']}")["name"]


def dumps(record):
    lines = (f" {json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in record.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def add_golden(digests):
    releases = json.loads(GOLDEN.read_bytes()) if GOLDEN.exists() else {}
    assert __version__ not in releases
    known = golden() if releases else {}
    releases[__version__] = {name: made for name, made in digests.items() if made != known.get(name)}
    GOLDEN.write_text(json.dumps(releases, indent=1) + "\n")


def pack(home, file):
    with closing(sqlite3.connect(home / "registry.sqlite")) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with tarfile.open(file, "w:xz") as archive:
        for name in ("registry.sqlite", "store"):
            archive.add(home / name, f"home/{name}", filter=anonymous)


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    target = HERE / __version__
    target.mkdir()
    EXAMPLE.mkdir()
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(Path(folder, "served"), DEPLOYMENTS / "nightly.toml") as served,
    ):
        os.environ |= {"PREFECT_API_URL": served.api.url, "PREFECT_API_AUTH_STRING": served.api.password}
        os.environ |= {"PREFECT_HOME": folder, "DO_NOT_TRACK": "1", "LOGNAME": "someone"}
        with mock.patch("socket.gethostname", lambda: "example"):
            record(target, served, Path(folder))


if __name__ == "__main__":
    main()
