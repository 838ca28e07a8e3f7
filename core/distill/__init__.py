"""D2 datasets: a teacher's hidden states and log-probabilities, for training a draft model."""

from typing import TYPE_CHECKING

from tokenmill.imports import lazy_attributes

if TYPE_CHECKING:
    from tokenmill.distill.blocks import D2Blocks, SyntheticBlocks, collate
    from tokenmill.distill.format import D2Config

__all__ = ["D2Blocks", "D2Config", "SyntheticBlocks", "collate"]

__getattr__ = lazy_attributes(
    __name__, {**dict.fromkeys(__all__, "tokenmill.distill.blocks"), "D2Config": "tokenmill.distill.format"}
)
