"""The record of a version and of what it takes its content from, as far as a card needs it.

Any release may have written that record, here or in another registry, so nearly every field may be absent.
"""

from dataclasses import dataclass, field
from functools import cached_property

from tokenmill.cleaning.funnel import Funnel
from tokenmill.dataset.details import MixShare, Totals
from tokenmill.dataset.manifest import Amount
from tokenmill.io.files import JsonObject
from tokenmill.json_records import JsonRecord, from_json
from tokenmill.proof.sources import Source
from tokenmill.storage.lookups import publishers, used_versions, versions_with
from tokenmill.storage.records import MODEL, Input, Run, UsedVersion, Version
from tokenmill.storage.registry import Registry


class Facts(JsonRecord):
    """From a version's details."""

    kind: str | None = None
    format: str | None = None
    model_type: str | None = None
    vocab_size: int | None = None
    documents: int | None = None
    tokens: int | None = None
    splits: dict[str, Totals] = field(default_factory=dict)
    domains: dict[str, Amount] = field(default_factory=dict)
    mix: dict[str, MixShare] = field(default_factory=dict)
    drawn: dict[str, dict[str, Amount]] | None = None
    hub_id: str | None = None
    revision: str | None = None
    teacher: str | None = None
    datasets: list[str] = field(default_factory=list)
    base: str | None = None


class _SampledDomain(JsonRecord):
    bytes: int | None = None


class _Sample(JsonRecord):
    domains: dict[str, _SampledDomain]


class _PassedOver(JsonRecord):
    count: int


class Outcome(JsonRecord):
    """From a run's result."""

    dropped: dict[str, int] | None = None
    repaired: dict[str, int] | None = None
    funnel: dict[str, Funnel] | None = None
    languages: dict[str, int] | None = None
    sample: _Sample | None = None
    unread: list[JsonObject] = field(default_factory=list)
    passed_over: dict[str, _PassedOver] = field(default_factory=dict)


class History:
    """One version's lineage, whose versions are each loaded once."""

    def __init__(self, registry: Registry, version: Version) -> None:
        lineage = registry.lineage(version.ref)
        self.registry = registry
        self.nodes = {node.digest: node for node in (lineage.node, *lineage.ancestors)}
        self.subject = Origin(self, version)
        self._origins = {version.ref: self.subject}

    def find(self, link: UsedVersion, user: Version) -> "Origin | None":
        """After a pull, what a run used may be here under another name or number, so its digest decides."""
        equal = [each for each in versions_with(self.registry, [link.digest]) if each.kind == link.kind]
        fitting = [each for each in equal if each.ref == link.ref != user.ref]
        version = next(iter(fitting or [each for each in equal if each.created_at < user.created_at]), None)
        return self._origins.setdefault(version.ref, Origin(self, version)) if version else None

    @cached_property
    def origins(self) -> list["Origin"]:
        """The subject and all that it takes its content from, the nearest first."""
        found = [self.subject]
        for origin in found:
            found += [each for each in origin.takes_from if each not in found]
        return found


@dataclass(eq=False)
class Origin:
    history: History
    version: Version

    @property
    def ref(self) -> str:
        return self.version.ref

    @cached_property
    def facts(self) -> Facts:
        return from_json(Facts, self.version.details)

    @cached_property
    def run_ids(self) -> list[str]:
        """Each run that gave this version, the latest first. It may have screened more, or stated the sources."""
        return publishers(self.history.registry, self.version)

    @cached_property
    def run(self) -> Run:
        return self.history.registry.run(self.run_ids[0])

    @cached_property
    def outcome(self) -> Outcome:
        return from_json(Outcome, self.run.result or {})

    @cached_property
    def inputs(self) -> list[Input]:
        return self.history.registry.inputs(self.run.id)

    @cached_property
    def stated(self) -> dict[str, Source]:
        settings = (self.history.registry.run(run).settings for run in self.run_ids)
        tables = next((given for each in settings if isinstance(given := each.get("sources"), dict)), {})
        return {domain: Source.model_validate(table) for domain, table in tables.items()}

    @cached_property
    def takes_from(self) -> list["Origin"]:
        """A mix's datasets, an export's source, a grown tokenizer's parent, or a model's data and base."""
        version, parents = self.version, self.history.nodes[self.version.digest].parents
        if version.kind == MODEL:
            wanted = {*self.facts.datasets, self.facts.base}
        else:  # the whole of one dataset, mixed, may be that dataset again
            wanted = {*parents, version.digest if self.facts.mix else None}
        links = [link for link in used_versions(self.history.registry, version.run) if link.digest in wanted]
        fitting = {link.digest: link for link in links if version.kind in (link.kind, "export", MODEL)}
        found = (self.history.find(link, version) for link in fitting.values())
        return [origin for origin in found if origin and origin.version.digest in self.history.nodes]
