"""An open tokenizer, as the rest of tokenmill uses it: arrays in, arrays out, from any number of threads."""

import threading
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.arrays.ragged import Array, Ragged
from tokenmill.errors import InputError
from tokenmill.tokenizer.encode.cutting import Symbols
from tokenmill.tokenizer.encode.decoding import Decoder
from tokenmill.tokenizer.encode.fast import FastEncoder, obstacle
from tokenmill.tokenizer.encode.foreign import PipelineEncoder
from tokenmill.tokenizer.encode.hf import refusing
from tokenmill.tokenizer.encode.libraries import SentencePieceLibrary, TokenizersLibrary
from tokenmill.tokenizer.encode.long_texts import LongTextCutter
from tokenmill.tokenizer.formats.hf_pipeline import BeyondKernelsError, Pipeline, read_pipeline
from tokenmill.tokenizer.formats.names import INFO_FILE
from tokenmill.tokenizer.formats.save import blaming, describe, read_folder
from tokenmill.tokenizer.formats.sources import read_source
from tokenmill.tokenizer.model import SPACE_MARK, ForeignModel, Model, PieceModel
from tokenmill.tokenizer.vocabulary import vocabulary_of

_LIBRARY_BYTES = 1 << 20  # per call of a library, which makes Python objects for every token

_opening = threading.Lock()


