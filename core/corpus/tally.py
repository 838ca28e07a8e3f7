"""What became of every record: for each input file, read = kept + dropped, by reason."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array
from tokenmill.corpus.inputs import InputFile
from tokenmill.corpus.readers import FORMATS, place_of
from tokenmill.corpus.supervision import LABELLED_FALSE, REJECTED_UNUSED
from tokenmill.errors import InputError

BAD_RECORD = "bad_record"
EMPTY = "empty"
FILTERED = "where"
LONE_SURROGATE = "lone_surrogate"
MISSING_FIELD = {"id": "missing_id", "domain": "missing_domain", "group": "missing_group"}

LISTED_BAD_RECORDS = 100
_LISTED_FILES = 5

_WHEN_MISSING = {
    "id": "have no id",
    "domain": "take their file's domain",
    "group": "are each given a split on their own",
}

# Release 0.1.0 recorded no unread parts, so in its steps they are told by the wording of the problem.
_ENDED_READING = re.compile(
    r"at line \d|from here to row (\d+)|not a whole Parquet|the compressed data|starts as UTF|a quote is never closed"
    r"|the header names|.*\(unexpected end of data\)"
)


class Unread(NamedTuple):
    """A part of a file that counts as one bad record, whatever it holds. `last` and `size` are as in `Bad`."""

    source: str
    number: int
    problem: str
    last: int | None
    size: int | None

    def sentence(self, file: InputFile) -> str:
        size = "an unknown number of bytes" if self.size is None else f"{self.size:,} bytes"
        if self.last is None:
            return f"The rest of the file was not read: {size}."
        return f"{FORMATS[file.format].counts.capitalize()}s {self.number:,} to {self.last:,} were not read: {size}."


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
        self.unread: list[Unread] = []
        self.lacking: Counter[tuple[str, str]] = Counter()
        """The records with no value for a field that `--where` tests, by (source, field)."""
        self.domains: Counter[tuple[str, str]] = Counter()
        """The dropped documents whose own domain is known, by (domain, reason)."""
        self.takedowns: Counter[str] = Counter()
        """The documents that each takedown took, by its digest. A step's output has these beside its tally."""

    def read(self, source: str, n: int = 1) -> None:
        self._counts(source)["read"] += n

    def drop(self, source: str, reason: str, n: int = 1, *, domain: str | None = None) -> None:
        self._count(source, "dropped", reason, n)
        if domain is not None:
            self.domains[domain, reason] += n

    def drop_rows(self, documents: Documents, rows: Array, reason: str) -> None:
        if len(rows):
            self.drop_each(count_sources(documents.array("source")[rows]), reason)
            domains = documents.ragged("domain").take(rows).strings()
            self.domains.update((domain, reason) for domain in domains)

    def drop_each(self, counts: Mapping[str, int], reason: str) -> None:
        for source, n in counts.items():
            self.drop(source, reason, n)

    def repair(self, source: str, reason: str, n: int = 1) -> None:
        self._count(source, "repaired", reason, n)

    def lack(self, source: str, field: str) -> None:
        self.lacking[source, field] += 1

    def skip(self, source: str, number: int, problem: str) -> None:
        self.drop(source, BAD_RECORD)
        if len(self.bad_records) < LISTED_BAD_RECORDS:
            self.bad_records.append((source, number, problem))

    def reword(self, change: Callable[[str], str]) -> None:
        self.bad_records = [(source, number, change(problem)) for source, number, problem in self.bad_records]
        self.unread = [part._replace(problem=change(part.problem)) for part in self.unread]

    def add(self, other: "Tally") -> None:
        for source, counts in other.per_file.items():
            self.read(source, counts["read"])
            for outcome in ("dropped", "repaired") if counts["dropped"] or counts["repaired"] else ():
                for reason, n in counts[outcome].items():
                    self._count(source, outcome, reason, n)
        self.bad_records = [*self.bad_records, *other.bad_records][:LISTED_BAD_RECORDS]
        self.unread += other.unread
        self.lacking.update(other.lacking)
        self.domains.update(other.domains)
        self.takedowns.update(other.takedowns)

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
    def kept(self) -> int:
        return sum(counts["read"] - sum(counts["dropped"].values()) for counts in self.per_file.values())

    @property
    def repaired(self) -> dict[str, int]:
        return self._totals("repaired")

    def to_json(self) -> dict[str, Any]:
        return {
            "files": self.per_file,
            "bad_records": [list(record) for record in self.bad_records],
            "unread": [list(part) for part in self.unread],
            "lacking": [[*key, count] for key, count in self.lacking.items()],
            "domains": [[*key, count] for key, count in self.domains.items()],
        }

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        """The tally shares its counts with `value`. Add it to a new one before counting further."""
        tally = cls()
        tally.per_file = value["files"]
        tally.bad_records = [(source, number, problem) for source, number, problem in value["bad_records"]]
        tally.unread = [Unread(*part) for part in value["unread"]] if "unread" in value else tally._unread_by_wording()
        tally.lacking.update({(source, field): count for source, field, count in value.get("lacking", ())})
        tally.domains.update({(domain, reason): count for domain, reason, count in value.get("domains", ())})
        return tally

    def warnings(self, files: Sequence[InputFile]) -> list[str]:
        """Name the skipped records by path, and the fields that were asked for and often absent."""
        by_hash = {file.sha256: file for file in files} if self.bad_records else {}
        warnings, repaired = self._skipped(by_hash) + self._lacking_fields(files), self.repaired
        if REJECTED_UNUSED in repaired:
            warnings.append(
                f'{repaired[REJECTED_UNUSED]:,} records hold a preference: "chosen" is their last turn, and "rejected" '
                "is unused. Earlier answers in them are trained too, unless you pass --train-on last."
            )
        if labelled := self.dropped.get(LABELLED_FALSE):
            warnings.append(f'{labelled:,} conversations were dropped, since their "label" or "kto_tag" is false.')
        return warnings + [
            f"{repaired[reason]:,} documents have no value for --{role}-field, and {_WHEN_MISSING[role]}."
            for role, reason in MISSING_FIELD.items()
            if reason in repaired
        ]

    def nothing_left(self, problem: str, files: Sequence[InputFile]) -> InputError:
        """A run that fails prints no warnings, so its error names a field that may be misspelled."""
        return InputError(" ".join([problem, *self._lacking_fields(files)]))

    def _lacking_fields(self, files: Sequence[InputFile]) -> list[str]:
        """Warn of each domain and field. The files that lack it most come first, since one may be a whole source."""
        by_hash = {file.sha256: file for file in files} if self.lacking else {}
        found: dict[tuple[str, str], list[tuple[int, int, str]]] = {}
        for (source, field), count in self.lacking.items():
            file = by_hash[source]
            found.setdefault((file.domain, field), []).append((count, self.per_file[source]["read"], file.location))
        warnings = []
        for (domain, field), counts in sorted(found.items()):
            counts.sort(key=lambda each: (-each[0] / each[1], -each[0], each[2]))
            places = ", ".join(f"{count:,} of {read:,} in {place}" for count, read, place in counts[:_LISTED_FILES])
            more = f", and others in {len(counts) - _LISTED_FILES:,} more files" if len(counts) > _LISTED_FILES else ""
            warnings.append(
                f'{sum(each[0] for each in counts):,} records of the domain "{domain}" have no value for "{field}", '
                f"which --where tests: {places}{more}. They count as empty, so they fail <, <=, >, >= and = with a "
                "value, and pass !=. Check the field's name, or read that source in a run of its own."
            )
        return warnings

    def _skipped(self, files: Mapping[str, InputFile]) -> list[str]:
        """Unread parts have a list of their own, so that single records cannot crowd them out."""
        parts = self.unread[:LISTED_BAD_RECORDS]
        listed = Counter(self.bad_records) | Counter(part[:3] for part in parts)
        endings = {part[:3]: f" {part.sentence(files[part.source])}" for part in self.unread}
        warnings = [
            f"Skipped {place_of(files[source], number)}: {problem}{endings.get((source, number, problem), '')}"
            for source, number, problem in sorted(listed.elements())
        ]
        if (unlisted := self.dropped.get(BAD_RECORD, 0) - len(warnings)) > 0:
            warnings.append(f"Skipped {unlisted:,} more bad records.")
        if len(self.unread) > len(parts):
            warnings.append(f"In all, {len(self.unread):,} parts of files were not read. --json lists them as unread.")
        return warnings

    def _unread_by_wording(self) -> list[Unread]:
        matches = ((record, _ENDED_READING.match(record[2])) for record in self.bad_records)
        return [Unread(*record, int(match[1]) if match[1] else None, None) for record, match in matches if match]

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
