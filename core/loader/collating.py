"""Items to a batch."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tokenmill.imports import require

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", extra="torch")


def flatten(items: Sequence[Mapping[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    """Join items end to end as a batch of one row. Give it to a `DataLoader` as its `collate_fn`.

    With FlashAttention, transformers takes the documents' bounds from `position_ids` only in a batch of one row. In any
    other it lets a row's documents attend to each other, and says nothing.
    """
    return {name: torch.cat([item[name] for item in items])[None] for name in items[0]}
