"""The D2 format: what its JSON files hold, and the tensor shapes that follow from them."""

import hashlib
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, StrictInt, StrictStr

from tokenmill.arrays.ragged import Array, offsets_of

MANIFEST = "manifest.json"
MANIFEST_SCHEMA = "d2.manifest.v1"
SHARD_SCHEMA = "d2.shard.v1"

HELD_OUT_FAMILIES = ("chronology", "motion_outline")
FITTING_SPLITS = ("train", "dev", "val")

Positive = Annotated[StrictInt, Field(ge=1, lt=2**31)]
Natural = Annotated[StrictInt, Field(ge=0, lt=2**31)]
Id = StrictStr | StrictInt


class D2Config(BaseModel):
    """The constants of a D2 dataset. The defaults are the stock ones."""

    model_config = ConfigDict(frozen=True, from_attributes=True, use_attribute_docstrings=True)

    W: Positive = 128
    """Positions in a block's window."""
    K: Positive = 5
    """Tokens that a block predicts."""
    topk: Positive = 20
    """Candidates kept of each of the teacher's predictions."""
    tap_layers: tuple[StrictInt, ...] = Field(default=(37, 38, 39), min_length=1)
    """The teacher's layers whose outputs are stored, side by side."""
    hidden: Positive = 5120
    """The width of one layer's output."""
    noise_token: Natural = 128799
    """The id that a draft model puts at positions it has yet to predict."""
    vocab_size: Positive = 129280
    """The number of ids."""


class FileEntry(BaseModel):
    """A shard, as the manifest lists it."""

    file: StrictStr
    sha256: StrictStr
    sidecar: StrictStr
    sidecar_sha256: StrictStr


class SequenceEntry(BaseModel):
    """A sequence, as its sidecar lists it: a prompt, and from `gen_start` on what was generated."""

    seq_id: Id
    family: StrictStr
    source_docs: list[Id]
    prompt_sha256: StrictStr | None = None
    L: Natural
    gen_start: Natural
    tokens_sha256: StrictStr

    @property
    def blocks(self) -> int:
        return self.L - self.gen_start - 1


def tokens_sha256(tokens: Array) -> str:
    return hashlib.sha256(tokens.astype("<i4").tobytes()).hexdigest()


def sequence_index(lengths: Array | Sequence[int], gen_starts: Array | Sequence[int], window: int) -> Array:
    """Return `seq_index`, whose columns are tok_off, L, gen, r0, row_off, nr, span_off, ns."""
    length, gen = np.asarray(lengths, np.int64), np.asarray(gen_starts, np.int64)
    first_row = np.maximum(0, gen - window)
    rows, span = length - first_row, length - gen
    token_at, row_at, span_at = (offsets_of(counts)[:-1] for counts in (length, rows, span))
    return np.stack([token_at, length, gen, first_row, row_at, rows, span_at, span], axis=1)


def tensor_shapes(index: Array, config: D2Config) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Return the safetensors type and the shape of each tensor of the shard with this `seq_index`."""
    tokens, rows, span = index[:, [1, 5, 7]].sum(axis=0).tolist()
    return {
        "seq_index": ("I64", (len(index), 8)),
        "tokens": ("I32", (tokens,)),
        "row_pos": ("I32", (rows,)),
        "taps": ("BF16", (rows, len(config.tap_layers) * config.hidden)),
        "top_ids": ("I32", (span, config.topk)),
        "top_lp": ("F32", (span, config.topk)),
        "resid": ("F32", (span,)),
    }
