"""What a sample says of its corpus. A count is an estimate for the whole, unless it is named `in_sample`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from tokenmill.arrays.documents import Documents, as_keys, is_among
from tokenmill.arrays.ragged import Array
from tokenmill.cleaning.matching import Benchmark
from tokenmill.cleaning.quality.options import QualityOptions
from tokenmill.cleaning.quality.verdicts import judge_texts
from tokenmill.compare.scripts import split_by_script
from tokenmill.corpus.domains import domain_order
from tokenmill.corpus.found import Found
from tokenmill.corpus.tally import FILTERED
from tokenmill.dataset.shard import token_dtype
from tokenmill.inspection.sample import Batch, CorpusSample, Shapes
from tokenmill.json_records import JsonRecord

if TYPE_CHECKING:
    from tokenmill.tokenizer.engine import Engine

MAX_FIELDS = 50

_EXAMPLES = 3
_EXAMPLE_BYTES = 120
_SCRIPT_DOCUMENTS, _SCRIPT_BYTES = 400, 2000  # for each domain, and of each of those
_SHARD_ROW_BYTES = 32 + 32 + 8 + 8 + 4 * 8  # two hashes, the record, the text's length, and four offsets


class Lengths(JsonRecord):
    """Of documents, in bytes. The least and the most are the sample's."""

    min: int
    median: int
    p99: int
    max: int


class DomainSurvey(JsonRecord):
    """`scripts` are shares of the bytes, and `fields` of the records. `tokens` leaves out what would be dropped."""

    files: int
    file_bytes: int
    documents: int
    bytes: int
    lengths: Lengths | None
    scripts: dict[str, float]
    fields: dict[str, float]
    documents_in_sample: int
    duplicates_in_sample: int
    tokens: int | None = None
    disk_bytes: int | None = None


class Example(JsonRecord):
    place: str
    text: str
    match: str | None = None


class Drops(JsonRecord):
    """What one rule would drop. A sample finds only the duplicates whose twin it holds, so there may be many more."""

    documents: int
    in_sample: int
    examples: list[Example]


@dataclass(frozen=True)
class Rules:
    dedup: bool
    excluded: Array | None
    benchmark: Benchmark | None
    quality: QualityOptions | None


@dataclass
class _Domain:
    documents: list[Documents] = field(default_factory=list)  # with `length`, `weight`, `is_repeat` and `stays`
    shapes: Shapes = field(default_factory=Shapes)
    files: list[Found] = field(default_factory=list)


def survey_sample(
    sample: CorpusSample, files: Iterable[Found], rules: Rules, engine: "Engine | None"
) -> tuple[dict[str, DomainSurvey], dict[str, Drops]]:
    """Return each domain's figures, and what each rule would drop."""
    domains: dict[str, _Domain] = defaultdict(_Domain)
    for found in files:
        domains[found.domain].files.append(found)
    drops, seen = _Drops(rules), set[bytes]()
    for batch in sample.batches:
        domains[batch.domain].shapes += batch.shapes
        for reason, count in batch.drops.items():
            drops.count(reason, count, batch.weight)
        if batch.filtered:
            drops.show(FILTERED, batch, batch.filtered, range(len(batch.filtered)))
        if documents := batch.documents:
            is_repeat = np.fromiter(_repeats(documents, seen), bool)
            documents = documents.adding(
                length=documents.ragged("text").lengths * batch.stretch,
                weight=np.full(len(documents), float(batch.weight)),
                is_repeat=is_repeat,
                stays=drops.apply(batch, documents, is_repeat),
            )
            names, codes = documents.ragged("domain").categories()
            for code, name in enumerate(names):
                domains[name].documents.append(documents.take(np.flatnonzero(codes == code)))
    return {name: _describe(domains[name], engine) for name in sorted(domains, key=domain_order)}, drops.result()


def _repeats(documents: Documents, seen: set[bytes]) -> Iterator[bool]:
    for key in as_keys(documents.array("content_hash")).tolist():
        yield key in seen
        seen.add(key)


