"""The steps that find near-duplicates. Only signing reads every document, and it depends on its unit alone."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tokenmill.arrays.flags import unpack_flags
from tokenmill.cleaning.near.candidates import Candidates, find_candidates, read_shingles, write_shingles
from tokenmill.cleaning.near.judging import judge
from tokenmill.cleaning.near.naming import Losers, name_losers
from tokenmill.cleaning.near.signatures import Bands
from tokenmill.cleaning.near.signed import SignedCorpus, read_signed, write_signed
from tokenmill.cleaning.rejections import write_rejections
from tokenmill.corpus.tally import Tally
from tokenmill.json_records import JsonRecord
from tokenmill.splits import SplitOptions
from tokenmill.storage.records import Artifact, StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.steps import Declaration, Read, ReadingStep, Step


def _open(store: Store, signed: Sequence[Artifact]) -> SignedCorpus:
    return SignedCorpus([[store.file(file) for file in artifact.files] for artifact in signed])


class Signed(Read):
    documents: int


class SignRange(ReadingStep[Signed]):
    declaration = Declaration("sign-documents", 1, "sign {unit.name}", "Computing MinHashes", ("unicodedata",))

    def read(self, store: Store, folder: Path, tally: Tally) -> Signed:
        return Signed(documents=write_signed(folder, self.documents(store, tally)))


class FindCandidates(Step[JsonRecord]):
    """`present` flags each unit's documents that nothing else has dropped."""

    declaration = Declaration("find-candidates", 1, "find similar signatures", "Comparing MinHashes")
    signed: Sequence[Artifact]
    present: Sequence[bytes]
    splits: SplitOptions
    threshold: float

    def run(self, store: Store, folder: Path) -> JsonRecord:
        corpus = _open(store, self.signed)
        present = map(unpack_flags, self.present, np.diff(corpus.starts))
        with store.scratch() as scratch:
            found = find_candidates(corpus, present, self.splits, Bands.at(self.threshold), scratch)
        found.write(folder / "candidates.safetensors")
        return JsonRecord()


class FetchShingles(ReadingStep[Read]):
    """`wanted` flags rows of `signed`, the unit's table."""

    declaration = Declaration("fetch-shingles", 1, "shingle {unit.name}", "Reading candidates", ("unicodedata",))
    signed: StoredFile
    wanted: bytes

    def read(self, store: Store, folder: Path, tally: Tally) -> Read:
        write_shingles(
            folder, self.documents(store, tally), read_signed(store.file(self.signed)), unpack_flags(self.wanted)
        )
        return Read()


class Judged(JsonRecord):
    unsettled: int


class JudgeCandidates(Step[Judged]):
    """Leaves the rejections of each unit that has any in a folder, named by the unit's place in `signed`."""

    declaration = Declaration("judge-candidates", 1, "judge the candidates", "Comparing candidates")
    signed: Sequence[Artifact]
    candidates: StoredFile
    shingles: Sequence[StoredFile]
    threshold: float
    dedup: bool

    def run(self, store: Store, folder: Path) -> Judged:
        corpus, candidates = _open(store, self.signed), Candidates.read(store.file(self.candidates))
        sets = (read_shingles(store.file(file)) for file in self.shingles)
        with store.scratch() as scratch:
            verdicts = judge(corpus, candidates, sets, self.threshold, scratch)
        for number, rejected in enumerate(name_losers(corpus, Losers.of(candidates, verdicts), dedup=self.dedup)):
            if len(rejected.rows):
                (folder / str(number)).mkdir()
                write_rejections(folder / str(number), *rejected)
        return Judged(unsettled=verdicts.unsettled)
