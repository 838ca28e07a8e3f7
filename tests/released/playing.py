"""Playing the scenario with whichever release is installed, through its command line alone."""

import contextlib
import json
import shlex
import tarfile
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from tests.fixtures.commands import Cli
from tests.released.inputs import write_inputs
from tests.released.scenario import FLOWS

HERE = Path(__file__).parent
GOLDEN = HERE / "golden.json"
RELEASE = HERE / "0.1.0"

RERUNS = {name: command for name, command in FLOWS.items() if command.again}


def recorded(name):
    return json.loads((RELEASE / f"{name}.json").read_bytes())


def skip_on_other_unicode(name):
    """Some steps rightly write other bytes under another Python, as docs/upgrading.md says."""
    if name in ("build cleaned byte-bpe", "train lossy", "shard lossily") and unicodedata.unidata_version != "14.0.0":
        pytest.skip("its digests were recorded with the Unicode tables of Python 3.11")


def always_repeated(name):
    """What a rerun does again. 0.1.0 checked a D2 dataset each time too, but recorded no step for that."""
    return recorded("home")["repeated"][name] + ["check"] * (name == "distill" or name.endswith("d2"))


def golden(release=None):
    """Return the digests that a release recorded; by default each command's from the latest that changed them."""
    releases = json.loads(GOLDEN.read_bytes())
    return releases[release] if release else {name: made for each in releases.values() for name, made in each.items()}


@dataclass
class Played:
    """`run` is what `runs ID` prints, and `versions` the digests of those that it made or found unchanged."""

    printed: Any
    run: dict | None
    versions: dict

    def digests(self):
        return {"versions": self.versions, "steps": sorted({step["digest"] for step in self.run["steps"]} - {None})}

    def repeated(self, beyond=()):
        """Return what the steps that were not reused made, a digest or just a check, other than those in `beyond`."""
        made = Counter(step["digest"] or "check" for step in self.run["steps"] if not step["reused"])
        return sorted((made - Counter(beyond)).elements())


@dataclass
class Site:
    """A folder with the scenario's inputs, and a home beside them."""

    root: Path

    def __post_init__(self):
        self.mill, self.inputs = Cli(self.root / "home"), self.root / "inputs"
        write_inputs(self.inputs)

    @classmethod
    def unpacked(cls, root, release=RELEASE):
        with tarfile.open(release / "home.tar.xz") as archive:
            archive.extractall(root, filter="data")
        return cls(root)

    def play(self, commands):
        with contextlib.chdir(self.inputs):
            return {name: self._play(command) for name, command in commands.items()}

    def _play(self, command):
        if command.before:
            command.before(self.mill)
        outcome = self.mill.run(*shlex.split(command.line), "--json", stdin=command.stdin)
        assert outcome.status == command.status, f"tokenmill {command.line}\n{outcome.stderr}"
        printed = json.loads(outcome.stdout.replace(str(self.root), "ROOT"))
        if not (isinstance(printed, dict) and printed.keys() >= {"run", "warnings"}):
            return Played(printed, None, {})
        made = self.mill(
            "query", f"SELECT ref, digest FROM run_versions WHERE run = '{printed['run']}' AND role <> 'used'"
        )
        return Played(printed, self.mill("runs", printed["run"]), dict(sorted((v["ref"], v["digest"]) for v in made)))
