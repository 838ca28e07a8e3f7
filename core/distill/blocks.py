"""Training blocks for a draft model: a window of the teacher's hidden states, and the K tokens after the next."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from tokenmill.arrays.ragged import Array, offsets_of
from tokenmill.arrays.tensor_layout import map_file
from tokenmill.distill.checks import inspect_d2
from tokenmill.distill.families import source_families
from tokenmill.distill.format import HELD_OUT_FAMILIES, D2Config, sequence_index
from tokenmill.errors import CheckError, InputError, suggest
from tokenmill.imports import require
from tokenmill.io.hashing import fingerprint

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", extra="torch")

_WINDOWED = ("taps", "engine_mx", "has_taps", "mask")
_FIRST_SYNTHETIC_POSITION = 12


class Block(TypedDict):
    inputs: dict[str, torch.Tensor]
    targets: dict[str, torch.Tensor]
    request: str | int


class D2Blocks:
    """The blocks of one split, as a map-style torch dataset. Opening checks all splits, and raises CheckError.

    Attributes:
        config: the dataset's constants.
        fingerprint: identifies the manifest and the split.
        request_tasks: each seq_id, in all splits, to its `family` label.
        request_families: each seq_id, in all splits, to the id of its source family.
        sequence_b: for each sequence that has blocks, its position among all of the split's sequences.
    """

    def __init__(
        self,
        manifest: str | os.PathLike[str],
        split: str = "train",
        *,
        held_out_families: Collection[str] = HELD_OUT_FAMILIES,
    ) -> None:
        found = inspect_d2(Path(manifest).absolute(), held_out_families)
        found.raise_problems()
        assert found.config is not None
        if split not in found.splits:
            names = ", ".join(found.splits)
            raise InputError(f'{manifest}: no split "{split}" (it has {names}).{suggest(split, found.splits)}')
        requests = found.requests(split)
        self.config: D2Config = found.config
        self.fingerprint = hashlib.sha256((found.manifest_sha256 + split).encode()).hexdigest()
        self.sequence_b = [number for number, request in enumerate(requests) if request.blocks]
        if not self.sequence_b:
            raise CheckError(f'{manifest}: the split "{split}" has no block. Choose another split.')
        self.request_tasks: dict[str | int, str] = {}
        self.request_families: dict[str | int, str] = {}
        for name in found.splits:
            self.request_tasks |= {request.seq_id: request.family for request in found.requests(name)}
            self.request_families |= source_families(name, found.requests(name))

        self._paths = [shard.path for shard in found.splits[split]]
        self._seq_ids = [request.seq_id for request in requests]
        self._first_sequence = offsets_of([len(shard.requests) for shard in found.splits[split]])
        self._first_block = offsets_of([request.blocks for request in requests])
        self._mapped: tuple[int, dict[str, Array]] | None = None

    def __len__(self) -> int:
        return int(self._first_block[-1])

    def __getitem__(self, index: int) -> Block:
        sequence, step = self._locate(index)
        shard = int(np.searchsorted(self._first_sequence, sequence, "right")) - 1
        tensors = self._tensors(shard)
        row = tensors["seq_index"][sequence - self._first_sequence[shard]]
        return _cut_block(tensors, row, step, self.config, self._seq_ids[sequence])

    def supervised_tokens(self, index: int) -> int:
        """Return how many of a block's K targets lie inside its sequence, without reading a shard."""
        sequence, step = self._locate(index)
        return min(self.config.K, int(self._first_block[sequence + 1] - self._first_block[sequence]) - step)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_mapped": None}

    def _locate(self, index: int) -> tuple[int, int]:
        """Return a block's sequence, and its number within that sequence."""
        index = range(len(self))[index]
        sequence = int(np.searchsorted(self._first_block, index, "right")) - 1
        return sequence, index - int(self._first_block[sequence])

    def _tensors(self, shard: int) -> dict[str, Array]:
        mapped = self._mapped
        if mapped is None or mapped[0] != shard:
            memory, layout = map_file(self._paths[shard])
            mapped = self._mapped = shard, {name: place.view(memory) for name, place in layout.tensors.items()}
        return mapped[1]


