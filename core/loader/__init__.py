"""Feeding a dataset to torch. Needs no Prefect, no registry and no compiled kernel."""

from typing import TYPE_CHECKING

from tokenmill.imports import lazy_attributes

if TYPE_CHECKING:
    from tokenmill.loader.collating import flatten
    from tokenmill.loader.dataset import TokenDataset
    from tokenmill.loader.packing import PackingStats
    from tokenmill.loader.sampler import TokenSampler

__all__ = ["PackingStats", "TokenDataset", "TokenSampler", "flatten"]

__getattr__ = lazy_attributes(
    __name__,
    {
        "PackingStats": "tokenmill.loader.packing",
        "TokenDataset": "tokenmill.loader.dataset",
        "TokenSampler": "tokenmill.loader.sampler",
        "flatten": "tokenmill.loader.collating",
    },
)