class Engine:
    """Encoding adds no BOS or EOS, and never gives a control id. Tables are built when they are first needed."""

    def __init__(self, model: Model | ForeignModel, folder: Path = Path()) -> None:
        self.model = model
        self.folder = folder
        self.config: dict[str, Any] = dict(model.settings.config)
        self.chat_template = model.settings.chat_template
        with blaming(folder):
            self._vocabulary = vocabulary = vocabulary_of(model)
        self.model_type = vocabulary.model_type
        self.lossless = vocabulary.lossless
        self.tokens = vocabulary.tokens  # each id's bytes
        self.vocab_size = len(vocabulary.tokens)
        self.special_ids = vocabulary.special_ids
        self.control_ids = vocabulary.control_ids
        self.bos_id, self.eos_id, self.unk_id, self.pad_id = (
            self.token_id(name) if isinstance(name := self.config.get(f"{role}_token"), str) else None
            for role in ("bos", "eos", "unk", "pad")
        )

    @cached_property
    def library_reason(self) -> str | None:
        """Why the model's own library does the encoding, or None if our kernels do."""
        if isinstance(self.model, ForeignModel):
            return self._pipeline if isinstance(self._pipeline, str) else None
        return obstacle(self.model)

    @property
    def slow_warning(self) -> str | None:
        if not self.library_reason:
            return None
        library, reason = self.library_name, self.library_reason
        return f"This tokenizer is encoded by {library}, which is far slower than our encoder, because {reason}."

    @property
    def shaping_library(self) -> str | None:
        """The library that has a part in the ids or in the normalised text, or whose file defines them."""
        shaped = isinstance(self.model, ForeignModel) or not self.lossless or self.library_reason
        return self.library_name if shaped else None

    @property
    def hashes_normalized(self) -> bool:
        """Whether shards record a hash of the normalised text. They do for any normaliser, even one with no steps."""
        return not self.lossless or (
            isinstance(self.model, ForeignModel) and bool(self.model.description["normalizer"])
        )

    @property
    def library_name(self) -> str:
        return SentencePieceLibrary.name if isinstance(self.model, PieceModel) else TokenizersLibrary.name

    @property
    def encoder(self) -> str:
        return self.library_name if self.library_reason else "numba"

    def token_id(self, token: str) -> int | None:
        """Return the id of a token, given as its name or its text."""
        found = self._vocabulary.names.get(token)
        return self._ids_by_bytes.get(token.encode(errors="surrogatepass")) if found is None else found

    def token_bytes(self, token_id: int) -> bytes:
        return self.tokens[token_id]

    def encode(self, texts: Ragged) -> Ragged:
        """Return uint32 ids for UTF-8 texts."""
        return self._fast.encode(texts) if self._fast else self._library_encode(texts)

    def stretches(self, text: Array, size: int) -> Iterator[Ragged]:
        """Cut one text about every `size` bytes. If there is no `shaping_library`, no id changes."""
        return self._cutter.stretches(text, size)

    def typed_controls(self, texts: Ragged) -> dict[str, int]:
        """Count how often texts spell out each control token."""
        if self._controls is None:
            return {}
        ids, counts = np.unique(self._controls.find(texts)[:, 3], return_counts=True)
        return {self.token_bytes(i).decode(): count for i, count in zip(ids.tolist(), counts.tolist(), strict=True)}

    def reference_encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the ids that the stock library gives."""
        with refusing(self.folder, f"{self.library_name} cannot encode with it"):
            return self._library.encode(texts)

    def decode(self, ids: Ragged, *, names: bool = True) -> Ragged:
        """Return the bytes that ids stand for. A control token gives its name, or without `names` at most a NUL."""
        if len(ids.data) and not 0 <= ids.data.min() <= ids.data.max() < self.vocab_size:
            wrong = ids.data.max() if ids.data.min() >= 0 else ids.data.min()
            raise InputError(f"There is no id {wrong}: this tokenizer's ids run from 0 to {self.vocab_size - 1}.")
        if isinstance(self.model, ForeignModel) and self.library_reason and not self.lossless:
            silent = set() if names else set(self.control_ids)
            rows = [[i for i in row.tolist() if i not in silent] for row in ids]
            with refusing(self.folder, "tokenizers cannot decode with it"):
                assert isinstance(self._library, TokenizersLibrary)
                return Ragged.of_strings(self._library.decode(rows))
        return (self._decoder if names else self._nameless_decoder).decode(ids)

    def normalize(self, texts: Ragged, ids: Ragged | None = None) -> Ragged:
        """Return what texts must decode to once they are encoded. Our encoding kernels take no part in this.

        Given their `ids`, a library that has encoded the texts need not do so again.
        """
        model = self.model
        if self.lossless:
            return texts
        if isinstance(self._fast, PipelineEncoder):
            return self._fast.normalize(texts)
        if self._fast and isinstance(model, PieceModel) and model.byte_fallback:
            if not model.normalization.add_dummy_prefix:
                return self._fast.normalize(texts)
        elif self._fast and not isinstance(model, PieceModel | ForeignModel):
            dropped = bytes(byte for byte, token_id in enumerate(model.byte_ids) if token_id < 0)
            return Ragged.of_bytes([text.tobytes().translate(None, dropped) for text in texts])
        return self.decode(self._library_encode(texts) if ids is None or self._fast else ids)

    def _library_encode(self, texts: Ragged) -> Ragged:
        batches = (self.reference_encode(texts.slice(*span).strings()) for span in texts.spans(_LIBRARY_BYTES))
        return Ragged.concat([Ragged.of_rows([], np.uint32), *(Ragged.of_rows(rows, np.uint32) for rows in batches)])

    @cached_property
    def _pipeline(self) -> Pipeline | str | None:
        """A foreign model's steps, or why our kernels cannot follow them."""
        try:
            with blaming(self.folder):
                return read_pipeline(self.model.description) if isinstance(self.model, ForeignModel) else None
        except BeyondKernelsError as error:
            return str(error)

    @cached_property
    def _fast(self) -> FastEncoder | PipelineEncoder | None:
        if isinstance(self.model, ForeignModel):
            return PipelineEncoder(self._pipeline) if isinstance(self._pipeline, Pipeline) else None
        return None if self.library_reason else FastEncoder(self.model, self.tokens)

    @cached_property
    def _controls(self) -> Symbols | None:
        names = {name: token_id for token_id in self.control_ids if (name := self.token_bytes(token_id))}
        return Symbols(names) if names else None

    @cached_property
    def _library(self) -> SentencePieceLibrary | TokenizersLibrary:
        if isinstance(self.model, PieceModel):
            return SentencePieceLibrary(self.model)
        return TokenizersLibrary(describe(self.model)[0])

    @property
    def _dummy_prefix(self) -> bool:
        if isinstance(self._pipeline, Pipeline):
            return self._pipeline.strips_prefix
        return isinstance(self.model, PieceModel) and self.model.normalization.add_dummy_prefix

    @cached_property
    def _cutter(self) -> LongTextCutter:
        return LongTextCutter(self.tokens, dummy_prefix=self._dummy_prefix)

    @cached_property
    def _decoded_tokens(self) -> Sequence[bytes]:
        """A decoder that turns U+2581 into a space does so in added tokens too."""
        if isinstance(self._pipeline, Pipeline) and self._pipeline.by_character:
            return [token.replace(SPACE_MARK.encode(), b" ") for token in self.tokens]
        return self.tokens

    @cached_property
    def _decoder(self) -> Decoder:
        controls = [] if self._pipeline else sorted(self.control_ids)  # tokenizers keeps the space after a BOS
        return Decoder(self._decoded_tokens, dummy_prefix=self._dummy_prefix, controls=controls)

    @cached_property
    def _nameless_decoder(self) -> Decoder:
        controls = set(self.control_ids)
        tokens = [b"\0" if token_id in controls else token for token_id, token in enumerate(self._decoded_tokens)]
        return Decoder(tokens, dummy_prefix=self._dummy_prefix, controls=sorted(controls))

    @cached_property
    def _ids_by_bytes(self) -> dict[bytes, int]:
        return {token: token_id for token_id, token in enumerate(self.tokens) if token}


def open_engine(path: Path | str) -> Engine:
    """Open a tokenizer folder or file. While its files are unchanged, callers share one engine and its caches."""
    path = Path(path).expanduser().absolute()
    files = sorted(path.iterdir()) if (path / INFO_FILE).is_file() else None
    if files is None:
        return Engine(read_source(path).model, path if path.is_dir() else path.parent)
    # The change time is one that no copy or edit can keep.
    stamps = tuple((file.name, (stat := file.stat()).st_ino, stat.st_size, stat.st_ctime_ns) for file in files)
    with _opening:
        return _open_folder(path, stamps)


@lru_cache(maxsize=4)
def _open_folder(folder: Path, stamps: object) -> Engine:
    return Engine(read_folder(folder), folder)