class SyntheticBlocks:
    """Seeded random blocks with P = 12 + i, for testing a model without data.

    `config` is a D2Config, or a mapping with some of its fields.
    """

    def __init__(self, config: D2Config | Mapping[str, Any], count: int = 8, *, seed: int = 0) -> None:
        self.config = D2Config.model_validate(config)
        if count < 1 or seed < 0:
            raise InputError(f"count must be at least 1 and seed at least 0, not {count} and {seed}.")
        if self.config.topk > self.config.vocab_size:
            raise InputError(f"topk ({self.config.topk}) must not exceed vocab_size ({self.config.vocab_size}).")
        self.fingerprint = fingerprint(["d2.synthetic.v1", self.config.model_dump(), count, seed])
        self._count, self._seed = count, seed

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Block:
        index, config = range(self._count)[index], self.config
        random = np.random.default_rng([self._seed, index])
        gen_start = _FIRST_SYNTHETIC_POSITION + index + 1
        [row] = sequence_index([gen_start + config.K + 1], [gen_start], config.W)
        _, length, _, _, _, rows, _, span = row.tolist()
        taps = random.standard_normal((rows, len(config.tap_layers) * config.hidden), np.float32)
        masses = -np.sort(-random.dirichlet(np.ones(config.topk + 1), span))
        tensors = {
            "tokens": random.integers(config.vocab_size, size=length),
            "taps": (taps.view(np.uint32) >> 16).astype(np.uint16),
            "top_ids": np.stack([random.choice(config.vocab_size, config.topk, replace=False) for _ in range(span)]),
            "top_lp": np.log(masses[:, :-1]),
            "resid": masses[:, -1],
        }
        return _cut_block(tensors, row, 0, config, f"synthetic-{index}")

    def supervised_tokens(self, index: int) -> int:
        """Return K: a synthetic block never runs past its sequence's end."""
        return self.config.K


def collate(blocks: Sequence[Block]) -> Block:
    """Join blocks into a batch, padding shorter windows on the left with zeros."""
    if not blocks:
        raise InputError("collate needs at least one block.")
    longest = max(block["inputs"]["positions"].shape[1] for block in blocks)
    inputs = [_pad_left(block["inputs"], longest) for block in blocks]
    targets = [block["targets"] for block in blocks]
    return {
        "inputs": {name: torch.cat([part[name] for part in inputs]) for name in inputs[0]},
        "targets": {name: torch.cat([part[name] for part in targets]) for name in targets[0]},
        "request": "batch",
    }


def _pad_left(inputs: Mapping[str, torch.Tensor], width: int) -> dict[str, torch.Tensor]:
    positions = inputs["positions"]
    missing = width - positions.shape[1]
    earlier = positions[:, :1] + torch.arange(-missing, 0, device=positions.device)
    padded = {**inputs, "positions": torch.cat([earlier, positions], dim=1)}
    for name in _WINDOWED:
        tensor = inputs[name]
        padded[name] = torch.cat([tensor.new_zeros((len(tensor), missing, *tensor.shape[2:])), tensor], dim=1)
    return padded


def _cut_block(tensors: Mapping[str, Array], row: Array, step: int, config: D2Config, seq_id: str | int) -> Block:
    """Copy out block number `step` of the sequence whose `seq_index` row is `row`."""
    token_at, length, gen_start, first_row, row_at, _, span_at, _ = row.tolist()
    tokens = tensors["tokens"][token_at : token_at + length]
    last = gen_start - 1 + step  # P
    first = max(0, last - config.W + 1)
    width, supervised = last - first + 1, min(config.K, length - last - 2)
    taps = tensors["taps"][row_at + first - first_row :][:width]
    predictions = slice(span_at + step + 1, span_at + step + 1 + supervised)

    def target(values: Array, past_the_end: float, dtype: type) -> torch.Tensor:
        filled: Array = np.full((1, config.K, *values.shape[1:]), past_the_end, dtype)
        filled[0, :supervised] = values
        return torch.from_numpy(filled)

    inputs = {
        "positions": torch.arange(first, last + 1)[None],
        "taps": torch.from_numpy(taps.astype(np.int16)).view(torch.bfloat16)[None],
        "engine_mx": torch.zeros(1, width, config.hidden, dtype=torch.float32),
        "has_taps": torch.ones(1, width, dtype=torch.bool),
        "mask": torch.ones(1, width, dtype=torch.bool),
        "anchor": torch.tensor([int(tokens[last + 1])]),
        "P": torch.tensor([last]),
    }
    targets = {
        "labels": target(tokens[last + 2 :][:supervised], -1, np.int64),
        "previous": target(tokens[last + 1 :][:supervised], 0, np.int64),
        "top_ids": target(tensors["top_ids"][predictions], -1, np.int64),
        "top_logp": target(tensors["top_lp"][predictions], -np.inf, np.float32),
        "tail_mass": target(tensors["resid"][predictions], 1, np.float32),
        "present": target(np.ones(supervised), False, np.bool_),
        "position_mask": target(np.ones(supervised), False, np.bool_),
    }
    return {"inputs": inputs, "targets": targets, "request": seq_id}
