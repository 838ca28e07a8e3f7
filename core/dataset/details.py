"""What a dataset's version records."""

from collections import Counter
from collections.abc import Iterable
from itertools import zip_longest

from tokenmill.corpus.domains import MAX_DOMAINS_LISTED
from tokenmill.dataset.manifest import Amount, Manifest, Sidecar
from tokenmill.io.files import JsonObject
from tokenmill.json_records import Details, JsonRecord
from tokenmill.splits import in_precedence


class Totals(JsonRecord):
    documents: int
    tokens: int
    shards: int | None = None
    blocks: int | None = None


class MixShare(JsonRecord):
    """What one source gave to a mix's train split."""

    target_share: float
    share: float
    tokens: int
    epochs: float


class DatasetDetails(Totals, Details):
    kind: str
    splits: dict[str, Totals]
    tokenizer: str | None = None
    domains: dict[str, Amount] | None = None
    document_lengths: list[int] | None = None
    dropped: dict[str, int] | None = None
    repaired: dict[str, int] | None = None
    mix: dict[str, MixShare] | None = None
    drawn: dict[str, dict[str, Amount]] | None = None  # in a mix: each dataset's domains, by its digest
    # For distillation data:
    constants: JsonObject | None = None
    teacher: str | None = None


class DomainTotals:
    def __init__(self) -> None:
        self._totals: dict[str, Counter[str]] = {}

    def add(self, sidecar: Sidecar) -> None:
        for name, amount in sidecar.domains.items():
            self._totals.setdefault(name, Counter()).update(dict(amount))

    def largest(self) -> dict[str, Amount]:
        names = sorted(self._totals, key=lambda name: (-self._totals[name]["tokens"], name))[:MAX_DOMAINS_LISTED]
        return {name: Amount(**self._totals[name]) for name in sorted(names)}


def add_up(manifest: Manifest, sidecars: Iterable[bytes]) -> DatasetDetails:
    """Add up the sidecars of a dataset that has been verified."""
    by_split = {name: Counter(documents=0, tokens=0, shards=0) for name in in_precedence(manifest.splits)}
    by_domain = DomainTotals()
    lengths: list[int] = []
    for (split, entry), data in zip(manifest.shards(), sidecars, strict=True):
        sidecar = Sidecar.parse(data, entry.sidecar)
        by_split[split].update(documents=sidecar.documents, tokens=sidecar.tokens, shards=1)
        by_domain.add(sidecar)
        lengths = [sum(pair) for pair in zip_longest(lengths, sidecar.lengths, fillvalue=0)]
    total = sum(by_split.values(), Counter[str]())
    return DatasetDetails(
        kind=manifest.kind,
        tokenizer=manifest.tokenizer,
        documents=total["documents"],
        tokens=total["tokens"],
        shards=total["shards"],
        splits={name: Totals(**totals) for name, totals in by_split.items()},
        domains=by_domain.largest(),
        document_lengths=lengths,
    )
