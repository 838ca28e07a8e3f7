"""From a folder of text to a tokenizer and verified training shards, reproducibly."""

from typing import TYPE_CHECKING

from tokenmill.errors import CheckError, InputError, TokenmillError
from tokenmill.imports import lazy_attributes

if TYPE_CHECKING:
    from tokenmill.api import Tokenizer, load_tokenizer

__all__ = ["CheckError", "InputError", "Tokenizer", "TokenmillError", "load_tokenizer"]
__version__ = "0.2.0"

__getattr__ = lazy_attributes(__name__, {"Tokenizer": "tokenmill.api", "load_tokenizer": "tokenmill.api"})