class _Drops:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        asked = {"excluded": rules.excluded is not None, "contaminated": rules.benchmark, "duplicate": rules.dedup}
        self._in_sample = Counter({reason: 0 for reason, is_asked in asked.items() if is_asked})
        self._estimated: dict[str, float] = defaultdict(float)
        self._examples: dict[str, list[Example]] = defaultdict(list)

    def count(self, reason: str, count: int, weight: float) -> None:
        self._in_sample[reason] += count
        self._estimated[reason] += count * weight

    def show(
        self,
        reason: str,
        batch: Batch,
        documents: Documents,
        rows: Sequence[int],
        matches: dict[int, str] | None = None,
    ) -> None:
        for row in rows[: _EXAMPLES - len(self._examples[reason])]:
            text = documents.ragged("text")[row][:_EXAMPLE_BYTES].tobytes().decode(errors="ignore")
            example = Example(place=batch.place(documents, row), text=text, match=(matches or {}).get(row))
            self._examples[reason].append(example)

    def apply(self, batch: Batch, documents: Documents, is_repeat: Array) -> Array:
        """Flag the documents that stay. As in a dataset, one that several rules drop counts under the first."""
        rules, stays, matches = self._rules, np.ones(len(documents), bool), dict[int, str]()
        lost: dict[str, Array] = {}
        if rules.excluded is not None:
            lost["excluded"] = is_among(as_keys(documents.array("content_hash")), rules.excluded)
        if rules.benchmark:
            rows, texts = rules.benchmark.match(documents.ragged("text"))
            matches = dict(zip(rows.tolist(), texts.strings(), strict=True))
            lost["contaminated"] = np.isin(np.arange(len(documents)), rows)
        if rules.quality:
            verdicts = judge_texts(documents, rules.quality)
            for row, verdict in verdicts.items():
                lost.setdefault(verdict.reason, np.zeros(len(documents), bool))[row] = True
            matches = {row: verdict.match for row, verdict in verdicts.items()} | matches
        if rules.dedup:
            lost["duplicate"] = is_repeat
        for reason, flags in lost.items():
            gone = np.flatnonzero(flags & stays).tolist()
            self.count(reason, len(gone), batch.weight)
            self.show(reason, batch, documents, gone, None if reason in ("excluded", "duplicate") else matches)
            stays &= ~flags
        return stays

    def result(self) -> dict[str, Drops]:
        return {
            reason: Drops(documents=round(self._estimated[reason]), in_sample=count, examples=self._examples[reason])
            for reason, count in sorted(self._in_sample.items())
        }


def shares_of_fields(shapes: Shapes) -> dict[str, float]:
    return {name: round(count / shapes.records, 4) for name, count in shapes.fields.most_common(MAX_FIELDS)}


def _describe(domain: _Domain, engine: "Engine | None") -> DomainSurvey:
    documents = Documents.concat(domain.documents) if domain.documents else None
    lengths, weights = (documents.array(name) if documents else np.empty(0) for name in ("length", "weight"))
    tokens, disk_bytes = _encode(documents, engine) if engine else (None, None)
    return DomainSurvey(
        files=len(domain.files),
        file_bytes=sum(found.size for found in domain.files),
        documents=round(weights.sum()),
        bytes=round(np.sum(weights * lengths)),
        lengths=_lengths(lengths, weights) if documents else None,
        scripts=_scripts(documents) if documents else {},
        fields=shares_of_fields(domain.shapes),
        documents_in_sample=len(lengths),
        duplicates_in_sample=int(documents.array("is_repeat").sum()) if documents else 0,
        tokens=tokens,
        disk_bytes=disk_bytes,
    )


def _lengths(lengths: Array, weights: Array) -> Lengths:
    least, median, p99, most = np.quantile(lengths, [0, 0.5, 0.99, 1], weights=weights, method="inverted_cdf")
    return Lengths(min=round(least), median=round(median), p99=round(p99), max=round(most))


def _scripts(documents: Documents) -> dict[str, float]:
    """Look at the text at evenly spaced bytes of the domain, so that a long document counts for more."""
    texts, sizes = documents.ragged("text"), documents.array("weight") * documents.array("length")
    ends, shares = np.cumsum(sizes), Counter[str]()
    points = (np.arange(_SCRIPT_DOCUMENTS) + 0.5) * ends[-1] / _SCRIPT_DOCUMENTS
    for point, row in zip(points.tolist(), ends.searchsorted(points).tolist(), strict=True):
        start = int(max(0, len(texts[row]) - _SCRIPT_BYTES) * (1 - (ends[row] - point) / sizes[row]))
        piece = texts[row][start : start + _SCRIPT_BYTES].tobytes().decode(errors="ignore")
        for script, lines in split_by_script(piece):
            shares.update({script: len(lines.encode()) / max(1, len(piece.encode())) / _SCRIPT_DOCUMENTS})
    return {script: round(share, 3) for script, share in shares.most_common() if round(share, 3)}


def _encode(documents: Documents | None, engine: "Engine") -> tuple[int, int]:
    """Estimate the tokens, each document's EOS included, and the bytes of their shards."""
    if documents is None:
        return 0, 0
    texts, weights = documents.ragged("text"), documents.array("weight") * documents.array("stays")
    tokens = engine.encode(texts).lengths * documents.array("length") / texts.lengths + (engine.eos_id is not None)
    labels = sum(documents.ragged(name).lengths for name in ("id", "domain", "group"))
    row_bytes = _SHARD_ROW_BYTES + labels + 32 * engine.hashes_normalized
    return round(weights @ tokens), round(weights @ (tokens * token_dtype(engine.vocab_size).itemsize + row_bytes))
