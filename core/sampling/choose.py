"""Choosing passages: in each pool, those with the lowest keys in the whole corpus, each key once.

Keys come from content, so the choice is the same however documents are ordered or spread over files. Memory follows
the quotas, not the corpus.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from tokenmill.arrays.documents import is_among
from tokenmill.arrays.ragged import Array

_LEAST_WAITING = 1 << 16


class Lowest:
    """The lowest distinct keys seen so far, each with the position at which it was first seen."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._keys, self._positions = [np.empty(0, np.uint64)], [np.empty(0, np.int64)]
        self._waiting = 0

    def add(self, keys: Array, positions: Array) -> None:
        if not self._capacity:
            return
        if len(self._keys[0]) == self._capacity:
            lower = keys < self._keys[0][-1]
            keys, positions = keys[lower], positions[lower]
        if len(keys):
            self._keys.append(keys)
            self._positions.append(positions)
            self._waiting += len(keys)
        if self._waiting >= max(len(self._keys[0]), _LEAST_WAITING):  # so each key is sorted only a few times
            self.result()

    def result(self) -> tuple[Array, Array]:
        """Return the keys in rising order, and their positions."""
        keys, first = np.unique(np.concatenate(self._keys), return_index=True)
        self._keys = [keys[: self._capacity].copy()]
        self._positions = [np.concatenate(self._positions)[first[: self._capacity]]]
        self._waiting = 0
        return self._keys[0], self._positions[0]


class Chooser:
    """Is shown every passage of the corpus, and then names the positions of the chosen ones."""

    def __init__(self, domains: Sequence[str], quotas: Mapping[str, int], held_out: int) -> None:
        self._pools = {name: 2 * domains.index(name) for name in quotas}
        self._quotas = quotas
        self._held_out = held_out
        self._lowest: dict[int, Lowest] = {}
        # A passage that lies in two domains counts for the earlier, so each keeps enough to lose all of theirs.
        for (name, pool), capacity in zip(self._pools.items(), accumulate(quotas.values()), strict=True):
            self._lowest[pool] = Lowest(capacity if quotas[name] else 0)
            self._lowest[pool + 1] = Lowest(held_out)

    def add(self, keys: Array, pools: Array, positions: Array) -> None:
        for pool in np.unique(pools).tolist():
            mine = pools == pool
            self._lowest[pool].add(keys[mine], positions[mine])

    def candidates(self) -> tuple[dict[str, Array], Array]:
        """Return the positions that each domain offers, best first and at most its quota, and the held-out ones."""
        taken = np.empty(0, np.uint64)

        def take(pool: int, count: int) -> Array:
            nonlocal taken
            keys, positions = self._lowest[pool].result()
            fresh = np.flatnonzero(~is_among(keys, taken))[:count]
            taken = np.sort(np.concatenate([taken, keys[fresh]]), kind="stable")
            return positions[fresh]

        offered = {name: take(pool, self._quotas[name]) for name, pool in self._pools.items()}
        return offered, np.concatenate([take(pool + 1, self._held_out) for pool in self._pools.values()])
