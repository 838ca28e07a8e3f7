"""Tokenizers for robot actions: BPE over the binned dimensions of each time step."""

from typing import TYPE_CHECKING

from tokenmill.imports import lazy_attributes

if TYPE_CHECKING:
    from tokenmill.actions.cells import cell_chunks
    from tokenmill.actions.tokenizer import ActionTokenizer
    from tokenmill.actions.training import train_bpe
    from tokenmill.actions.vocabulary import ActionVocabulary

__all__ = ["ActionTokenizer", "ActionVocabulary", "cell_chunks", "train_bpe"]

__getattr__ = lazy_attributes(
    __name__,
    {
        "ActionTokenizer": "tokenmill.actions.tokenizer",
        "ActionVocabulary": "tokenmill.actions.vocabulary",
        "cell_chunks": "tokenmill.actions.cells",
        "train_bpe": "tokenmill.actions.training",
    },
)
