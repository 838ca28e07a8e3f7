"""The commands that write, what each starts from, and what must hold once one has been killed.

test_crashes.py stops them at each write, and benchmarks/crashes.py kills real processes at random moments.
"""

import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import sqlalchemy

from tests.fixtures.commands import Cli
from tests.fixtures.corpora import write_jsonl
from tests.takedowns.people import NAME, SECRET, files_with
from tokenmill.exports.options import RECORD_FILE
from tokenmill.io.hashing import sha256_file
from tokenmill.storage.db.runs import list_runs
from tokenmill.storage.records import Filters
from tokenmill.storage.registry import SQLITE_FILE, Registry
from tokenmill.storage.upkeep.audit import audit

PIPELINE = """
promote = "prod"
[steps.web]
flow = "build"
corpus = ["../web"]
vocab_size = 400
splits = {train = 1}
[steps.files]
flow = "export"
ref = "dataset/web"
format = "npy"
out = "out"
"""
BUILD = "build ../web --name web --vocab-size 400 --splits train=1 --dedup"
RANDOM = ("registries", f"{SQLITE_FILE}-reserve")  # folders whose files have random names, or random bytes

# What a command starts from: an earlier such state, and the commands that lead on from it.
STARTS = {
    "nothing": (None, []),
    "built": ("nothing", [BUILD, "shard ../code --tokenizer web --name code", "export dataset/web --format npy"]),
    "exported": ("built", ["export tokenizer/web --format hf --out out"]),
    "piped": ("built", ["run job.toml"]),
    "removed": ("built", ["rm dataset/code export/web-npy --yes"]),
    "purged": ("built", [f"purge --text '{SECRET}' --yes", BUILD, "alias dataset/web prod"]),
    "bundled": ("purged", ["push --all --to all.tar"]),
}


class Case(NamedTuple):
    """With `at_once`, the registry shows none of the command's changes or all of them."""

    start: str
    line: str
    home: str = "home"
    at_once: bool = True

    @property
    def command(self):
        return self.line.split()[0]


CASES = {
    "build": Case("nothing", f"{BUILD} --promote prod", at_once=False),
    "run": Case("piped", "run job.toml", at_once=False),
    "mix": Case("built", "mix web=1 code=1 --name blend --tokens 500 --dedup"),
    "export": Case("built", "export dataset/web --format megatron --out out"),
    "export beside other files": Case("exported", "export dataset/web --format megatron --out out"),
    "grow": Case("built", "grow web ../code --source code --add 20"),
    "purge": Case("built", f"purge --contains '{NAME}' --yes"),
    "purge a file": Case("built", "purge --source ../web/a.jsonl --yes"),
    "gc": Case("removed", "gc --yes"),
    "push": Case("purged", "push --all --to other"),
    "push a bundle": Case("bundled", "push dataset/web --to all.tar"),
    "pull": Case("built", "pull dataset/code --from home", home="other"),
    "pull a bundle": Case("bundled", "pull all.tar", home="other"),
}


@contextmanager
def statements_compiled_once():
    """SQLAlchemy compiles each statement anew for each registry that is opened, which would be half of the work."""
    create, dialects, compiled = sqlalchemy.create_engine, {}, {}

    def create_engine(*arguments, **keywords):
        engine = create(*arguments, **keywords)
        engine.dialect = dialects.setdefault(engine.name, engine.dialect)
        engine.update_execution_options(compiled_cache=compiled)
        return engine

    with mock.patch.object(sqlalchemy, "create_engine", create_engine):
        yield


def copy(folder, target):
    """Replace a folder with a copy that keeps the store's hard links."""
    shutil.rmtree(target, ignore_errors=True)
    subprocess.run(["cp", "-a", folder, target], check=True)
    return target


@dataclass
class State:
    """All that is in a folder. `files` has a hash for each file, and None for each empty folder outside a home."""

    files: dict
    versions: set
    aliases: set
    takedowns: dict
    problems: list
    runs: dict

    @classmethod
    def of(cls, folder):
        state = cls({}, set(), set(), {}, [], {})
        for parent, folders, names in os.walk(folder):
            within = Path(parent).relative_to(folder)
            is_home = within.parts[:1] in (("home",), ("other",))
            if not (folders or names or within == Path("tmp")) and (not is_home or "tmp" in within.parts[:-1]):
                state.files[str(within)] = None
            for name in names if within.name not in RANDOM else ():
                state.files[str(within / name)] = name != SQLITE_FILE and sha256_file(Path(parent, name))
        for home in (path.parent for path in folder.glob(f"*/{SQLITE_FILE}")):
            with Registry(home) as registry:
                state.add(home.name, registry)
        return state

    def add(self, home, registry):
        self.versions |= {(home, each.ref, each.digest, each.state) for each in registry.versions(state=None)}
        self.aliases |= {(home, each.alias, each.ref) for each in registry.aliases()}
        self.takedowns |= {(home, each.number, each.digest): each.state for each in registry.takedowns()}
        self.problems += audit(registry).problems
        every = Filters(since=None, until=None, settings=None, limit=None)
        on_record = registry.database.read(list_runs, every, dead=(), status=None)  # a look-up would notice the dead
        self.runs |= {run.id: run for run in on_record}

    @property
    def record(self):
        return self.versions, self.aliases, self.takedowns.keys()

    def under(self, name):
        """The files at or below a name, without the hidden ones."""
        return {path: sha256 for path, sha256 in self.files.items() if path.split("/")[0] == name and "/." not in path}


