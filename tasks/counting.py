"""The steps that give growth its word counts: from a corpus here, or from a contribution counted elsewhere."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from tokenmill.cleaning.exclusions import Exclusions
from tokenmill.corpus.blocks import ChangedError, fetch
from tokenmill.corpus.inputs import InputFile
from tokenmill.corpus.tally import Tally
from tokenmill.errors import InputError
from tokenmill.growth.contribution import Contribution
from tokenmill.growth.counted import COUNTS_FILE, join_parts, write_part
from tokenmill.growth.words import ParentWords
from tokenmill.json_records import JsonRecord
from tokenmill.sampling.sample import HELD_OUT_FILE
from tokenmill.splits import SplitOptions
from tokenmill.storage.records import StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.steps import Declaration, Library, Read, ReadingStep, Step, StoredTally
from tokenmill.tasks.training import Counted


class CountedRange(Read):
    documents: int  # those that were learned from
    tally: StoredTally


class CountRange(ReadingStep[CountedRange]):
    declaration = Declaration("count-range", 1, "count {unit.name}", "Counting words", ("tokenizers",))
    words: ParentWords
    splits: SplitOptions
    exclusions: Exclusions

    def read(self, store: Store, folder: Path, tally: Tally) -> CountedRange:
        kept = (self.exclusions.apply(batch, tally) for batch in self.documents(tally))
        return CountedRange(documents=write_part(folder, kept, self.words, self.splits), tally=tally)

    def libraries(self) -> Sequence[Library]:
        return self.declaration.libraries if self.words.pipeline else ()


class JoinCounts(Step[Counted]):
    declaration = Declaration("join-counts", 1, "join the counts", "Adding the counts", kind="sample")
    files: Sequence[StoredFile]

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
