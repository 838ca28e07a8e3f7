"""A split of a dataset as items of equal length, for torch."""

import os
import warnings
from bisect import bisect_right
from functools import cached_property, partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from tokenmill.arrays.ragged import Array
from tokenmill.errors import InputError
from tokenmill.imports import require
from tokenmill.io.hashing import fingerprint
from tokenmill.loader.arguments import whole_number
from tokenmill.loader.cache import ShardCache, default_cache_folder
from tokenmill.loader.folders import Folder, dataset_digest, read_manifest
from tokenmill.loader.packing import PackingStats, count_concat_cuts, plan_items
from tokenmill.loader.shards import Shards
from tokenmill.loader.vocabulary import check_tokenizer, read_pad_id

if TYPE_CHECKING:
    import torch

    from tokenmill.api import Tokenizer
else:
    torch = require("torch", extra="torch")

Packing = Literal["concat", "best-fit", "pad"]

IGNORED = -100
MAX_SEQ_LEN = 2**26


class TokenDataset(torch.utils.data.Dataset):  # type: ignore[misc]
    """A memory-mapped, map-style dataset. Each item has three int64 tensors of `seq_len` values.

    `input_ids` are the tokens. `position_ids` count from 0 in each document, or part of one, and are 0 in padding.
    `labels` are unshifted, and -100 where the position is 0 or the token is not a training target.

    Args:
        path: a dataset's folder, or an fsspec URL of one.
        packing: by default "concat" for text, and "best-fit" for conversations and episodes.
        verify: hash every shard of the split now. Sizes and headers are always checked.
        tokenizer: refuse the dataset unless this tokenizer, or one that it was grown from, made it.
        cache_dir, cache_bytes: where shards from a URL are kept, and the most space that they may take.

    Attributes:
        fingerprint: equal for two datasets whose items are equal, wherever they are stored.
        shard_items: the number of items in each shard.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        split: str = "train",
        seq_len: int = 2048,
        *,
        packing: Packing | None = None,
        verify: bool = False,
        tokenizer: "Tokenizer | str | os.PathLike[str] | None" = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_bytes: int = 20_000_000_000,
    ) -> None:
        self.seq_len = whole_number("seq_len", seq_len, 1, MAX_SEQ_LEN)
        if packing not in (None, *get_args(Packing)):
            raise InputError(f"packing must be one of {', '.join(get_args(Packing))}, not {packing!r}.")
        cache = ShardCache(Path(cache_dir or default_cache_folder()).expanduser().absolute(), cache_bytes)
        folder = Folder(os.fspath(path), cache)
        manifest, manifest_sha256 = read_manifest(folder)
        self._opened = folder, manifest_sha256
        if tokenizer is not None:
            check_tokenizer(folder, manifest, tokenizer)
        self._shards = Shards(folder, manifest, split)
        if verify:
            self._shards.verify()
        self.packing: Packing = packing or ("concat" if manifest.kind == "text" else "best-fit")
        self.vocab_size = manifest.vocab_size
        self.pad_id = read_pad_id(folder, manifest)
        self.fingerprint = fingerprint([self.seq_len, self.packing, [shard.sha256 for shard in self._shards.all]])

        if self.packing == "concat":
            self._plans = None
            self.shard_items = tuple(-(-shard.tokens // self.seq_len) for shard in self._shards.all)
        else:
            plan = partial(plan_items, seq_len=self.seq_len, share=self.packing == "best-fit")
            self._plans = self._shards.from_offsets(plan)
            self.shard_items = tuple(len(plan.first_piece) - 1 for plan in self._plans)
        self._first_item = list(accumulate(self.shard_items, initial=0))
        self._ramp = np.arange(self.seq_len)
        if not len(self):
            raise InputError(f'{folder.label("")}: the split "{split}" is empty. Give it a larger share in --splits.')
        if manifest.kind == "chat" and self._plans and self.stats.cut_documents:
            warnings.warn(
                f"{self.stats.cut_documents:,} conversations are longer than seq_len and are cut, so their later parts "
                f"lack their prompts. Raise seq_len, or shard with --max-length {self.seq_len}.",
                stacklevel=2,
            )

    @cached_property
    def digest(self) -> str:
        """The whole dataset's digest, as the registry has it and `Registry.record_model` takes it."""
        return dataset_digest(*self._opened)

    @cached_property
    def stats(self) -> PackingStats:
        """Padding and cuts. With "concat", the first use reads every shard's document boundaries."""
        if self._plans is None:
            cuts = sum(self._shards.from_offsets(partial(count_concat_cuts, seq_len=self.seq_len)))
        else:
            cuts = sum(plan.cut_documents for plan in self._plans)
        documents = sum(shard.documents for shard in self._shards.all)
        tokens = sum(shard.tokens for shard in self._shards.all)
        return PackingStats(len(self), documents, tokens, len(self) * self.seq_len - tokens, cuts)

    def __len__(self) -> int:
        return self._first_item[-1]

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        index = range(self._first_item[-1])[index]
        shard = bisect_right(self._first_item, index) - 1
        cut = self._window if self._plans is None else self._pieces
        tokens, mask, bounds = cut(shard, index - self._first_item[shard])

        # Slices in a Python loop beat vectorised code here, since an item holds few documents.
        input_ids, positions = np.empty(self.seq_len, np.int64), np.empty(self.seq_len, np.int64)
        input_ids[: len(tokens)] = tokens
        labels = input_ids.copy()
        for start, end in pairwise(bounds):
            positions[start:end] = self._ramp[: end - start]
            labels[start] = IGNORED
        if mask is not None:
            labels[: len(mask)][mask == 0] = IGNORED
        if len(tokens) < self.seq_len:
            padding = slice(len(tokens), None)
            input_ids[padding], labels[padding], positions[padding] = self.pad_id, IGNORED, 0
        wrap = torch.from_numpy
        return {"input_ids": wrap(input_ids), "labels": wrap(labels), "position_ids": wrap(positions)}

    def _window(self, shard: int, item: int) -> tuple[Array, Array | None, list[int]]:
        """Return an item's tokens, their mask, and the bounds of its documents."""
        tokens, offsets, mask = self._shards.map(shard)
        start = item * self.seq_len
        end = min(start + self.seq_len, len(tokens))
        inside = offsets[offsets.searchsorted(start + 1) : offsets.searchsorted(end)].tolist()
        bounds = [0, *[offset - start for offset in inside], end - start]
        if bounds != sorted(bounds):
            raise self._shards.damaged_offsets(self._shards.all[shard])
        return tokens[start:end], None if mask is None else mask[start:end], bounds

    def _pieces(self, shard: int, item: int) -> tuple[Array, Array | None, list[int]]:
        assert self._plans is not None
        tokens, _, mask = self._shards.map(shard)
        plan = self._plans[shard]
        own = slice(*plan.first_piece[item : item + 2].tolist())
        starts, lengths = plan.starts[own].tolist(), plan.lengths[own].tolist()
        pieces = [slice(start, start + length) for start, length in zip(starts, lengths, strict=True)]
        return (
            np.concatenate([tokens[piece] for piece in pieces]),
            None if mask is None else np.concatenate([mask[piece] for piece in pieces]),
            list(accumulate(lengths, initial=0)),
        )
