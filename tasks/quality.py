"""The steps of the quality rules and of language. Only the last knows the limits, and it reads no text."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from tokenmill.arrays.documents import Column, Documents
from tokenmill.arrays.ragged import Ragged
from tokenmill.arrays.tables import map_table, write_table
from tokenmill.cleaning.quality.options import Policy
from tokenmill.cleaning.quality.verdicts import Findings, count_columns, judge_documents, language_columns
from tokenmill.cleaning.rejections import write_rejections
from tokenmill.corpus.tally import Tally
from tokenmill.storage.records import StoredFile
from tokenmill.storage.store.base import Store
from tokenmill.tasks.steps import Declaration, Read, ReadingStep, Step

MEASURES_SCHEMA = "tokenmill.measures.v1"


class MeasureRange(ReadingStep[Read]):
    """`prose` is whether words and repeats are counted too, which takes most of the time."""

    declaration = Declaration("measure-quality", 1, "measure {unit.name}", "Measuring quality")
    prose: bool
    assume_english: bool

    def read(self, store: Store, folder: Path, tally: Tally) -> Read:
        measure = partial(count_columns, prose=self.prose, assume_english=self.assume_english)
        return _write_measures(folder / "counts.safetensors", self.documents(store, tally), measure)


class IdentifyRange(ReadingStep[Read]):
    declaration = Declaration("identify-languages", 1, "identify {unit.name}", "Identifying languages", ("pycld2",))

    def read(self, store: Store, folder: Path, tally: Tally) -> Read:
        return _write_measures(folder / "languages.safetensors", self.documents(store, tally), language_columns)


class JudgeRange(Step[Findings]):
    """`measures` are what either or both of the steps above left for one unit."""

    declaration = Declaration("judge-quality", 1, "apply the rules", "Applying the rules")
    measures: Sequence[StoredFile]
    policy: Policy
    languages: Sequence[str]
    assume_english: bool

    def run(self, store: Store, folder: Path) -> Findings:
        tables = (read_measures(store, file).columns for file in self.measures)
        documents = Documents({name: column for table in tables for name, column in table.items()})
        verdicts, findings = judge_documents(documents, self.policy, self.languages, self.assume_english)
        rows = np.array(list(verdicts), np.int64)
        reasons = Ragged.of_strings(verdict.reason for verdict in verdicts.values())
        matches = Ragged.of_strings(verdict.match for verdict in verdicts.values())
        write_rejections(folder, documents.take(rows), rows, reasons, matches)
        return findings


def read_measures(store: Store, file: StoredFile) -> Documents:
    return map_table(store.file(file), schema=MEASURES_SCHEMA).documents()


def _write_measures(
    path: Path, batches: Iterable[Documents], measure: Callable[[Ragged], Mapping[str, Column]]
) -> Read:
    tables = [batch.without("text", "id", "group").adding(**measure(batch.ragged("text"))) for batch in batches]
    if tables:
        write_table(path, Documents.concat(tables).columns, schema=MEASURES_SCHEMA)
    return Read()
