"""The steps of training: count each part of a sample, add the counts up, and train one size from that table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tokenmill.json_records import JsonRecord
from tokenmill.sampling.sample import Sample, read_passages, read_repeats
from tokenmill.storage.records import Artifact, StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.steps import Declaration, Library, Step, Unkeyed
from tokenmill.tokenizer.details import TokenizerDetails
from tokenmill.training.counts import WordCounts, add_counts
from tokenmill.training.finish import write_tokenizer
from tokenmill.training.library import train_with_library
from tokenmill.training.native import train_native
from tokenmill.training.options import TrainOptions
from tokenmill.training.repeats import count_part
from tokenmill.training.rules import WordRules
from tokenmill.training.spanning import train_spanning

WORD_COUNTS_FILE = "counts.safetensors"

_NORMALIZING: tuple[Library, ...] = ("sentencepiece", "tokenizers", "unicodedata")  # they make the lossy table


class Counted(JsonRecord):
    words: int
    pruned_words: int

    @classmethod
    def of(cls, counts: WordCounts) -> "Counted":
        return cls(words=len(counts), pruned_words=counts.pruned_words)


class CountWords(Step[Counted]):
    declaration = Declaration("count-words", 1, "count {part.name}", "Counting words", _NORMALIZING)
    part: StoredFile
    rules: WordRules
    sample: Unkeyed[str]

    def run(self, store: Store, folder: Path) -> Counted:
        counts = count_part(self.rules, store.file(self.part))
        counts.save(folder / WORD_COUNTS_FILE)
        return Counted.of(counts)

    def libraries(self) -> Sequence[Library]:
        return _NORMALIZING if self.rules.normalized else ()

    def size(self) -> int:
        return self.part.size

    def parents(self) -> list[str]:
        return [self.sample]


class AddCounts(Step[Counted]):
    declaration = Declaration("add-counts", 1, "counts", "Adding the counts", kind="counts")
    sample: str
    tables: Sequence[StoredFile]

    def run(self, store: Store, folder: Path) -> Counted:
        counts = add_counts([WordCounts.load(store.file(table)) for table in self.tables])
        counts.save(folder / WORD_COUNTS_FILE)
        return Counted.of(counts)

    def parents(self) -> list[str]:
        return [self.sample]


class TrainTokenizer(Step[TokenizerDetails]):
    """`options` has one size. Our own trainers learn words from `counts`; all else is learned from the passages."""

    declaration = Declaration("train", 1, "train {options.vocab_size[0]}", "Training", _NORMALIZING, "tokenizer")
    sample: Artifact
    counts: Artifact | None
    options: TrainOptions
    threads: Unkeyed[int]

    def run(self, store: Store, folder: Path) -> TokenizerDetails:
        passages, (size,) = Sample(store.folder(self.sample)), self.options.vocab_size
        if self.counts is None:
            model, warnings = train_with_library(map(read_passages, passages.parts), self.options, size)
            counting = {}
        else:
            counts = WordCounts.load(store.file(self.counts.file(WORD_COUNTS_FILE)))
            if self.options.split_by_whitespace:
                model, warnings = train_native(counts, self.options, size, self.threads)
            else:
                parts = ((read_passages(part), read_repeats(part)) for part in passages.parts)
                model, warnings = train_spanning(counts, parts, self.options, size, self.threads)
            counting = counts.summary()
        if model.vocab_size < size:
            warnings.append(
                f"The sample is too small for --vocab-size {size}: it gave a vocabulary of {model.vocab_size:,}. "
                "Add text, or ask for that size."
            )
        return replace(write_tokenizer(folder, model, passages, self.options, size, counting), warnings=warnings)

    def parents(self) -> list[str]:
        return [each.digest for each in (self.sample, self.counts) if each]