class Site:
    """`work` has all that a command may write to. It keeps its path, since a registry knows its locks by theirs."""

    def __init__(self, root, web, code):
        self.root, self.work = root, root / "work"
        write_jsonl(root / "web/a.jsonl", [SECRET, *web[: len(web) // 2 + 1]])
        write_jsonl(root / "web/b.jsonl", web[len(web) // 2 :])  # one document twice, so that a shard is rewritten
        write_jsonl(root / "code/c.jsonl", code)

    def start(self, name):
        """Put a state of `STARTS` into `work`."""
        kept, (earlier, lines) = self.root / name, STARTS[name]
        if kept.exists():
            copy(kept, self.work)
            return
        if earlier:
            self.start(earlier)
        else:
            (self.work / "tmp").mkdir(parents=True)
            (self.work / "job.toml").write_text(PIPELINE)
        for line in lines:
            outcome = self.run(Case(name, line))
            assert outcome.status == 0, outcome.stderr
        if name == "piped":  # so that the next run has a folder, a lock file and an alias to replace
            (self.work / "job.toml").write_text(PIPELINE.replace("[steps.files]", "bos = true\n[steps.files]"))
        copy(self.work, kept)

    @contextmanager
    def entered(self):
        with chdir(self.work), mock.patch.object(tempfile, "tempdir", str(self.work / "tmp")):
            yield

    def run(self, case):
        with self.entered():
            return Cli(self.work / case.home).run(*shlex.split(case.line))

    def look(self):
        """Look at a copy, since opening a registry may mend it."""
        return State.of(copy(self.work, self.root / "seen"))


class Trial:
    """One case, with the states before and after an unbroken run."""

    def __init__(self, site, case):
        self.site, self.case = site, case
        site.start(case.start)
        self.before = site.look()
        outcome = site.run(case)
        assert outcome.status == 0, outcome.stderr
        self.after = site.look()
        assert self.after.files != self.before.files and self.after.problems == []
        site.start(case.start)

    def check_stopped(self):
        """Nothing in `work` looks complete that is not. Return its state."""
        now, before, after = self.site.look(), self.before, self.after
        assert now.versions <= before.versions | after.versions, "a version that an unbroken run does not make"
        assert now.aliases in (before.aliases, after.aliases), "only some aliases moved"
        assert not self.case.at_once or now.record in (before.record, after.record), "only part of it is on record"
        if "unfinished" in now.takedowns.values():
            assert "is unfinished" in "".join(now.problems), "the audit misses an unfinished takedown"
        else:
            assert now.problems == [], now.problems
        if "standing" in now.takedowns.values():
            assert not files_with([NAME.encode()], self.site.work), "the takedown stands, and its text remains"
        for name in ("out", "all.tar", "job.lock"):
            found, old, new = (state.under(name) for state in (now, before, after))
            if old and old.items() < new.items():  # beside other files, an export's record says that it is whole
                assert old.items() <= found.items() <= new.items(), f"{name} has a broken file"
                assert found == new or f"out/{RECORD_FILE}" not in found, "half an export"
            else:
                assert found in (old, new) or (name == "out" and not found), f"{name} is neither the old nor the new"
        if any(run.status == "succeeded" and not run.pipeline for run in self._new_runs(now)):
            assert now.record == after.record and now.under("out") == after.under("out"), "it succeeded too early"
        return now

    def check_rerun(self, stopped):
        """Run the command again: it ends as an unbroken one does, and repeats no finished step. Return the state."""
        outcome = self.site.run(self.case)
        has_ended = any(run.status == "succeeded" for run in self._new_runs(stopped))
        if not (self.case.command == "grow" and has_ended and "has already contributed" in outcome.stderr):
            assert outcome.status == 0, outcome.stderr
        now, after = State.of(self.site.work), self.after
        assert (now.record, now.takedowns) == (after.record, after.takedowns), "other versions, aliases or takedowns"
        assert now.problems == [], now.problems
        assert now.files == after.files, f"other files: {sorted(dict(now.files.items() ^ after.files.items()))}"
        assert all(run.status != "running" for run in now.runs.values()), "a dead run shows as running"
        with Registry(self.site.work / self.case.home) as registry:
            earlier, later = (
                [step for run in runs if run.flow != "pull" for step in registry.steps(run.id) if step.digest]
                for runs in (self._new_runs(stopped), [now.runs[id] for id in now.runs.keys() - stopped.runs.keys()])
            )
        assert not {step.key for step in earlier} & {step.key for step in later if not step.reused}, "a step ran again"
        return now

    def _new_runs(self, state):
        return [run for id, run in state.runs.items() if id not in self.before.runs]
