"""A foreign tokenizer's pipeline on our kernels."""

from functools import cached_property, partial

import numpy as np

from tokenmill.arrays.gather import replace_spans
from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.tokenizer.encode.cache import Blocks, CachedEncoder
from tokenmill.tokenizer.encode.cutting import Cutter, Segments, Symbols
from tokenmill.tokenizer.encode.merging import MergeEncoder
from tokenmill.tokenizer.encode.pairs import pair_table
from tokenmill.tokenizer.encode.trie import build_trie
from tokenmill.tokenizer.formats.hf_pipeline import Pipeline
from tokenmill.tokenizer.model import SPACE_MARK
from tokenmill.tokenizer.text.nfc import nfc
from tokenmill.tokenizer.text.split import word_blocks


class PipelineEncoder:
    """Safe for threads."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._raw, self._normal = (
            Symbols(ids) if ids else None for ids in (pipeline.raw_symbols, pipeline.normal_symbols)
        )
        self._marks = Symbols({SPACE_MARK.encode(): 0})

    def encode(self, texts: Ragged) -> Ragged:
        return self._prepared(texts).encode(self._words.encode)

    def normalize(self, texts: Ragged) -> Ragged:
        """Return what the ids of texts decode to."""
        segments = self._prepared(texts)
        texts = segments.joined(segments.rows)
        rows = np.flatnonzero(_spaced(texts) & self._pipeline.strips_prefix)
        nothing = Ragged(np.empty(0, np.uint8), np.zeros(len(rows) + 1, np.int64))
        return replace_spans(texts, rows, texts.offsets[rows], texts.offsets[rows] + 1, nothing)

    def _prepared(self, texts: Ragged) -> Segments:
        """Do all that comes before the split into words."""
        pipeline, segments = self._pipeline, Segments.of(texts)
        segments = self._raw.cut(segments) if self._raw else segments
        if pipeline.normalizer == "nfc":
            segments = segments._replace(rows=nfc(segments.rows))
        elif pipeline.normalizer != "none":
            segments = _prefixed(self._unmarked(segments), np.asarray(pipeline.normalizer == "prefix and marks"))
        segments = self._normal.cut(segments) if self._normal else segments
        if not pipeline.by_character or pipeline.normalizer != "none":
            return segments
        segments = self._unmarked(segments)
        wanted = np.full(len(segments.rows), pipeline.prefix == "always")
        wanted[segments.firsts[:-1]] = pipeline.prefix != "never"
        return _prefixed(segments, wanted & ~_spaced(segments.rows))

    def _unmarked(self, segments: Segments) -> Segments:
        rows, starts, ends, _ = self._marks.find(segments.rows).T
        return segments._replace(rows=replace_spans(segments.rows, rows, starts, ends, _spaces(len(rows))))

    @cached_property
    def _words(self) -> CachedEncoder:
        pipeline, tokens = self._pipeline, self._pipeline.tokens
        blocks: Blocks
        if pipeline.split and not pipeline.by_character:
            blocks = partial(word_blocks, split=pipeline.split)
        else:
            cutter = Cutter(Ragged.of_bytes(list(tokens)), whole_characters=True, before_spaces=bool(pipeline.split))
            blocks, tokens = cutter.word_blocks, {token: i for token, i in tokens.items() if len(token) <= 4}
        trie = build_trie(tokens if pipeline.by_character or pipeline.whole_words else {})
        flags = pipeline.by_character, pipeline.whole_words
        return CachedEncoder(MergeEncoder(pair_table(pipeline.merges), pipeline.byte_ids, trie, *flags), blocks)


def _spaced(texts: Ragged) -> Array:
    """Tell which texts start with a space."""
    spaced: Array = texts.lengths > 0
    spaced[spaced] = texts.data[texts.offsets[:-1][spaced]] == 0x20
    return spaced


def _spaces(count: int) -> Ragged:
    return Ragged(np.full(count, 0x20, np.uint8), np.arange(count + 1))


def _prefixed(segments: Segments, wanted: Array) -> Segments:
    """Put a space before the wanted rows, but for symbols and empty ones."""
    rows = np.flatnonzero(wanted & (segments.ids < 0) & (segments.rows.lengths > 0))
    starts = segments.rows.offsets[rows]
    return segments._replace(rows=replace_spans(segments.rows, rows, starts, starts, _spaces(len(rows))))
