"""Our own encoder: which models it provably fits, and how the kernels are put together for each."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np

from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.tokenizer.encode.cache import Blocks, CachedEncoder, WordEncoder
from tokenmill.tokenizer.encode.cutting import Cutter, Segments, Symbols
from tokenmill.tokenizer.encode.merging import MergeEncoder
from tokenmill.tokenizer.encode.pairs import NO_RANK, pair_table, spelled_merges
from tokenmill.tokenizer.encode.trie import build_trie
from tokenmill.tokenizer.encode.two_stages import in_two_stages
from tokenmill.tokenizer.encode.unigram import UnigramEncoder
from tokenmill.tokenizer.model import SCORE_STEP, SPACE_MARK, Kind, MergeModel, Model, Normalization, PieceModel
from tokenmill.tokenizer.text import nfkc
from tokenmill.tokenizer.text.normalize import normalize_texts
from tokenmill.tokenizer.text.split import word_blocks

_MAX_SCORE = 30_000  # sentencepiece lets float32 sums reach 100,000, and they are exact up to 131,072
_UNKNOWN_PENALTY = 10


def obstacle(model: Model) -> str | None:
    """Say why our kernels might give other ids than the model's own library, or return None if they cannot."""
    if max(model.vocab_size, len(model.merges) if isinstance(model, MergeModel) else 0) >= NO_RANK:
        return f"it has {NO_RANK:,} ids or merges, or more"
    if isinstance(model, MergeModel):
        if model.split is None and (model.whole_words or not model.lossless):
            return "it has no split pattern, and its text cannot be cut safely without one"
        return None
    kinds, normalization = set(model.kinds), model.normalization
    if model.model_type == "unigram":
        steps = np.array(model.scores) / SCORE_STEP
        if Kind.USER in kinds or (steps % 1).any() or np.abs(steps).max() * SCORE_STEP > _MAX_SCORE:
            return "its scores do not add up exactly, so a word's ids depend on the text before it"
    normal = [piece for piece, kind in zip(model.pieces, model.kinds, strict=True) if kind == Kind.NORMAL]
    if model.model_type == "bpe":
        lone = any(
            len(piece) == 1 and kind == Kind.CONTROL for piece, kind in zip(model.pieces, model.kinds, strict=True)
        )
        if Kind.UNUSED in kinds or lone or not set("".join(normal)) <= {*normal, *model.user_symbols}:
            return "it merges through symbols that are not ordinary pieces"
    if not normal or " " in "".join(model.pieces) or "\0" in model.pieces:  # the library passes over a NUL piece
        return "it has pieces that no text can spell"
    if model.byte_fallback and SPACE_MARK not in normal and " " not in model.user_symbols:
        return "it has no piece for a space"
    if Kind.USER in kinds and not normalization.lossless and normalization.name != nfkc.NAME:
        return "its user-defined pieces bypass its normalisation"
    if (
        normalization.remove_extra_whitespaces
        and normalize_texts(Ragged.of_strings([SPACE_MARK]), normalization).data.size
    ):
        return "its normalisation trims U+2581 without mapping it to a space"
    return None


class FastEncoder:
    """Safe for threads."""

    def __init__(self, model: Model, tokens: Sequence[bytes]) -> None:
        """`tokens` has each id's bytes."""
        kinds = np.array(model.kinds)
        users = {tokens[token_id]: token_id for token_id in np.flatnonzero(kinds == Kind.USER).tolist()}
        self._symbols = Symbols(users) if users else None
        self._normalization, self._marks_are_spaces, self._unk_id = Normalization(), False, None
        if isinstance(model, MergeModel):
            words, blocks = _for_merges(model, kinds)
        else:
            words, blocks = _for_pieces(model, tokens, kinds)
            self._normalization, self._marks_are_spaces = model.normalization, not model.lossless
            self._unk_id = None if model.byte_fallback else model.kinds.index(Kind.UNKNOWN)
        self._words = in_two_stages(model, words, tokens) or CachedEncoder(words, blocks)

    def encode(self, texts: Ragged) -> Ragged:
        texts = self.normalize(texts)
        words = self._words.encode
        ids = self._symbols.cut(Segments.of(texts)).encode(words) if self._symbols else words(texts)
        return ids if self._unk_id is None else _fusing(ids, self._unk_id)

    def normalize(self, texts: Ragged) -> Ragged:
        texts = normalize_texts(texts, self._normalization)
        if self._marks_are_spaces and SPACE_MARK.encode() in texts.data.tobytes():
            return Ragged.of_bytes([text.tobytes().replace(SPACE_MARK.encode(), b" ") for text in texts])
        return texts


def _for_merges(model: MergeModel, kinds: Array) -> tuple[WordEncoder, Blocks]:
    normal = np.flatnonzero(kinds == Kind.NORMAL).tolist() if model.whole_words or model.split is None else []
    ids = {model.tokens[token_id]: token_id for token_id in normal}
    flat = np.fromiter(chain.from_iterable(model.merges), np.int64, 3 * len(model.merges))
    merges = np.column_stack([flat.reshape(-1, 3), np.arange(len(model.merges))])
    trie = build_trie(ids if model.whole_words else {})
    words = MergeEncoder(pair_table(merges), np.array(model.byte_ids), trie, False, model.whole_words)
    if model.split is None:
        return words, Cutter(Ragged.of_bytes(list(ids)), whole_characters=False).word_blocks
    return words, partial(word_blocks, split=model.split)


def _for_pieces(model: PieceModel, all_tokens: Sequence[bytes], kinds: Array) -> tuple[WordEncoder, Blocks]:
    ids = np.flatnonzero(kinds == Kind.NORMAL)
    spelled = {all_tokens[token_id]: token_id for token_id in ids.tolist()}
    tokens, trie, scores = Ragged.of_bytes(list(spelled)), build_trie(spelled), np.array(model.scores)
    # Without byte pieces, an unknown character's first byte gives the unknown id and its others nothing.
    byte_ids = np.full(256, model.kinds.index(Kind.UNKNOWN), np.int64)
    byte_ids[0x80:0xC0] = -1
    for token_id in np.flatnonzero(kinds == Kind.BYTE).tolist():
        byte_ids[all_tokens[token_id][0]] = token_id
    blocks = Cutter(tokens, whole_characters=True).word_blocks
    if model.model_type == "unigram":
        unknown = int((scores[ids].min() - _UNKNOWN_PENALTY) / SCORE_STEP)
        return UnigramEncoder(trie, (scores / SCORE_STEP).astype(np.int32), unknown, byte_ids), blocks
    single = tokens.lengths == 1
    byte_ids[tokens.data[tokens.offsets[:-1][single]]] = ids[single]
    ranks = np.unique(-scores[ids], return_inverse=True)[1]
    return MergeEncoder(pair_table(spelled_merges(tokens, ids, ranks, trie)), byte_ids, trie, True, False), blocks


def _fusing(ids: Ragged, unk_id: int) -> Ragged:
    """Make each run of unknown ids within a text one id."""
    unknown = np.flatnonzero(ids.data == unk_id)
    repeats = unknown[1:][np.diff(unknown) == 1]
    repeats = repeats[~np.isin(repeats, ids.offsets)]
    return Ragged(np.delete(ids.data, repeats), ids.offsets - np.searchsorted(repeats, ids.offsets))
