"""Which split a document belongs to: decided by its content or its group alone, never by a seed or a file."""

import math
import re
from collections.abc import Iterable

import numpy as np
from pydantic import Field, field_validator

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array
from tokenmill.options import Options, Weights

TRAIN = "train"

_RESERVED = ("tokenizer", "ancestors")


def in_precedence(names: Iterable[str]) -> list[str]:
    """Sort splits by which keeps a contested document: train, then the others by name."""
    return sorted(names, key=lambda name: (name != TRAIN, name))


class SplitOptions(Options):
    splits: Weights = Field(default={TRAIN: 0.99, "val": 0.01})
    """Each split's share of the documents, as in train=0.98,val=0.01,test=0.01."""

    @field_validator("splits")
    @classmethod
    def _check_splits(cls, splits: dict[str, float]) -> dict[str, float]:
        for name, share in splits.items():
            if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
                raise ValueError(f'the split name "{name}" may hold only letters, digits, "-" and "_"')
            if name.lower() in _RESERVED:
                raise ValueError(f'a dataset has a folder of its own named "{name.lower()}"; choose another split name')
            if share < 0:
                raise ValueError(f'the share of "{name}" is negative')
        if not math.isclose(sum(splits.values()), 1, abs_tol=1e-6):
            raise ValueError(f"the shares add up to {sum(splits.values()):g}; make them add up to 1")
        return splits

    @property
    def split_names(self) -> list[str]:
        return in_precedence(name for name, share in self.splits.items() if share)

    def assign_splits(self, documents: Documents) -> Array:
        """Return each document's index in `split_names`."""
        hashes = np.array(documents.array("content_hash"))
        groups = documents.ragged("group")
        grouped = np.flatnonzero(groups.lengths)
        hashes[grouped] = groups.take(grouped).sha256()
        # The last bytes, since the first ones order and partition documents elsewhere. 53 bits are exact in a float.
        positions = (hashes[:, 24:].copy().view("<u8")[:, 0] >> np.uint64(11)) / 2.0**53
        edges = np.cumsum([self.splits[name] for name in self.split_names])
        return np.asarray(np.searchsorted(edges[:-1], positions, "right"))
