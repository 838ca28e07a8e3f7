"""Tokenizers: their models, their files, and the encoders that give the stock libraries' ids."""

from typing import TYPE_CHECKING

from tokenmill.imports import lazy_attributes

if TYPE_CHECKING:
    from tokenmill.tokenizer.api import Tokenizer, load_tokenizer

__all__ = ["Tokenizer", "load_tokenizer"]

__getattr__ = lazy_attributes(__name__, dict.fromkeys(__all__, "tokenmill.tokenizer.api"))
