"""Text datasets: each document is its ids, between an optional BOS and an optional EOS."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array, Ragged, offsets_of
from tokenmill.corpus.tally import EMPTY, Tally, count_sources
from tokenmill.dataset.checking import Problem
from tokenmill.dataset.options import FramingOptions
from tokenmill.dataset.overlap import overlapped
from tokenmill.errors import InputError
from tokenmill.tokenizer.engine import open_engine


def _body_mask(offsets: Array, before: int, after: int) -> Array:
    """Return True at each position of the framed rows that is not a BOS or an EOS."""
    mask = np.ones(offsets[-1], bool)
    if before:
        mask[offsets[:-1]] = False
    if after:
        mask[offsets[1:] - 1] = False
    return mask


def frame(ids: Ragged, bos: int | None, eos: int | None) -> Ragged:
    before, after = int(bos is not None), int(eos is not None)
    offsets = offsets_of(ids.lengths + before + after)
    data = np.empty(offsets[-1], ids.data.dtype)
    data[_body_mask(offsets, before, after)] = ids.data
    if bos is not None:
        data[offsets[:-1]] = bos
    if eos is not None:
        data[offsets[1:] - 1] = eos
    return Ragged(data, offsets)


class TextEncoder:
    def __init__(self, tokenizer: Path, wanted: FramingOptions) -> None:
        self._engine = open_engine(tokenizer)
        if wanted.bos and self._engine.bos_id is None:
            raise InputError("The tokenizer has no BOS token. Leave out --bos, or use a tokenizer that has one.")
        if wanted.eos and self._engine.eos_id is None:
            raise InputError("The tokenizer has no EOS token. Pass --no-eos, or use a tokenizer that has one.")
        self.vocab_size = self._engine.vocab_size
        self.framing: dict[str, Any] = {
            "bos": self._engine.bos_id if wanted.bos else None,
            "eos": self._engine.eos_id if wanted.eos else None,
        }
        # The library that has a part in the ids or in the normalised text, if any.
        self.library = self._engine.library_name if self._engine.library_reason or not self._engine.lossless else None
        self.typed_controls: Counter[str] = Counter()  # in all the text that `encode` has been given

    def encode(self, batches: Iterable[Documents], tally: Tally, threads: int = 1) -> Generator[Documents, None, None]:
        """With several threads, close the result to end them."""
        for encoded, typed, emptied in overlapped(self._encode_batch, batches, threads):
            self.typed_controls.update(typed)
            tally.drop_each(emptied, EMPTY)
            yield encoded

    def _encode_batch(self, documents: Documents) -> tuple[Documents, dict[str, int], dict[str, int]]:
        """Also count the control tokens that are typed, and by source the documents that give no ids."""
        text = documents.ragged("text")
        typed, ids = self._engine.typed_controls(text), self._engine.encode(text)
        encoded = documents.without("text").adding(tokens=frame(ids, **self.framing), text_bytes=text.lengths)
        if not self._engine.lossless:
            encoded = encoded.adding(normalized_hash=self._engine.normalize(text).sha256())
        if ids.lengths.all():
            return encoded, typed, {}
        emptied = count_sources(encoded.array("source")[ids.lengths == 0])  # a lossy tokenizer normalised them away
        return encoded.take(np.flatnonzero(ids.lengths)), typed, emptied


class TextChecker:
    checks = ("framing", "content", "reference")

    def __init__(self, tokenizer: Path, framing: dict[str, Any]) -> None:
        self._engine = open_engine(tokenizer)
        self._bos, self._eos = framing.get("bos"), framing.get("eos")
        self.vocab_size = self._engine.vocab_size
        self._is_control = np.zeros(self.vocab_size, bool)
        self._is_control[[token for token in self._engine.control_ids if token != self._engine.unk_id]] = True

    def check(self, documents: Documents, reference_rows: Array) -> Iterator[Problem]:
        tokens = documents.ragged("tokens")
        if problems := list(self._check_ends(tokens)):
            yield from problems
            return
        before, after = int(self._bos is not None), int(self._eos is not None)
        body = tokens.data[_body_mask(tokens.offsets, before, after)]
        ids = Ragged(body, offsets_of(tokens.lengths - before - after))
        controls = np.flatnonzero(self._is_control.take(body))
        for row in np.unique(np.searchsorted(ids.offsets, controls, "right") - 1).tolist():
            yield Problem("framing", row, "a control token stands inside the text")
        yield from self._check_text(documents, ids, reference_rows)

    def _check_ends(self, tokens: Ragged) -> Iterator[Problem]:
        ends = [("BOS", self._bos, self._engine.bos_id, tokens.offsets[:-1])]
        ends += [("EOS", self._eos, self._engine.eos_id, tokens.offsets[1:] - 1)]
        ends = [end for end in ends if end[1] is not None]
        if len(short := np.flatnonzero(tokens.lengths <= len(ends))):
            yield from (Problem("framing", row, "the document has no text") for row in short.tolist())
            return
        for name, framed, own, positions in ends:
            if framed != own:
                yield Problem("framing", None, f"the manifest's {name} is {framed}, but the tokenizer's is {own}")
                continue
            for row in np.flatnonzero(tokens.data[positions] != framed).tolist():
                yield Problem("framing", row, f"its {name} token is missing")

    def _check_text(self, documents: Documents, ids: Ragged, reference_rows: Array) -> Iterator[Problem]:
        column = "content_hash" if self._engine.lossless else "normalized_hash"
        recorded = documents.columns.get(column)
        if not isinstance(recorded, np.ndarray) or recorded.shape != (len(documents), 32):
            yield Problem("schema", None, f"{column} is missing, or is not 32 bytes for each document")
            return
        text = self._engine.decode(ids)
        for row in np.flatnonzero((text.sha256() != recorded).any(axis=1)).tolist():
            yield Problem("content", row, "it does not decode to the text whose hash is recorded")
        sizes = documents.columns.get("text_bytes")
        if self._engine.lossless and not (isinstance(sizes, np.ndarray) and np.array_equal(sizes, text.lengths)):
            yield Problem("content", None, "text_bytes does not give the lengths of the decoded texts")
        sample = text.take(reference_rows)
        # A lossy tokenizer's ids come from text that is gone. What is left to compare is the decoded text's ids.
        ours = ids.take(reference_rows) if self._engine.lossless else self._engine.encode(sample)
        theirs = self._engine.reference_encode(sample.strings())
        for row, own, reference in zip(reference_rows.tolist(), ours, theirs, strict=True):
            if not np.array_equal(own, reference):
                yield Problem("reference", row, "the reference library gives other ids for its text")
