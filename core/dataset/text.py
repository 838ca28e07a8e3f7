"""Text datasets: each document is its ids, between an optional BOS and an optional EOS."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill import progress
from tokenmill.arrays.documents import Documents
from tokenmill.arrays.memory import release_free_memory
from tokenmill.arrays.ragged import Array, Ragged, offsets_of
from tokenmill.corpus.tally import EMPTY, Tally, count_sources
from tokenmill.dataset.checking import Problem
from tokenmill.dataset.framing import frame, unframe
from tokenmill.dataset.options import FramingOptions
from tokenmill.dataset.overlap import overlapped
from tokenmill.dataset.shard import narrow_ids, token_dtype
from tokenmill.errors import InputError
from tokenmill.tokenizer.engine import open_engine

# A longer text goes in stretches. Neither size divides the other, so the library reads across the encoder's cuts.
_ENCODER_BYTES = 6 << 20
_REFERENCE_BYTES = 250_000  # a library needs some tens of bytes for each
_CHECKS = ("framing", "content", "reference")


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
        self.library = self._engine.shaping_library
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
        ids = self._engine.encode(text) if self._engine.library_reason else None  # a library is too slow to ask twice
        tokens = self._tokens(text) if ids is None else frame(ids, self.vocab_size, **self.framing)
        typed = self._engine.typed_controls(text)
        encoded = documents.without("text").adding(tokens=tokens, text_bytes=text.lengths)
        if self._engine.hashes_normalized:
            encoded = encoded.adding(normalized_hash=self._engine.normalize(text, ids).sha256())
        has_ids = tokens.lengths > sum(token is not None for token in self.framing.values())
        if has_ids.all():
            return encoded, typed, {}
        emptied = count_sources(encoded.array("source")[~has_ids])  # a lossy tokenizer normalised them away
        return encoded.take(np.flatnonzero(has_ids)), typed, emptied

    def _tokens(self, texts: Ragged) -> Ragged:
        """Return the framed ids in their stored type. A span that is too long is one text."""
        parts = [
            frame(self._engine.encode(span), self.vocab_size, **self.framing)
            if len(span.data) <= _ENCODER_BYTES or self.library
            else self._long_tokens(span.data)
            for span in (texts.slice(*rows) for rows in texts.spans(_ENCODER_BYTES))
        ]
        return parts[0] if len(parts) == 1 else Ragged.concat(parts)

    def _long_tokens(self, text: Array) -> Ragged:
        """There is room for an id for each byte, the framing and a dummy prefix. Unused, it takes no memory."""
        ends = (self.framing["bos"], self.framing["eos"])
        first, last = (np.array([] if token is None else [token], np.uint32) for token in ends)
        stretches = self._engine.stretches(text, _ENCODER_BYTES)
        body = (narrow_ids(self._engine.encode(stretch), self.vocab_size).data for stretch in stretches)
        tokens, size = np.empty(len(text) + 3, token_dtype(self.vocab_size)), 0
        for ids in chain([first], body, [last]):
            tokens[size : size + len(ids)] = ids
            size += len(ids)
            release_free_memory()
        return Ragged(tokens[:size], offsets_of([size]))


class TextChecker:
    def __init__(self, tokenizer: Path, framing: dict[str, Any]) -> None:
        self._engine = open_engine(tokenizer)
        self._bos, self._eos = framing.get("bos"), framing.get("eos")
        self.checks: tuple[str, ...] = _CHECKS
        if self._engine.library_reason and not self._engine.lossless:
            self.checks = _CHECKS[:-1]  # until a text is intact, the library is only compared with itself
        self.vocab_size = self._engine.vocab_size
        self._controls = sorted(token for token in self._engine.control_ids if token != self._engine.unk_id)

    def check(self, documents: Documents, reference_rows: Array) -> Iterator[Problem]:
        tokens = documents.ragged("tokens")
        if problems := list(self._check_ends(tokens)):
            yield from problems
            return
        ids = unframe(tokens, self._bos, self._eos)
        for row in np.unique(np.searchsorted(ids.offsets, self._find_controls(ids.data), "right") - 1).tolist():
            yield Problem("framing", row, "a control token stands inside the text")
        yield from self._check_text(documents, ids, reference_rows)

    def _find_controls(self, ids: Array) -> Array:
        """Control ids mostly lie side by side, and comparing every id costs far less than looking it up."""
        if not self._controls:
            return np.empty(0, np.int64)
        near = np.flatnonzero((self._controls[0] <= ids) & (ids <= self._controls[-1]))
        return near[np.isin(ids[near], self._controls)]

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
        for row in sorted(self._disputed_rows(text, ids, reference_rows, documents.array("content_hash"))):
            yield Problem("reference", row, "the reference library gives other ids for its text")

    def _disputed_rows(self, text: Ragged, ids: Ragged, rows: Array, content_hashes: Array) -> Iterator[int]:
        engine = self._engine
        can_cut = not (engine.lossless and engine.shaping_library)  # or the stored ids may depend on the whole text
        long = (text.lengths[rows] > _REFERENCE_BYTES) & can_cut
        yield from (row for row in rows[long].tolist() if not self._agrees_in_stretches(text[row], ids[row]))
        rows = rows[~long]
        sample, stored = text.take(rows), ids.take(rows)
        ours = stored if engine.lossless else self._lossy_ids(sample, stored, content_hashes[rows])
        for row, own, theirs in zip(rows.tolist(), ours, engine.reference_encode(sample.strings()), strict=True):
            if not np.array_equal(own, theirs):
                yield row

    def _lossy_ids(self, texts: Ragged, stored: Ragged, content_hashes: Array) -> list[Array]:
        """Return the stored ids of each text that lost nothing. The others' came from text that is gone: encode anew.

        A text must also come through unchanged now, since another release of the library may normalise it further.
        """
        fresh = self._engine.encode(texts)
        hashes = np.stack([texts.sha256(), self._engine.decode(fresh).sha256()])
        intact = (hashes == content_hashes).all(axis=(0, 2))
        if intact.any():
            self.checks = _CHECKS
        return [kept if whole else anew for whole, kept, anew in zip(intact, stored, fresh, strict=True)]

    def _agrees_in_stretches(self, text: Array, ids: Array) -> bool:
        release_free_memory()
        engine, done = self._engine, 0
        for stretch in engine.stretches(text, _REFERENCE_BYTES):
            progress.check_cancelled()
            [theirs] = engine.reference_encode(stretch.strings())
            ours = ids[done : done + len(theirs)] if engine.lossless else engine.encode(stretch).data
            if not np.array_equal(ours, theirs):
                return False
            done += len(theirs)
        return done == len(ids) or not engine.lossless
