"""A card's facts, which both formats print. It holds no path, no account's name and no takedown's note."""

from collections.abc import Iterator
from datetime import datetime

from tokenmill.errors import InputError
from tokenmill.flows.cards.cleaning import Cleaning, cleaning_of, reads_files
from tokenmill.flows.cards.contents import Contents, Stated, contents_of
from tokenmill.flows.cards.history import Facts, History, Origin
from tokenmill.json_records import JsonRecord
from tokenmill.storage.lookups import erased_by
from tokenmill.storage.records import MODEL, Node, State, StoredFile
from tokenmill.storage.registry import Registry
from tokenmill.storage.upkeep.aliases import GATE, REPRODUCE

_CHECKS_READ = 200


class Ancestor(JsonRecord):
    """`name` is a reference, or the kind of something that has none, such as a sample."""

    name: str
    digest: str
    state: State


class Card(JsonRecord):
    """`languages` is None unless all its text was identified. `alerts` go first, and `limits` say what is unknown."""

    ref: str
    kind: str
    name: str
    number: int
    digest: str
    created_at: datetime
    release: str
    facts: Facts
    files: tuple[StoredFile, ...]
    is_data: bool  # a dataset, or a dataset's export
    alerts: list[str]
    contents: list[Contents]
    languages: list[str] | None
    cleaning: list[Cleaning]
    takedowns: list[str]
    limits: list[str]
    ancestors: list[Ancestor]
    checks: dict[str, bool]
    reproduce: list[str]

    @property
    def sources(self) -> list[Stated]:
        return list({source: None for each in self.contents for share in each.shares for source in share.sources})

    @property
    def licenses(self) -> list[str]:
        return sorted({source.license for source in self.sources})


def make_card(registry: Registry, ref: str) -> Card:
    version = registry.get(ref, gone=True)
    try:
        return _card(History(registry, version))
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{version.ref}: its record, or an ancestor's, has a form that this release cannot read. If a newer "
            "tokenmill made it, upgrade; otherwise run `tokenmill audit` where it was made."
        ) from error


def _card(history: History) -> Card:
    subject, version, cleaning = history.subject, history.subject.version, cleaning_of(history)
    recent = history.registry.checks(version.ref, limit=_CHECKS_READ)
    checks = {check.name: check.passed for check in reversed(recent) if check.name != GATE}
    failed = [name for name, passed in checks.items() if not passed]
    purges = list(_purges(history))
    data = [each for each in subject.takes_from if each.version.kind != MODEL] if version.kind == MODEL else [subject]
    lost = [origin.ref for origin in data if _needs_what_was_purged(origin)]
    return Card(
        ref=version.ref,
        kind=version.kind,
        name=version.name,
        number=version.number,
        digest=version.digest,
        created_at=version.created_at,
        release=str(history.registry.run(version.run).packages.get("tokenmill", "unknown")),
        facts=subject.facts,
        files=version.artifact.files,
        is_data=subject.facts.documents is not None,
        alerts=[
            *[f"This version has been {version.state}."] * (version.state != "stored"),
            *[f"It failed its latest check of: {', '.join(failed)}."] * bool(failed),
            *["A takedown has reached it, or something that it was made from. See Takedowns."] * bool(purges),
        ],
        contents=contents_of(history),
        languages=_languages(history),
        cleaning=cleaning,
        takedowns=[
            *purges,
            *(f"{ref} cannot be reproduced without the documents that were purged." for ref in lost),
            *_takedowns(history, cleaning, purged=bool(purges)),
        ],
        limits=[
            *dict.fromkeys(text for origin in history.origins for text in _limits(origin)),
            *_remarks(history, checks),
        ],
        ancestors=[Ancestor(name=_name(node), digest=node.digest, state=node.state) for node in history.nodes.values()][
            1:
        ],
        checks=checks,
        reproduce=[f"tokenmill reproduce {origin.ref}" for origin in data if origin.ref not in lost],
    )


def _needs_what_was_purged(origin: Origin) -> bool:
    """`reproduce` repeats one run: it makes that run's artifacts again, and takes what it used as it is."""
    version, nodes = origin.version, origin.history.nodes
    purged = {digest for digest, node in nodes.items() if node.state == "purged"}
    if version.state == "purged" or purged.intersection(nodes[version.digest].parents):
        return True
    return bool(purged) and any(step.digest in purged for step in origin.history.registry.steps(version.run))


def _name(node: Node) -> str:
    return ", ".join(node.refs) or node.kind


def _languages(history: History) -> list[str] | None:
    """Of the text that was read from files. A mix may not hold every language of its datasets."""
    counts = [each.outcome.languages for each in history.origins if reads_files(each) or not each.takes_from]
    return (
        None if None in counts else sorted({code for each in counts for code, count in (each or {}).items() if count})
    )


