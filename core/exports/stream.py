"""A split's documents in bounded batches: in order or shuffled, and with the separators that a target expects."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tokenmill.arrays.permutation import permute
from tokenmill.arrays.ragged import Array, Ragged, offsets_of
from tokenmill.exports.target import Batch
from tokenmill.loader.shards import Shards

BATCH_TOKENS = 1 << 23

_MAX_SHUFFLED_DOCUMENTS = 1 << 18


@dataclass(frozen=True)
class Reframing:
    """What happens to each document: its last token may go, and one may be added at an end, never to be trained on."""

    drop_last: bool = False
    prepend: int | None = None
    append: int | None = None

    @property
    def growth(self) -> int:
        return (self.prepend is not None) + (self.append is not None) - self.drop_last

    def apply(self, tokens: Ragged, *, is_mask: bool = False) -> Array:
        data, offsets = tokens.data, tokens.offsets
        if self.drop_last:
            data, offsets = np.delete(data, offsets[1:] - 1), offsets - np.arange(len(offsets))
        token, places = (self.append, offsets[1:]) if self.prepend is None else (self.prepend, offsets[:-1])
        if token is None:
            return data
        if is_mask:
            return np.insert(data, places, 0)
        return np.insert(
            data.astype(np.promote_types(data.dtype, np.min_scalar_type(token)), copy=False), places, token
        )


Rows = tuple[Ragged, ...]  # the tokens, and the loss mask if there is one


def batches(shards: Shards, reframing: Reframing, shuffle_key: object | None) -> Iterator[Batch]:
    done = 0
    for tokens, *mask in _in_order(shards) if shuffle_key is None else _shuffled(shards, shuffle_key):
        offsets = done + offsets_of(tokens.lengths + reframing.growth)
        yield Batch(reframing.apply(tokens), reframing.apply(mask[0], is_mask=True) if mask else None, offsets)
        done = int(offsets[-1])


def _rows(shards: Shards, number: int) -> Rows:
    tokens, offsets, mask = shards.map(number)
    return tuple(Ragged(data, offsets) for data in (tokens, mask) if data is not None)


def _in_order(shards: Shards) -> Iterator[Rows]:
    for number in range(len(shards.all)):
        rows = _rows(shards, number)
        for start, stop in rows[0].spans(BATCH_TOKENS):
            yield tuple(column.slice(start, stop) for column in rows)


def _shuffled(shards: Shards, key: object) -> Iterator[Rows]:
    """Yield the documents in one uniform order over all shards. A batch is gathered a shard at a time."""
    first_document = offsets_of([shard.documents for shard in shards.all])
    total, tokens = int(first_document[-1]), sum(shard.tokens for shard in shards.all)
    step = min(max(1, BATCH_TOKENS * total // tokens), _MAX_SHUFFLED_DOCUMENTS)
    for start in range(0, total, step):
        wanted = permute(np.arange(start, min(start + step, total)), total, key)
        ascending = np.sort(wanted)
        bounds = np.searchsorted(ascending, first_document)
        parts = []
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            own = ascending[bounds[number] : bounds[number + 1]] - first_document[number]
            parts.append([column.take(own) for column in _rows(shards, number)])
        places = np.searchsorted(ascending, wanted)
        yield tuple(Ragged.concat(column).take(places) for column in zip(*parts, strict=True))
