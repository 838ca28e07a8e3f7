"""A document that has to go, and ways to run flows and look for it."""

import hashlib
from pathlib import Path

from tests.fixtures.reading import inline_run
from tokenmill import load_tokenizer
from tokenmill.flows.catalog import FLOWS
from tokenmill.json_records import to_json

SECRET = "Zebulon Quixotry, zq@marzipan-row.org, lives at 17 Marzipan Row, and asks to be forgotten by every machine."
NAME = "Zebulon Quixotry"


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def flow(mill, which, **settings):
    """Run a flow's body with no Prefect task for each step. `ran` has the names of the steps that were not reused."""
    entry = FLOWS[which]
    given = {
        name: [str(value)] if isinstance(value, Path) and name in _LISTS else value for name, value in settings.items()
    }
    with inline_run(mill.home) as run:
        result = to_json(entry.load_flow().body(run, entry.load_settings()(**given).resolved()))
        ran = [step.name for step in run.registry.steps(run.recorder.id) if not step.reused]
        applied = {each.number: each.documents for each in run.registry.applied_takedowns(run.recorder.id)}
    return result | {"ran": ran, "applied": applied, "warnings": run.warnings, "funnel": to_json(run.funnel)}


_LISTS = ("corpus", "on", "episodes")


def traces_of(text, tokenizer, last=12):
    """The end of a text, which no mask alters: as UTF-8, and as ids of two and of four bytes."""
    ids = load_tokenizer(tokenizer).encode(text)[-last:]
    return [text[-45:].encode(), *(b"".join(id.to_bytes(size, "little") for id in ids) for size in (2, 4))]


def files_with(traces, *folders):
    """Search every byte of every file, whatever it is: the databases, their free pages and logs too."""
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return [path for path in files if any(trace in data for data in [path.read_bytes()] for trace in traces)]


def refs(entries):
    return [entry["ref"] for entry in entries]
