"""Tokens that span words: a second stage of BPE, which goes on from the merges within words over longer stretches.

Few lines repeat, so a table of their counts would grow with the sample, and pruning it would leave the boilerplate. The
stage reads the first passages instead. A sample is shuffled, so those are a fair part of it.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from tokenmill import progress
from tokenmill.arrays.memory import release_free_memory
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.tokenizer.layout import Extras, new_merge_model
from tokenmill.tokenizer.model import Kind, MergeModel, Model, PieceModel
from tokenmill.tokenizer.text import split
from tokenmill.tokenizer.text.characters import LOWER, UPPER, character_classes
from tokenmill.tokenizer.text.patterns import LINES, PHRASES
from tokenmill.tokenizer.text.spanning import WHOLE_LINES
from tokenmill.tokenizer.vocabulary import vocabulary_of
from tokenmill.training.alphabet import Alphabet
from tokenmill.training.bpe import Merges
from tokenmill.training.continuing import MergeTarget, continue_merges, segment
from tokenmill.training.counts import WordCounts, add_counts
from tokenmill.training.native import pruned_unigram, ranked_bpe, train_native
from tokenmill.training.options import TrainOptions
from tokenmill.training.rules import BYTES_PER_BATCH, WordRules
from tokenmill.training.words import code_points, split_words

MAX_TEXT_BYTES = 48_000_000
"""The most text that the second stage reads, which bounds its memory and its time."""

_SHARE_WITHIN_WORDS = 0.8  # of the merges
_CANDIDATES_PER_PIECE = 2  # for unigram; twice as many take longer, and save no tokens
_PASSES = 1  # of EM in each round: they take most of the time, and a second gains next to nothing

Parts = Iterable[tuple[Ragged, Array | None]]
"""Passages, and how many times each counts, if not once."""


def train_spanning(
    counts: WordCounts, parts: Parts, options: TrainOptions, vocab_size: int, threads: int = 1
) -> tuple[Model, list[str]]:
    """As `train_native`, which gives the first stage. `counts` are those of all the `parts`."""
    merging = options.model_copy(update={"model_type": "bpe"}) if options.model_type == "unigram" else options
    first, warnings = train_native(_cut_at_line_starts(counts), merging, vocab_size)
    room = options.room(vocab_size)
    if isinstance(first, MergeModel):
        return _byte_bpe(first, parts, options, room), warnings
    characters, merged = _early_pieces(first, room)
    early = ranked_bpe(merging, [*merged, *characters])
    limit = (room - len(characters)) * (1 if options.model_type == "bpe" else _CANDIDATES_PER_PIECE) - len(merged)
    table = _count_stretches(parts, options, early)
    merges = _continue(early, table, options, limit)
    late = merges.spell(early.texts)
    if options.model_type == "bpe":
        return ranked_bpe(options, [*merged, *late, *characters]), warnings
    usage = dict(zip([*early.texts, *late], merges.usage.tolist(), strict=True))
    alphabet, candidates = Alphabet(characters), [*characters, *merged, *late]
    stretches, weights = alphabet.spell(code_points(table.words), table.counts)
    guesses = np.array([usage[text] for text in candidates])
    return pruned_unigram(stretches, weights, alphabet, candidates, guesses, options, room, threads, _PASSES), warnings


def _cut_at_line_starts(counts: WordCounts) -> WordCounts:
    """A word may hold symbols from both sides of a line's end, as ";\\n//" does."""
    words = split.split_words(counts.words, WHOLE_LINES)
    return WordCounts.of(words, np.repeat(counts.counts, np.diff(words.offsets.searchsorted(counts.words.offsets))))


