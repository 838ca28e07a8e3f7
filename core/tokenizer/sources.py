"""Other people's tokenizer files."""

from pathlib import Path

from tokenmill.tokenizer.model import ForeignModel, Model
from tokenmill.tokenizer.spm_file import read_spm


def read_source(path: Path) -> Model | ForeignModel:
    return read_spm(path)
