"""What the benchmarks share: reading the corpus, timing a call or a command, and printing ratios."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

CORES = len(os.sched_getaffinity(0))
TOKENMILL = [sys.executable, "-m", "tokenmill.cli"]


def corpus_texts(corpus: Path, every: int = 1, start: int = 0, prefix: str = "") -> Iterator[str]:
    """Yield every `every`-th document of a folder's JSON Lines files, or of those whose names start with `prefix`."""
    for path in sorted(corpus.rglob(f"{prefix}*.jsonl")):
        with path.open("rb") as lines:
            yield from (json.loads(line)["text"] for number, line in enumerate(lines) if number % every == start)


def multiply_corpus(corpus: Path, out: Path, times: int) -> Path:
    """Write `times` copies of a corpus. Each text gets its copy's number, so that nothing can be reused."""
    for path in sorted(corpus.rglob("*.jsonl")):
        data = path.read_bytes()
        if b'"text": "' not in data:
            raise SystemExit(f'{path}: its copies would be equal. Write its records as {{"text": "..."}}.')
        for copy in range(times):
            target = out / path.relative_to(corpus).with_stem(f"{path.stem}-{copy}")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(data.replace(b'"text": "', b'"text": "%d ' % copy))
    return out


def timed(action: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


@dataclass(frozen=True)
class Measured:
    """`peak_mb` is the resident memory of the command's largest process."""

    seconds: float
    peak_mb: float
    stdout: str

    def json(self) -> Any:
        return json.loads(self.stdout)


# A child's peak memory starts at its parent's, so a small process stands between the benchmark and the command.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - start} {usage.ru_maxrss / 1024}", file=sys.stderr)
sys.exit(status != 0)
"""


def measure(command: Sequence[object], env: Mapping[str, str] | None = None) -> Measured:
    """Run a command to its end, with `env` added to the environment."""
    words = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    done = subprocess.run(words, capture_output=True, text=True, env={**os.environ, **(env or {})}, check=False)
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr[-4000:]}")
    seconds, peak_mb = map(float, done.stderr.split()[-2:])
    return Measured(seconds, peak_mb, done.stdout)


def tokenmill(*arguments: object, home: Path, env: Mapping[str, str] | None = None) -> Measured:
    return measure([*TOKENMILL, *arguments, "--home", home, "--json"], env)


@contextmanager
def copied_home(home: Path) -> Iterator[Path]:
    """Yield a copy of a home, and remove it afterwards, so that the next run has nothing to reuse."""
    with tempfile.TemporaryDirectory(dir=home.parent) as name:
        yield shutil.copytree(home, Path(name, "home"))


@contextmanager
def sharded(corpus: Path, trained: Path, *flags: object, env: Mapping[str, str] | None = None) -> Iterator[Measured]:
    """Shard in a copy of a home that has the tokenizer `web`. The dataset lasts until the block ends."""
    with copied_home(trained) as home:
        yield tokenmill("shard", corpus, "--tokenizer", "web", "--name", "web", *flags, home=home, env=env)


def shard(corpus: Path, trained: Path, *flags: object, env: Mapping[str, str] | None = None) -> Measured:
    with sharded(corpus, trained, *flags, env=env) as measured:
        return measured


def factor(ratio: float) -> str:
    return f"{ratio:.2f}x"


def print_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a Markdown table."""
    for row in (headers, ["---"] * len(headers), *rows):
        print("| " + " | ".join(f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
    print(flush=True)