def _early_pieces(first: PieceModel, room: int) -> tuple[list[str], list[str]]:
    """Return the characters, and the merged pieces that the second stage starts from."""
    pieces = [text for text, kind in zip(first.texts, first.kinds, strict=True) if kind == Kind.NORMAL]
    characters = [piece for piece in pieces if len(piece) == 1]
    # Runs of spaces stand last whatever their counts, and no other piece is made from them.
    blanks = [piece for piece in pieces if len(piece) > 1 and not piece.strip(" ")]
    merged = [piece for piece in pieces if len(piece) > 1 and piece.strip(" ")]
    return characters, [*merged[: int(_SHARE_WITHIN_WORDS * (room - len(characters) - len(blanks)))], *blanks]


def _byte_bpe(first: MergeModel, parts: Parts, options: TrainOptions, room: int) -> MergeModel:
    pairs = [merge[:2] for merge in first.merges[: int(_SHARE_WITHIN_WORDS * room)]]
    early = new_merge_model(pairs, split=None, extras=Extras())
    late = _continue(early, _count_stretches(parts, options, early), options, room - len(pairs)).pairs.tolist()
    pattern = (PHRASES if options.joins_only_words else LINES)[options.word_pattern]
    return new_merge_model([*pairs, *late], split=pattern, extras=options.extras)


def _continue(early: Model, table: WordCounts, options: TrainOptions, limit: int) -> Merges:
    release_free_memory()
    banned = [name.encode() for name in options.extras.named]
    return continue_merges(early, MergeTarget(table, limit, 1, banned, options.whole_characters))


def _count_stretches(parts: Parts, options: TrainOptions, early: Model) -> WordCounts:
    """Count the stretches of text within which the second stage may merge."""
    rules, tables = WordRules.of(options), []
    whole = _whole_words(early) if options.joins_only_words else None
    for passages, repeats in _first_batches(parts):
        progress.check_cancelled()
        for times in np.unique(repeats).tolist():
            texts = rules.prepare(passages.take(np.flatnonzero(repeats == times)))
            stretches = _lines(texts, rules) if whole is None else _phrases(texts, rules, early, whole)
            tables.append(WordCounts.of(stretches, np.full(len(stretches), times)))
    return add_counts(tables)


def _first_batches(parts: Parts) -> Iterator[tuple[Ragged, Array]]:
    left = MAX_TEXT_BYTES
    for passages, repeats in parts:
        fitting = int(passages.offsets.searchsorted(left, "right")) - 1
        times = np.ones(fitting, np.int64) if repeats is None else repeats
        for start, stop in passages.slice(0, fitting).spans(BYTES_PER_BATCH):
            yield passages.slice(start, stop), times[start:stop]
        if fitting < len(passages):
            return
        left -= len(passages.data)


def _lines(texts: Ragged, rules: WordRules) -> Ragged:
    if rules.pattern:
        return split.split_words(texts, LINES[rules.pattern])
    return split.split_words(texts, "lines-digits" if rules.split_digits else WHOLE_LINES)


def _phrases(texts: Ragged, rules: WordRules, early: Model, whole: Array) -> Ragged:
    """Return the runs of words that are each one of the `whole` tokens, and every other word alone."""
    if rules.pattern:
        words = split.split_words(texts, rules.pattern)
    else:
        words = split_words(texts, split_digits=rules.split_digits)
    words = split.split_words(words, WHOLE_LINES)
    ids = segment(early, words)
    joins = (ids.lengths == 1) & whole[ids.data[ids.offsets[:-1]]]
    cuts = np.ones(len(words.offsets), np.bool_)
    cuts[1:-1] = ~(joins[:-1] & joins[1:])
    cuts[words.offsets.searchsorted(texts.offsets)] = True
    return Ragged(words.data, words.offsets[cuts])


def _whole_words(model: Model) -> Array:
    """Tell for each id whether it is a space and then a word's letters."""
    classes, texts = character_classes(), (token.decode(errors="replace") for token in vocabulary_of(model).tokens)
    return np.array(
        [text[0] == " " and len(text) > 1 and bool(classes[ord(text[1])] & (UPPER | LOWER)) for text in texts]
    )
