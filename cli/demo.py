"""`tokenmill demo`: a build on text that every Python has."""

import json as jsonlib
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from pydoc_data.topics import topics

from tokenmill.cli.making import run_flow
from tokenmill.cli.output import Home, Json
from tokenmill.flows.recipes import check_settings
from tokenmill.flows.settings.building import BuildSettings
from tokenmill.io.files import atomic_file
from tokenmill.storage.home import resolve_home

_NOT_LIBRARY = {"site-packages", "dist-packages", "test", "tests", "idle_test", "pydoc_data", "encodings"}


def demo(*, home: Home = None, json: Json = False) -> int:
    """Build tokenizer/demo and dataset/demo from this Python's library source and help texts.

    The corpus is written to demo-corpus in the home, where you can use it for the other commands.
    """
    corpus = resolve_home(home) / "demo-corpus"
    library = Path(sysconfig.get_path("stdlib"))
    names = sorted(path.relative_to(library) for path in _sources(library))
    _write(corpus / "code", ((name.as_posix(), (library / name).read_text("utf-8", "replace")) for name in names))
    _write(corpus / "web", sorted(topics.items()))
    settings = {"corpus": [str(corpus)], "name": "demo", "home": home, "vocab_size": 16_000}
    # The default quotas are sized for gigabytes. These are ones that a few megabytes can fill.
    quotas = {"quota_overrides": {"code": 3000, "web": 150}, "splits": {"train": 0.95, "val": 0.05}}
    return run_flow("build", check_settings(BuildSettings, settings | quotas), json=json)


def _sources(library: Path) -> Iterable[Path]:
    yield from library.glob("*.py")
    for package in library.iterdir():
        if package.name not in _NOT_LIBRARY and package.is_dir():
            yield from (
                path for path in package.rglob("*.py") if _NOT_LIBRARY.isdisjoint(path.relative_to(library).parts)
            )


def _write(folder: Path, documents: Iterable[tuple[str, str]]) -> None:
    """The few texts that spell out the control token <s> are left out, since they would draw a warning."""
    kept = ((name, text) for name, text in documents if text.strip() and "<s>" not in text)
    with atomic_file(folder / "python.jsonl") as temporary, temporary.open("w") as file:
        file.writelines(jsonlib.dumps({"id": name, "text": text}) + "\n" for name, text in kept)
