"""The steps that give growth its word counts: from a corpus here, or from a contribution counted elsewhere."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tokenmill.arrays.documents import Documents
from tokenmill.cleaning.exclusions import Exclusions
from tokenmill.cleaning.sieve import Sieve
from tokenmill.corpus.blocks import ChangedError, fetch
from tokenmill.corpus.inputs import InputFile
from tokenmill.corpus.tally import Tally
from tokenmill.errors import InputError
from tokenmill.growth.contribution import Contribution
from tokenmill.growth.counted import join_parts, write_part
from tokenmill.growth.words import ParentWords
from tokenmill.json_records import JsonRecord
from tokenmill.sampling.sample import COUNTS_FILE, HELD_OUT_FILE
from tokenmill.splits import SplitOptions
from tokenmill.storage.records import StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.steps import Declaration, Library, Read, ReadingStep, Step, StoredTally
from tokenmill.tasks.training import Counted


class CountedRange(Read):
    documents: int  # those that were learned from
    tally: StoredTally
    kept: dict[str, int] | None = None  # by domain; None where they were not counted, as by 0.1.0


class CountRange(ReadingStep[CountedRange]):
    declaration = Declaration("count-range", 1, "count {unit.name}", "Counting words", ("tokenizers",))
    words: ParentWords
    splits: SplitOptions
    exclusions: Exclusions
    rejected: Sequence[StoredFile] = ()

    def read(self, store: Store, folder: Path, tally: Tally) -> CountedRange:
        sieve, kept = Sieve(self.exclusions, list(map(store.file, self.rejected))), Counter[str]()

        def batches() -> Iterator[Documents]:
            for documents in sieve.sift(self.documents(store, tally), tally):
                kept.update(documents.ragged("domain").strings())
                yield documents

        learned = write_part(folder, batches(), self.words, self.splits)
        return CountedRange(documents=learned, tally=tally, kept=dict(kept))

    def libraries(self) -> Sequence[Library]:
        return self.declaration.libraries if self.words.pipeline else ()


class JoinCounts(Step[Counted]):
    declaration = Declaration("join-counts", 1, "join the counts", "Adding the counts", kind="sample")
    files: Sequence[StoredFile]
    sources: Sequence[str] = ()

    def parents(self) -> Sequence[str]:
        return self.sources

    def run(self, store: Store, folder: Path) -> Counted:
        paths = (
            [store.file(each) for each in self.files if each.name == name] for name in (COUNTS_FILE, HELD_OUT_FILE)
        )
        return Counted.of(join_parts(folder, *paths))


class Received(JsonRecord):
    source: str


class ReceiveContribution(Step[Received]):
    """Checks a file from another site, each time that it is given, and keeps its counts."""

    declaration = Declaration(
        "receive", 1, "receive {file.location}", "Reading contributions", kind="counts", reusable=False, local=True
    )
    file: InputFile
    parent: str
    words: ParentWords

    def run(self, store: Store, folder: Path) -> Received:
        file = self.file
        data = fetch(file.address, 0, file.size, file.origin) if file.size else b""
        if hashlib.sha256(data).hexdigest() != file.sha256:
            raise ChangedError(file.address)
        contribution = Contribution.parse(data, file.location)
        if contribution.parent != self.parent:
            raise InputError(
                f"{file.location} was made for another parent: {contribution.parent[:71]!r}, not {self.parent!r}. Grow "
                "that one, or send its site this one with `tokenmill push` and ask for a new contribution."
            )
        contribution.check_words(self.words, file.location)
        contribution.table.save(folder / COUNTS_FILE)
        return Received(source=contribution.source)
