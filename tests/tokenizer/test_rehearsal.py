"""The process that compiles the encoder beside a first run."""

import subprocess
import sys

import psutil
import pytest

from tokenmill.arrays.kernels import before_compiling
from tokenmill.tokenizer import rehearsal

SCRIPT = """
import gc
from pathlib import Path
from numba.extending import is_jitted
from tokenmill.arrays.ragged import Ragged
from tokenmill.tokenizer.engine import Engine
from tokenmill.tokenizer.rehearsal import rehearse
from tokenmill.training.native import train_native
from tokenmill.training.options import TrainOptions
from tokenmill.training.rules import WordRules

def compiled():
    kernels = (each for each in gc.get_objects() if type(each).__name__ == "CPUDispatcher" and is_jitted(each))
    return {(each.__name__, signature) for each in kernels for signature in each.signatures}

rehearse()
texts = Ragged.of_strings(["some words to learn from, and then to encode"] * 3)
for options in (TrainOptions(model_type="unigram"), TrainOptions(model_type="byte-bpe")):
    model, _ = train_native(WordRules.of(options).count(texts), options, 400)
    before, engine = compiled(), Engine(model, Path())
    assert engine.decode(engine.encode(texts)).strings() == texts.strings()
    assert len(before) > 10 and compiled() == before, compiled() - before
"""


def test_the_rehearsal_compiles_what_trained_models_encode_with():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)


@pytest.mark.parametrize("cores", [1, 2])
def test_it_starts_only_for_a_compile_with_a_core_to_spare_and_ends_with_the_command(monkeypatch, cores):
    monkeypatch.setattr(rehearsal, "available_cores", lambda: cores)
    earlier = set(psutil.Process().children())
    with rehearsal.compiling_ahead():
        assert set(psutil.Process().children()) <= earlier
        for action in before_compiling:
            action()
        started = set(psutil.Process().children()) - earlier
    assert [child.is_running() for child in started] == [False] * (cores - 1)
    assert not before_compiling


def test_it_ends_when_its_parent_is_killed(monkeypatch):
    """All that it notices of that is a closed pipe. Here it would otherwise wait for an hour."""
    stuck = "import runpy, time, tokenmill.tokenizer.engine as e; e.Engine = lambda *_: time.sleep(3600); "
    popen, children = subprocess.Popen, []

    def start(command, **options):
        script = stuck + f"runpy.run_module({command[-1]!r}, run_name='__main__')"
        children.append(popen([command[0], "-c", script], **options))
        return children[0]

    monkeypatch.setattr(rehearsal, "available_cores", lambda: 2)
    monkeypatch.setattr(subprocess, "Popen", start)
    with rehearsal.compiling_ahead():
        before_compiling[0]()
        children[0].stdin.close()
        assert children[0].wait(240) == 0
