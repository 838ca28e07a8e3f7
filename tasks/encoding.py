"""The steps that turn one unit of text or of conversations into shards."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, cast

from tokenmill.arrays.documents import Documents
from tokenmill.chat.options import OVERLONG, ChatOptions
from tokenmill.corpus.tally import Tally, count_sources
from tokenmill.dataset.manifest import Encoding
from tokenmill.dataset.options import FramingOptions
from tokenmill.dataset.shard import read_shard
from tokenmill.dataset.text import TextEncoder
from tokenmill.dataset.writer import write_splits
from tokenmill.splits import SplitOptions
from tokenmill.storage.records import Artifact
from tokenmill.storage.store.base import Store
from tokenmill.tasks.datasets import Shards
from tokenmill.tasks.steps import Declaration, Library, Read, ReadingStep, StoredTally, Unkeyed


class EncodedRange(Shards, Read):
    """`written` counts each input's documents from the files, apart from the tally that it must balance."""

    tally: StoredTally
    written: dict[str, int]
    typed_control_tokens: dict[str, int] | None = None  # None where they were not counted, as by 0.1.0


@dataclass(frozen=True)
class ShardSpec:
    """What all shards of a dataset have in common."""

    tokenizer: Artifact
    encoding: Encoding
    splits: SplitOptions
    shard_tokens: int

    def write(self, folder: Path, batches: Iterable[Documents], tally: Tally) -> EncodedRange:
        shards = list(write_splits(folder, batches, self.encoding, self.splits, self.shard_tokens))
        written: Counter[str] = Counter()
        for entry, _ in shards:
            written.update(count_sources(read_shard(folder / entry.file).array("source")))
        return EncodedRange(shards=shards, tally=tally, written=dict(written))


class EncodeText(ReadingStep[EncodedRange]):
    """`library` is the one that the tokenizer needs, or None if our own kernels do all the work.

    More than one of `threads` encode while the step's own reads and writes.
    """

    declaration = Declaration("encode-text", 1, "shard {unit.name}", "Encoding", ("sentencepiece", "tokenizers"))
    spec: ShardSpec
    framing: FramingOptions
    library: Unkeyed[str | None]
    threads: Unkeyed[int] = 1

    def read(self, store: Store, folder: Path, tally: Tally) -> EncodedRange:
        encoder = TextEncoder(store.folder(self.spec.tokenizer), self.framing)
        with closing(encoder.encode(self.documents(store, tally), tally, self.threads)) as batches:
            encoded = self.spec.write(folder, batches, tally)
        return replace(encoded, typed_control_tokens=dict(encoder.typed_controls))

    def known_hashes(self, output: EncodedRange) -> Mapping[str, str]:
        return {entry.file: entry.sha256 for entry, _ in output.shards}

    def libraries(self) -> Sequence[Library]:
        return [cast(Library, self.library)] if self.library else []


class EncodeChat(ReadingStep[EncodedRange]):
    declaration = Declaration(
        "encode-chat", 1, "shard {unit.name}", "Encoding", ("jinja2", "sentencepiece", "tokenizers")
    )
    spec: ShardSpec
    chat: ChatOptions

    def read(self, store: Store, folder: Path, tally: Tally) -> EncodedRange:
        from tokenmill.chat.encoder import ChatEncoder  # here, so that a run on text does not pay for the import

        encoder = ChatEncoder(store.folder(self.spec.tokenizer), self.chat, self.reading.options)
        batches = encoder.encode(self.unit, tally, self.reading.edits)
        return self.spec.write(folder, self.permitted(store, batches, tally), tally)

    def stand_ins(self, output: EncodedRange | None = None) -> list[Self]:
        """Where no conversation is too long, it is also the same step whether it would drop one or stop."""
        stand_ins = super().stand_ins(output)
        if self.chat.max_length is None or self.chat.on_overlong != "drop" or (output and OVERLONG in output.drops):
            return stand_ins
        failing = self.chat.model_copy(update={"on_overlong": "fail"})
        return [replace(step, chat=failing) for step in [*stand_ins, self]] + stand_ins
