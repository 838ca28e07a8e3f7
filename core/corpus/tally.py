"""What became of every record: for each input file, read = kept + dropped, by reason."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from tokenmill.arrays.ragged import Array
from tokenmill.corpus.inputs import InputFile
from tokenmill.corpus.readers import place_of

BAD_RECORD = "bad_record"
EMPTY = "empty"
FILTERED = "where"
LONE_SURROGATE = "lone_surrogate"
MISSING_FIELD = {"id": "missing_id", "domain": "missing_domain", "group": "missing_group"}

LISTED_BAD_RECORDS = 100

_WHEN_MISSING = {
    "id": "have no id",
    "domain": "take their file's domain",
    "group": "are each given a split on their own",
}


def count_sources(sources: Array) -> dict[str, int]:
    """Count the rows of a `source` column by their input's SHA-256."""
    keys, counts = np.unique(np.ascontiguousarray(sources).view("V32")[:, 0], return_counts=True)
    return {key.hex(): count for key, count in zip(keys.tolist(), counts.tolist(), strict=True)}


class Tally:
    """Counts by the input's SHA-256, never its path, so that they can be stored with a step and reused."""

    def __init__(self) -> None:
        self.per_file: dict[str, dict[str, Any]] = {}
        self.bad_records: list[tuple[str, int, str]] = []
        """(source, number, problem) of the first ones."""

    def read(self, source: str, n: int = 1) -> None:
        self._counts(source)["read"] += n

    def drop(self, source: str, reason: str, n: int = 1) -> None:
        self._count(source, "dropped", reason, n)

    def drop_each(self, counts: Mapping[str, int], reason: str) -> None:
        for source, n in counts.items():
            self.drop(source, reason, n)

    def repair(self, source: str, reason: str, n: int = 1) -> None:
        self._count(source, "repaired", reason, n)

    def skip(self, source: str, number: int, problem: str) -> None:
        self.drop(source, BAD_RECORD)
        if len(self.bad_records) < LISTED_BAD_RECORDS:
            self.bad_records.append((source, number, problem))

    def add(self, other: "Tally") -> None:
        for source, counts in other.per_file.items():
            self.read(source, counts["read"])
            for outcome in ("dropped", "repaired") if counts["dropped"] or counts["repaired"] else ():
                for reason, n in counts[outcome].items():
                    self._count(source, outcome, reason, n)
        self.bad_records = [*self.bad_records, *other.bad_records][:LISTED_BAD_RECORDS]

    @classmethod
    def total(cls, parts: Iterable["Tally"]) -> Self:
        tally = cls()
        for part in parts:
            tally.add(part)
        return tally

    @property
    def dropped(self) -> dict[str, int]:
        return self._totals("dropped")

    @property
    def repaired(self) -> dict[str, int]:
        return self._totals("repaired")

    def to_json(self) -> dict[str, Any]:
        return {"files": self.per_file, "bad_records": [list(record) for record in self.bad_records]}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        """The tally shares its counts with `value`. Add it to a new one before counting further."""
        tally = cls()
        tally.per_file = value["files"]
        tally.bad_records = [(source, number, problem) for source, number, problem in value["bad_records"]]
        return tally

    def warnings(self, files: Iterable[InputFile]) -> list[str]:
        """Name the skipped records by path, and the fields that were asked for and often absent."""
        by_hash = {file.sha256: file for file in files} if self.bad_records else {}
        warnings = [
            f"Skipped {place_of(by_hash[source], number)}: {problem}"
            for source, number, problem in sorted(self.bad_records)
        ]
        if (unlisted := self.dropped.get(BAD_RECORD, 0) - len(warnings)) > 0:
            warnings.append(f"Skipped {unlisted:,} more bad records.")
        repaired = self.repaired
        return warnings + [
            f"{repaired[reason]:,} documents have no value for --{role}-field, and {_WHEN_MISSING[role]}."
            for role, reason in MISSING_FIELD.items()
            if reason in repaired
        ]

    def _counts(self, source: str) -> dict[str, Any]:
        counts = self.per_file.get(source)
        if counts is None:
            counts = self.per_file[source] = {"read": 0, "dropped": {}, "repaired": {}}
        return counts

    def _count(self, source: str, outcome: str, reason: str, n: int) -> None:
        if n:
            reasons = self._counts(source)[outcome]
            reasons[reason] = reasons.get(reason, 0) + n

    def _totals(self, outcome: str) -> dict[str, int]:
        totals: Counter[str] = Counter()
        for counts in self.per_file.values():
            if counts[outcome]:
                totals.update(counts[outcome])
        return dict(sorted(totals.items()))