def _purges(history: History) -> Iterator[str]:
    """Say what was purged in the lineage, and what follows for that which was made from it."""
    purged = {origin.version.digest for origin in history.origins if origin.version.state == "purged"}
    purged |= {digest for digest, node in history.nodes.items() if node.state == "purged"}
    numbers = erased_by(history.registry, purged)
    for node in (node for node in history.nodes.values() if node.digest in purged):
        if node.kind == "counts" and purged.intersection(node.parents):  # told with their sample
            continue
        day = f" on {node.tombstone.at:%Y-%m-%d}" if node.tombstone else ""
        by = f" by takedown {numbers[node.digest]}" if node.digest in numbers else ""
        subject = _name(node) if node.refs else f"The {node.kind} {node.digest[:19]}"
        sentences = [f"{subject} held documents that have been taken down, and was purged{day}{by}."]
        for child in (each for each in history.nodes.values() if node.digest in each.parents and each.refs):
            if child.kind == MODEL:
                sentences.append(f"{_name(child)} was trained on it, and a purge does not change a model.")
            elif child.kind == "tokenizer":
                sentences.append(f"{_name(child)} learned from it, and a purge does not change a tokenizer.")
            elif child.state == "stored":
                sentences.append(f"{_name(child)} was made from it, and was not purged.")
            elif child.state == "removed":
                sentences.append(f"{_name(child)} was made from it, and may have held them too.")
        yield " ".join(sentences)


def _takedowns(history: History, cleaning: list[Cleaning], *, purged: bool) -> Iterator[str]:
    for each in cleaning:
        for applied in each.takedowns:
            name = f"takedown {applied.number} ({applied.digest})"
            yield f"Documents that {name} kept out of {each.ref}: {applied.documents:,}."
    standing = history.registry.takedowns()
    if not purged:
        yield f"Nothing in its lineage has been purged. Takedowns on record in this registry: {len(standing):,}."
    if any(takedown.state == "unfinished" for takedown in standing):
        yield "A purge in this registry is unfinished."
    if gone := [_name(node) for node in history.nodes.values() if node.state == "removed"]:
        yield f"What was removed ({', '.join(gone)}) cannot be searched, so a later takedown may concern it unnoticed."
    if pulled := [origin.ref for origin in history.origins if _was_pulled(origin)]:
        yield f"What came from another registry ({', '.join(pulled)}) may have met a takedown there since."


def _was_pulled(origin: Origin) -> bool:
    events = origin.history.registry.events(digest=origin.version.digest)
    return any(e.action == "version" and e.ref == origin.ref and e.why.startswith("pulled from ") for e in events)


def _limits(origin: Origin) -> Iterator[str]:
    facts, run, ref = origin.facts, origin.run, origin.ref
    if origin.version.kind == MODEL:
        yield (
            f"The training of {ref} was not observed. Its data is what its recorder stated; which splits, and how much "
            "of them, it saw is not on record."
        )
    elif run.flow == "import":
        place = f" from {facts.hub_id} at {facts.revision}" if facts.hub_id else ""
        yield f"{ref} was imported{place}, so what went into it is not on record."
    elif origin.version.kind == "export":
        yield f"The shares are those of the source of {ref}, whose format may add or leave out marks between documents."
    elif facts.teacher:
        yield (
            f"{ref} holds the output of the teacher model {facts.teacher}, whose own data and licence are not on "
            "record. Nor is how much of each domain it took."
        )
    elif facts.mix and facts.drawn is None:
        yield f"Where several datasets of {ref} have the same domain, how much of it came from each is not on record."
    if facts.mix:
        yield f"Cleaning and languages were counted over the whole of each dataset that {ref} drew a part of."
    if run.settings.get("contributions"):
        yield f"{ref} learned from word counts that others contributed, whose text and cleaning are not on record."
    if origin.version.kind == "tokenizer" and origin.outcome.sample and run.settings.get("domain_field"):
        yield f'In the sample of {ref}, "other" stands for every domain that had no weight.'
    if origin.version.kind == "tokenizer" and reads_files(origin) and (origin.takes_from or not origin.outcome.sample):
        yield f"The documents counted for {ref} include any that it held out."
    if reads_files(origin) and origin.outcome.funnel is None:
        yield f"The run that gave {ref} did not count what it dropped for each domain."


def _remarks(history: History, checks: dict[str, bool]) -> Iterator[str]:
    subject = history.subject
    yield "Licences and descriptions are what the makers stated for each source. Nothing has checked them."
    if subject.facts.documents is None:
        yield f"They are the licences of the text. That of the {subject.version.kind} itself is not stated."
    if subject.version.kind == MODEL:
        parents = history.nodes[subject.version.digest].parents
        own = {origin.version.digest for origin in subject.takes_from}
        others = [history.nodes[digest] for digest in parents if digest not in own]
        if data := [_name(node) for node in others if node.kind in ("dataset", MODEL)]:
            yield f"The same files were also recorded as made from {', '.join(data)}, which is not counted here."
    if subject.version.kind in (MODEL, "dataset") or subject.facts.documents is not None:
        yield "What a tokenizer learned from is on its own card."
    if subject.version.kind != MODEL and REPRODUCE not in checks:
        yield "No reproduction of it is on record."
