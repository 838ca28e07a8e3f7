"""The steps of a sample: index a unit, fetch its chosen passages, and join those of all units."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import partial
from pathlib import Path

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.flags import unpack_flags
from tokenmill.cleaning.exclusions import Exclusions
from tokenmill.cleaning.sieve import Sieve
from tokenmill.corpus.tally import Tally
from tokenmill.io.files import JsonObject
from tokenmill.json_records import JsonRecord
from tokenmill.sampling.assemble import write_sample
from tokenmill.sampling.index import IndexRules, read_chosen, read_index, write_chosen, write_index
from tokenmill.storage.records import StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.steps import Declaration, Read, ReadingStep, Step, StoredTally, Unkeyed


class Indexed(Read):
    passages: int
    domains: list[str]  # those that have a document here
    unweighted: int  # documents of a domain with no weight, which are sampled as "other"
    tally: StoredTally


class IndexRange(ReadingStep[Indexed]):
    declaration = Declaration("index", 1, "index {unit.name}", "Indexing")
    rules: IndexRules

    def read(self, store: Store, folder: Path, tally: Tally) -> Indexed:
        passages, domains, unweighted = write_index(folder, self.documents(store, tally), self.rules)
        return Indexed(passages=passages, domains=domains, unweighted=unweighted, tally=tally)


class FetchPassages(ReadingStep[Read]):
    """`marks` has a bit for each of the unit's passages."""

    declaration = Declaration("fetch-passages", 1, "sample {unit.name}", "Sampling")
    rules: IndexRules
    index_key: str
    index: Unkeyed[Sequence[StoredFile]]
    marks: bytes

    def read(self, store: Store, folder: Path, tally: Tally) -> Read:
        chosen = unpack_flags(self.marks)
        write_chosen(
            folder, self.documents(store, tally), self.rules, [store.file(file) for file in self.index], chosen
        )
        return Read()


class DomainShare(JsonRecord):
    quota: int
    passages: int
    target_share: float
    share: float
    bytes: int = 0
    repeats: float | None = None  # how many times a passage counts on average, if more than once


class Sampled(JsonRecord):
    domains: dict[str, DomainShare]
    hashes: dict[str, str] = field(default_factory=dict)  # of its parts, by name


class JoinSample(Step[Sampled]):
    """The passages at some positions of these indexes, which `chosen` holds.

    Where rules have rejected documents, `kept` has a bit for each row of each index file.
    """

    declaration = Declaration("join-sample", 1, "sample", "Joining the sample", kind="sample")
    index_keys: Sequence[str]
    index: Unkeyed[Sequence[StoredFile]]
    positions_sha256: str
    exclusions: Exclusions
    domains: Sequence[str]
    manifest: JsonObject
    shares: Mapping[str, DomainShare]
    chosen: Unkeyed[Sequence[StoredFile]] = ()
    kept: Sequence[bytes] = ()
    sources: Sequence[str] = ()

    def parents(self) -> Sequence[str]:
        return self.sources

    def run(self, store: Store, folder: Path) -> Sampled:
        kept: Iterator[Documents] = (read_index(store.file(file)) for file in self.index)
        if self.kept:
            marks = (np.flatnonzero(unpack_flags(bits)) for bits in self.kept)
            kept = map(Documents.take, kept, marks)
        else:
            kept = Sieve(self.exclusions, ()).sift(kept)

        def chosen(file: StoredFile) -> Documents:
            return read_chosen(store.file(file))

        tables = [partial(chosen, file) for file in self.chosen]
        sizes, hashes = write_sample(folder, tables, kept, self.domains, self.manifest)
        shares = {name: replace(share, bytes=sizes[name]) for name, share in self.shares.items()}
        return Sampled(domains=shares, hashes=hashes)

    def known_hashes(self, output: Sampled) -> Mapping[str, str]:
        return output.hashes
