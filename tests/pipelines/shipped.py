"""The pipeline in deployments/, at a size that fits the tests' corpus."""

import re
import shutil

from tests.fixtures.corpora import write_corpus
from tests.ops.served import DEPLOYMENTS

SMALLER = {"vocab_size = 32000": "vocab_size = 600", '"5M"': "3000", '"500k"': "1000"}
STEPS = ["tok", "prose", "source", "main", "anneal", "files"]


def write_shipped(folder):
    if not (folder / "corpus").exists():
        write_corpus(folder / "corpus")
    shutil.copy(DEPLOYMENTS / "filters.py", folder)
    text, count = re.subn(
        "|".join(SMALLER), lambda match: SMALLER[match[0]], (DEPLOYMENTS / "pretrain.toml").read_text()
    )
    assert count == len(SMALLER)
    (folder / "pretrain.toml").write_text(text)
    return folder / "pretrain.toml"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
