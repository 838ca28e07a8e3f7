"""BPE with tokens that span words, in two stages.

Such a model joins nearly every letter to a space, so no cut is safe within a line, and few lines are in any cache. But
its merges across words rank last. The earlier ones give short words, which go through the cache as usual. The late ones
then work on those words' ids, and only where a late token holds two neighbours side by side.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tokenmill.arrays.kernels import bare_kernel, helper, read_only, signed, unsigned
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.tokenizer.encode.cache import CachedEncoder, WordEncoder
from tokenmill.tokenizer.encode.cutting import Cutter
from tokenmill.tokenizer.encode.merging import NOTHING, MergeEncoder, Pairs, merge_long
from tokenmill.tokenizer.encode.pairs import NO_RANK, find_pair, merges_in, pair_table
from tokenmill.tokenizer.model import MergeModel, Model
from tokenmill.tokenizer.text.patterns import LINES
from tokenmill.tokenizer.text.split import split_words

_BITS_PER_JOINT = 32  # so about one pair in this many is taken for a joint by mistake, which costs only time
_MIX = 0x2545F4914F6CDD1D


@dataclass(frozen=True)
class TwoStages:
    early: CachedEncoder
    late: Pairs
    joints: Array
    """Bits, set at the hash of each two early ids that are neighbours within a late token."""
    split: str | None

    def encode(self, texts: Ragged) -> Ragged:
        rows = split_words(texts, self.split) if self.split else texts
        ids = self.early.encode(rows)
        longest = int(ids.lengths.max(initial=0))
        links, tree = np.empty((5, longest + 2), np.int32), np.empty(2 * longest + 4, np.int64)
        _merge_rows(ids.data, ids.offsets, self.joints, *self.late, tree, *links)
        return Ragged(ids.data[: ids.offsets[-1]], ids.offsets[rows.offsets.searchsorted(texts.offsets)])


def in_two_stages(model: Model, whole: WordEncoder, tokens: Sequence[bytes]) -> TwoStages | None:
    """Return None unless two stages give the ids of `whole`, and sooner. `tokens` has each id's bytes."""
    split = model.split if isinstance(model, MergeModel) else None
    long_words = not isinstance(model, MergeModel) or (split in LINES.values() and model.lossless)
    if not (long_words and isinstance(whole, MergeEncoder)) or whole.whole_words:
        return None
    spelled, merges = Ragged.of_bytes(tokens), merges_in(*whole.pairs[:2])
    results, ranks = merges[:, 2:].T
    is_late = ranks >= ranks[_spans_words(spelled)[results]].min(initial=NO_RANK)
    early_ids, late_ids = (np.flatnonzero(np.bincount(results[chosen])) for chosen in (~is_late, is_late))
    if not 0 < len(late_ids) < len(early_ids):
        return None
    early, early_tokens = replace(whole, pairs=pair_table(merges[~is_late])), spelled.take(early_ids)
    # Then any ids that spell an early token have merged in the first stage, so no late merge leads to an early one.
    if not np.array_equal(_encode_each(early, early_tokens).data, early_ids):
        return None
    parts = _encode_each(early, spelled.take(late_ids))
    joints = np.zeros(1 << (len(parts.data) * _BITS_PER_JOINT // 8).bit_length(), np.uint8)
    _mark_joints(parts.data, parts.offsets, joints)
    blocks = Cutter(early_tokens, whole_characters=whole.by_character).word_blocks
    return TwoStages(CachedEncoder(early, blocks), pair_table(merges[is_late]), joints, split)


def _spans_words(tokens: Ragged) -> Array:
    """Tell for each token whether it has a space after something other than white space."""
    spaces = np.flatnonzero((tokens.data[1:] == 0x20) & (tokens.data[:-1] > 0x20)) + 1
    rows = tokens.offsets.searchsorted(spaces, "right") - 1
    return np.bincount(rows[spaces > tokens.offsets[rows]], minlength=len(tokens)) > 0


def _encode_each(encoder: MergeEncoder, words: Ragged) -> Ragged:
    ids, offsets = np.empty(len(words.data), np.uint32), np.zeros(len(words) + 1, np.int64)
    numbers, longest = np.arange(len(words), dtype=np.uint32), int(words.lengths.max())
    encoder.encode_words(read_only(words.data), words.offsets, numbers, longest, ids, offsets[1:])
    return Ragged(ids[: offsets[-1]], offsets)


@helper
def _joint(ids: Array, at: int, joints: Array) -> tuple[int, int]:
    """Return the byte and the bit of the ids on either side of `at`."""
    mixed = (signed(ids[unsigned(at - 1)]) << 21 | signed(ids[unsigned(at)])) * _MIX >> 30
    return unsigned(mixed >> 3 & len(joints) - 1), 1 << (mixed & 7)


@bare_kernel
def _mark_joints(ids: Array, offsets: Array, joints: Array) -> None:
    for row in range(len(offsets) - 1):
        for at in range(offsets[row] + 1, offsets[row + 1]):
            byte, bit = _joint(ids, at, joints)
            joints[byte] |= bit


@bare_kernel
def _merge_rows(
    ids: Array, offsets: Array, joints: Array, slots: Array, results: Array, mix: int,
    tree: Array, symbols: Array, found: Array, before: Array, after: Array, keys: Array,
) -> None:  # fmt: skip
    """Merge in place, and rewrite `offsets`. A run of ids with joints between them is a word for `merge_long`."""
    at = size = signed(0)
    symbols[0] = NOTHING
    for row in range(1, len(offsets)):
        while at < offsets[row]:
            symbols[1], count, at = ids[unsigned(at)], signed(2), at + 1
            while at < offsets[row]:
                byte, bit = _joint(ids, at, joints)
                if not joints[byte] & bit:
                    break
                symbols[unsigned(count)], count, at = ids[unsigned(at)], count + 1, at + 1
            after[1] = 2
            if count > 2:
                symbols[count] = NOTHING
                for place in range(count):
                    rank, found[place] = find_pair(slots, mix, signed(symbols[place]), signed(symbols[place + 1]))
                    before[place], after[place], keys[place] = place - 1, place + 1, rank << 8
                merge_long((slots, results, mix), (symbols, found, before, after), keys, tree, signed(0), count)
            place = signed(1)
            while place < count:
                ids[unsigned(size)], size, place = symbols[unsigned(place)], size + 1, signed(after[unsigned(place)])
        offsets[row] = size
