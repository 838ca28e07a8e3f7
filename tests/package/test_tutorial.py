"""The tutorial's commands are taken from the page, and must print what it shows.

Its `console` block, which installs, is not run. The others are: `sh` has commands, `text` lines that those print, in
order, and `toml` a file.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import astuple
from pathlib import Path

import pytest

from tests.fixtures.commands import Cli, Outcome

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/tutorial.md").read_text()


def run_line(line, patch):
    """tokenmill runs in this process, so that Prefect and the kernels load once."""
    match shlex.split(line):
        case ["cd", folder]:
            patch.chdir(folder)
            return Outcome(0, "", "")
        case ["tokenmill", *words, ">", file]:
            outcome = Cli(Path(".tokenmill")).run(*words)
            Path(file).write_text(outcome.stdout)
            return Outcome(outcome.status, "", outcome.stderr)
        case ["tokenmill", *words]:
            return Cli(Path(".tokenmill")).run(*words)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    env["OMP_NUM_THREADS"] = "1"  # on busy cores, torch's threads spend most of their time waiting for each other
    done = subprocess.run(["sh", "-c", line], capture_output=True, text=True, env=env, check=False)
    return Outcome(done.returncode, done.stdout, done.stderr)


def first_not_printed(shown, printed):
    lines = (" ".join(line.split()) for line in printed.splitlines())
    for wanted in filter(str.strip, shown.splitlines()):
        pattern = ".*".join(map(re.escape, " ".join(wanted.split()).split("…")))
        pattern = pattern.replace(r"\ .*\ ", " (.* )?")  # what is left out may be nothing, on another Python's texts
        if not any(re.fullmatch(pattern, line) for line in lines):
            return wanted
    return None


@pytest.mark.parametrize(
    ("shown", "missing"), [("a  …\n\nc", None), ("c\na 1", "a 1"), ("a", "a"), ("a …\na …", "a …"), ("a .", "a .")]
)
def test_lines_must_be_printed_whole_and_in_order(shown, missing):
    assert first_not_printed(shown, "a 1\nb\nc\n") == missing
    assert [first_not_printed("a … b", line) for line in ("a b", "a 1 b", "a 1b")] == [None, None, "a … b"]


def test_the_tutorial_does_what_it_says(prefect_api, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    history, printed, exported = [], "", []
    for block in re.finditer(r"^```(\w+)\n(.*?)^```$", PAGE, re.DOTALL | re.MULTILINE):
        language, text = block.groups()
        if language == "toml":
            Path(re.findall(r"Save this as `(.+)`", PAGE[: block.start()])[-1]).write_text(text)
        elif language == "sh":
            printed = ""
            for line in text.splitlines():
                status, stdout, stderr = astuple(run_line(line, monkeypatch))
                assert status == 0 or "has changed" in stderr, f"{line}\n{stderr}"
                history.append((line, status, stdout, stderr))
                printed += stdout + stderr
                if line.startswith("tokenmill run"):
                    exported.append(Path("megatron/train_text_document.bin").read_bytes())
        elif language == "text":
            assert first_not_printed(text, printed) is None, printed
        else:
            assert language == "console"

    # The rest is what the page says in words.
    assert [status for _, status, _, _ in history] == [0] * (len(history) - 1) + [1]
    warnings = re.findall("Warning: (.*)", next(err for line, _, _, err in history if line.startswith("tokenmill run")))
    assert len(warnings) == 4
    assert all(word in each for word, each in zip(["logo.png", "line 3", "line 4", "smaller"], warnings, strict=True))
    steps = next(out for line, _, out, _ in history if "pretrain.py" in line).splitlines()
    assert json.loads(steps[-1])["loss"] < json.loads(steps[0])["loss"] - 0.5

    mill = Cli(tmp_path / ".tokenmill")
    before, after = (mill.run("decode", "tok", stdin=json.dumps(list(memoryview(ids).cast("H")))) for ids in exported)
    assert ("Jo Example" in before.stdout, "jo@example.org" in before.stdout) == (True, False)
    assert (after.status, "Jo Example" in after.stdout) == (0, False)
    assert [path for path in mill.home.rglob("*") if path.is_file() and b"Mill Lane" in path.read_bytes()] == []
    assert "Jo Example" in (tmp_path / "raw/prose/people.csv").read_text()
    assert not (tmp_path / "receiver/.tokenmill").exists()
