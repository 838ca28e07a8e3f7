"""Our own trainers: from word counts to a unigram, BPE or byte-level BPE model."""

from collections.abc import Sequence

import numpy as np

from tokenmill import progress
from tokenmill.arrays.memory import release_free_memory
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.tokenizer.layout import FIRST_BYTE_ID, new_merge_model
from tokenmill.tokenizer.model import MergeModel, Model, PieceModel
from tokenmill.training.alphabet import Alphabet, covering_characters
from tokenmill.training.bpe import Merges, lacking_bytes, learn_merges
from tokenmill.training.counts import WordCounts, by_prefix
from tokenmill.training.options import TrainOptions
from tokenmill.training.rules import (
    MAX_PIECE_CHARACTERS,
    MAX_TOKEN_BYTES,
    WordRules,
    piece_model,
)
from tokenmill.training.unigram import PASSES_PER_ROUND, fit_unigram
from tokenmill.training.words import code_points

CANDIDATES_PER_PIECE = 4


def train_native(
    counts: WordCounts, options: TrainOptions, vocab_size: int, threads: int = 1
) -> tuple[Model, list[str]]:
    """Return a model of at most `vocab_size` ids, and warnings. `counts` must follow `WordRules.of(options)`."""
    room = options.room(vocab_size)
    words, weights = by_prefix(counts) if options.model_type == "unigram" else (counts.words, counts.counts)
    release_free_memory()
    if options.model_type == "byte-bpe":
        return _byte_bpe(words, weights, options, room), []
    words, warnings = code_points(words), []
    characters = covering_characters(words, weights, options.character_coverage)
    characters = [character for character in characters if character not in options.user_symbols]
    if len(characters) > room:
        warnings.append(
            f"A vocabulary of {vocab_size:,} has room for only {room:,} of the {len(characters):,} characters that "
            "--character-coverage asks for, and for no longer piece. Raise --vocab-size, or lower the coverage."
        )
    alphabet = Alphabet(characters[:room])
    words, weights = alphabet.spell(words, weights)
    if options.model_type == "bpe":
        return _piece_bpe(alphabet, words, weights, options, room), warnings
    return _unigram(alphabet, words, weights, options, room, threads), warnings


def _merge(
    words: Ragged, weights: Array, symbols: int, limit: int, max_size: int, banned: Ragged, lacking: Array | None = None
) -> Merges:
    with progress.stage("Merging", limit, "merges") as advance:
        sizes = np.ones(symbols, np.int64)
        return learn_merges(
            words, weights, sizes, limit=limit, max_size=max_size, banned=banned, lacking=lacking, advance=advance
        )


def _byte_bpe(words: Ragged, weights: Array, options: TrainOptions, room: int) -> MergeModel:
    banned = Ragged.of_strings(options.extras.named)
    lacking = lacking_bytes(bytes([byte]) for byte in range(256)) if options.whole_characters else None
    merges = _merge(words, weights, 256, room, MAX_TOKEN_BYTES, banned, lacking)
    pairs = zip(*(merges.pairs + FIRST_BYTE_ID).T.tolist(), strict=True)
    return new_merge_model(pairs, split=WordRules.of(options).pattern, extras=options.extras)


def _merge_characters(alphabet: Alphabet, words: Ragged, weights: Array, options: TrainOptions, total: int) -> Merges:
    known = len(alphabet.characters)
    banned = alphabet.spell_whole(options.extras.named)
    return _merge(words, weights, known, total - known, MAX_PIECE_CHARACTERS, banned)


def _piece_bpe(alphabet: Alphabet, words: Ragged, weights: Array, options: TrainOptions, room: int) -> PieceModel:
    merged = _merge_characters(alphabet, words, weights, options, room).spell(list(alphabet.characters))
    # Runs of spaces merge last. A word then takes the space before it first, just as it was counted.
    pieces = [*sorted(merged, key=lambda piece: not piece.strip(" ")), *alphabet.characters]
    return ranked_bpe(options, pieces)


def _unigram(
    alphabet: Alphabet, words: Ragged, weights: Array, options: TrainOptions, room: int, threads: int
) -> PieceModel:
    known = len(alphabet.characters)
    merges = _merge_characters(alphabet, words, weights, options, known + CANDIDATES_PER_PIECE * (room - known))
    texts = [*alphabet.characters, *merges.spell(list(alphabet.characters))]
    return pruned_unigram(words, weights, alphabet, texts, merges.usage, options, room, threads)


def pruned_unigram(
    words: Ragged, weights: Array, alphabet: Alphabet, texts: Sequence[str], usage: Array,
    options: TrainOptions, room: int, threads: int, passes: int = PASSES_PER_ROUND,
) -> PieceModel:  # fmt: skip
    """Keep `room` of the candidate `texts`, which start with the alphabet. `usage` is a first guess at their counts."""
    with progress.stage("Pruning", max(len(texts) - room, 0), "pieces") as advance:
        fitted = fit_unigram(
            words,
            weights,
            alphabet.spell_whole(texts),
            usage,
            np.arange(len(texts)) < len(alphabet.characters),
            size=room,
            threads=threads,
            passes=passes,
            advance=advance,
        )
    return ranked_unigram(options, [texts[index] for index in fitted.kept.tolist()], fitted.scores)


def ranked_bpe(options: TrainOptions, pieces: Sequence[str]) -> PieceModel:
    """Let the pieces merge in their order."""
    return piece_model(options, pieces, range(0, -len(pieces), -1))


def ranked_unigram(options: TrainOptions, pieces: Sequence[str], scores: Array) -> PieceModel:
    """Give the likeliest pieces the lowest ids."""
    ranked = sorted(zip((-scores).tolist(), pieces, strict=True))
    return piece_model(options, [piece for _, piece in ranked], [-score for score, _ in ranked])
