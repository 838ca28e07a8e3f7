"""What became of each domain's documents: read = kept + dropped, by reason."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping

from tokenmill.corpus.domains import MAX_DOMAINS_LISTED, OTHER
from tokenmill.corpus.tally import Tally
from tokenmill.json_records import JsonRecord

REST = "(the rest)"

# These take what the user named, or have a warning of their own.
_NO_RULES = (
    "bad_record", "contaminated", "duplicate", "empty", "excluded", "labelled_false", "nothing_to_train", "overlong",
    "split_conflict", "takedown", "where",
)  # fmt: skip


class Funnel(JsonRecord):
    """`dropped` has the reason that took most first."""

    read: int
    dropped: dict[str, int]
    kept: int


class Funnels:
    """Adds up a run's counts by domain."""

    def __init__(self) -> None:
        self._kept: Counter[str] = Counter()
        self._dropped: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def keep(self, counts: Mapping[str, int]) -> None:
        self._kept.update(counts)

    def drop(self, tally: Tally, domain: str, apart: Container[str] | None = None) -> None:
        """`domain` is that of the files. It gets the documents which went before their own was known.

        Where only the domains in `apart` are told apart among the kept documents, so they are here.
        """
        rest = Counter(tally.dropped)
        for (own, reason), count in tally.domains.items():
            self._dropped[own if apart is None or own in apart else OTHER][reason] += count
            rest[reason] -= count
        self._dropped[domain].update(+rest)

    def drop_listed(self, counts: Mapping[tuple[str, str], int]) -> None:
        """`counts` go by (domain, reason)."""
        for (domain, reason), count in counts.items():
            self._dropped[domain][reason] += count

    def result(self) -> dict[str, Funnel]:
        sizes = self._kept + Counter({name: counts.total() for name, counts in self._dropped.items()})
        ranked = sorted(sizes, key=lambda name: (-sizes[name], name))
        groups = {name: [name] for name in sorted(ranked[:MAX_DOMAINS_LISTED])} | {REST: ranked[MAX_DOMAINS_LISTED:]}
        return {label: self._joined(names) for label, names in groups.items() if names}

    def _joined(self, names: list[str]) -> Funnel:
        dropped: Counter[str] = Counter()
        for name in names:
            dropped.update(self._dropped[name])
        kept, ranked = sum(self._kept[name] for name in names), sorted(dropped.items(), key=lambda x: (-x[1], x[0]))
        return Funnel(read=kept + dropped.total(), dropped=dict(ranked), kept=kept)


def has_rules(funnels: Mapping[str, Funnel]) -> bool:
    return any(reason not in _NO_RULES for funnel in funnels.values() for reason in funnel.dropped)


def funnel_warnings(funnels: Mapping[str, Funnel]) -> Iterator[str]:
    """Warn where one rule takes most of a domain, or several together do."""
    for domain, funnel in funnels.items():
        rules = {reason: count for reason, count in funnel.dropped.items() if reason not in _NO_RULES}
        if 2 * (total := sum(rules.values())) > funnel.read:
            worst, count = next(iter(rules.items()))
            alone = 2 * count > funnel.read
            who, took = (f"The rule {worst}", count) if alone else (f"The rules, {worst} above all,", total)
            yield (
                f'{who} took {took / funnel.read:.0%} of the domain "{domain}": {took:,} of {funnel.read:,} documents. '
                "Check that this cleaning suits that text; `tokenmill dropped` lists what a dataset lost."
            )
