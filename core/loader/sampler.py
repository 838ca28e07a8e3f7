"""One seeded order of all items for each epoch, dealt to the ranks in turn."""

import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tokenmill.arrays.permutation import permute
from tokenmill.arrays.ragged import Array, offsets_of
from tokenmill.errors import CheckError, InputError
from tokenmill.imports import require
from tokenmill.loader.arguments import whole_number
from tokenmill.loader.dataset import TokenDataset

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", extra="torch")

STATE_SCHEMA = "tokenmill.sampler.v1"  # stands for the shuffle and the packing too: if either changes, so must this

_CHUNK = 8192  # positions shuffled at once


class TokenSampler(torch.utils.data.Sampler):  # type: ignore[misc]
    """Yields one rank's indices. Position p of the global order goes to rank p mod `world_size`.

    So the items of a global batch do not depend on the number of ranks, and one number says how far all have come.

    Args:
        rank, world_size: by default those of torch.distributed's process group, or else 0 and 1.
        global_batch_size: items in one step of all ranks. An epoch is the whole steps that fit. Without it, the items
            left over after equal shares are dropped, and their number depends on `world_size`.
        shuffle_window: shuffle the shards, and then the items of this many shards at a time.

    Attributes:
        epoch: set by `set_epoch` and `load_state_dict`.
        start: the position in the global order at which iteration begins: 0, or where a loaded state stopped.
    """

    def __init__(
        self,
        dataset: TokenDataset,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        global_batch_size: int | None = None,
        shuffle_window: int | None = None,
    ) -> None:
        joined = torch.distributed.is_available() and torch.distributed.is_initialized()
        if world_size is None:
            world_size = torch.distributed.get_world_size() if joined else 1
        if rank is None and world_size != 1 and not joined:
            raise InputError("Give rank along with world_size, or every rank would read the same items.")
        if rank is None:
            rank = torch.distributed.get_rank() if world_size != 1 else 0
        self._world_size = whole_number("world_size", world_size, 1)
        self._rank = whole_number("rank", rank, 0, self._world_size - 1)
        self._seed = whole_number("seed", seed, 0)
        self._window = None if shuffle_window is None else whole_number("shuffle_window", shuffle_window, 1)
        self._batch = None if global_batch_size is None else whole_number("global_batch_size", global_batch_size, 1)
        if self._batch and self._batch % self._world_size:
            raise InputError(f"global_batch_size ({self._batch}) must be a multiple of world_size ({world_size}).")
        if len(dataset) < (step := self._batch or self._world_size):
            raise InputError(f"The dataset has {len(dataset)} items, but one step needs {step}. Lower seq_len.")
        self._fingerprint = dataset.fingerprint
        self._first_item = offsets_of(dataset.shard_items)
        self._size = len(dataset)
        self.epoch = self.start = self._yielded = 0

    def set_epoch(self, epoch: int) -> None:
        """Choose an epoch's order. Naming the epoch of a loaded state keeps its position."""
        if whole_number("epoch", epoch, 0) != self.epoch:
            self.epoch, self.start, self._yielded = int(epoch), 0, 0

    def __len__(self) -> int:
        return len(self._positions())

    def __iter__(self) -> Iterator[int]:
        positions, self._yielded = self._positions(), 0
        order = _Order(self._first_item, self._window, [self._seed, self.epoch])
        for at in range(0, len(positions), _CHUNK):
            chunk = positions[at : at + _CHUNK]
            for index in order.at(np.arange(chunk.start, chunk.stop, chunk.step)).tolist():
                self._yielded += 1
                yield index

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """Return the state as JSON values. It is the same on every rank.

        `consumed` is the number of items that all ranks together have trained on in this epoch, counted from its
        beginning even after a resume. Always give it when a DataLoader has workers: they take indices ahead of time,
        and the default counts those too.
        """
        if consumed is None:
            consumed = max(self.start, min(self.start + self._yielded * self._world_size, self._end()))
        return {
            "schema": STATE_SCHEMA,
            "dataset": self._fingerprint,
            "seed": self._seed,
            "shuffle_window": self._window,
            "epoch": self.epoch,
            "consumed": whole_number("consumed, counted from the epoch's beginning,", consumed, self.start, self._size),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue where a state stopped, with its seed and shuffle window."""
        if state.get("schema") != STATE_SCHEMA:
            raise InputError(f"This is not a {STATE_SCHEMA} state. Upgrade if a newer tokenmill wrote it.")
        if state.get("dataset") != self._fingerprint:
            raise CheckError("This state is another dataset's. Open the same shards, split, seq_len and packing.")
        window = state.get("shuffle_window")
        self._seed, self._window, self.epoch, self.start, self._yielded = (
            whole_number("The state's seed", state.get("seed"), 0),
            None if window is None else whole_number("The state's shuffle_window", window, 1),
            whole_number("The state's epoch", state.get("epoch"), 0),
            whole_number("The state's consumed", state.get("consumed"), 0, self._size),
            0,
        )
        if (left := max(0, self._end() - self.start)) % self._world_size:
            warnings.warn(
                f"The {left:,} items left in this epoch do not divide by {self._world_size} ranks, so some get one "
                "fewer. Save states at the end of a global batch.",
                stacklevel=2,
            )

    def _end(self) -> int:
        if self._batch:
            return self._size - self._size % self._batch
        return self._size - (self._size - self.start) % self._world_size

    def _positions(self) -> range:
        return range(self.start + self._rank, self._end(), self._world_size)


class _Order:
    """An epoch's global order: groups of shuffled shards, one after another, with each group's items shuffled."""

    def __init__(self, first_item: Array, window: int | None, key: list[int]) -> None:
        count = len(first_item) - 1
        window = min(window or count, count)
        shards = permute(np.arange(count), count, [*key, "shards"]) if window < count else np.arange(count)
        self._key = key
        self._first_item = first_item[shards]
        self._first_place = offsets_of(np.diff(first_item)[shards])  # with the shards laid out in shuffled order
        self._group_bounds = np.append(self._first_place[:-1:window], self._first_place[-1])

    def at(self, positions: Array) -> Array:
        groups = np.searchsorted(self._group_bounds, positions, "right") - 1
        places = np.empty_like(positions)
        for group in np.unique(groups).tolist():
            start, end = self._group_bounds[group : group + 2].tolist()
            places[groups == group] = start + permute(
                positions[groups == group] - start, end - start, [*self._key, group]
            )
        shards = np.searchsorted(self._first_place, places, "right") - 1
        items: Array = self._first_item[shards] + places - self._first_place[shards]
        return items
