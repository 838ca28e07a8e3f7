"""What a dataset's version records."""

from collections import Counter
from itertools import zip_longest
from pathlib import Path

from tokenmill.dataset.manifest import Amount, Manifest, Sidecar
from tokenmill.io.files import JsonObject
from tokenmill.json_records import Details, JsonRecord
from tokenmill.splits import in_precedence

MAX_DOMAINS_LISTED = 100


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
    # For D2:
    constants: JsonObject | None = None
    teacher: str | None = None


def describe_dataset(folder: Path) -> DatasetDetails:
    """Add up the sidecars of a dataset that has been verified."""
    manifest = Manifest.read(folder)
    by_split = {name: Counter(documents=0, tokens=0, shards=0) for name in in_precedence(manifest.splits)}
    by_domain: dict[str, Counter[str]] = {}
    lengths: list[int] = []
    for split, entry in manifest.shards():
        sidecar = Sidecar.parse((folder / entry.sidecar).read_bytes(), entry.sidecar)
        by_split[split].update(documents=sidecar.documents, tokens=sidecar.tokens, shards=1)
        for name, amount in sidecar.domains.items():
            by_domain.setdefault(name, Counter()).update(dict(amount))
        lengths = [sum(pair) for pair in zip_longest(lengths, sidecar.lengths, fillvalue=0)]
    largest = sorted(by_domain, key=lambda name: (-by_domain[name]["tokens"], name))[:MAX_DOMAINS_LISTED]
    total = sum(by_split.values(), Counter[str]())
    return DatasetDetails(
        kind=manifest.kind,
        tokenizer=manifest.tokenizer,
        documents=total["documents"],
        tokens=total["tokens"],
        shards=total["shards"],
        splits={name: Totals(**totals) for name, totals in by_split.items()},
        domains={name: Amount(**by_domain[name]) for name in sorted(largest)},
        document_lengths=lengths,
    )
