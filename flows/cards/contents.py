"""What a version holds of each domain, and what has been stated about that domain's source."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from tokenmill.cleaning.funnel import REST
from tokenmill.corpus.domains import OTHER
from tokenmill.dataset.manifest import Amount
from tokenmill.flows.cards.history import History, Origin
from tokenmill.json_records import JsonRecord
from tokenmill.proof.sources import Source
from tokenmill.storage.records import MODEL, is_corpus

NOT_STATED = "not stated"
UNKNOWN = "(unknown)"


class Stated(JsonRecord):
    """The source of one domain of the version `ref`, which read it from files."""

    ref: str
    domain: str
    license: str
    url: str | None = None
    collected: str | None = None
    description: str | None = None


class Share(JsonRecord):
    """With several `sources`, the record does not say how much came from which. `bytes` are a sample's text."""

    domain: str
    sources: list[Stated]
    documents: int | None = None
    tokens: int | None = None
    bytes: int | None = None


class Contents(JsonRecord):
    ref: str
    shares: list[Share]


def contents_of(history: History) -> list[Contents]:
    """A mix stands for itself. A model, an export or a grown tokenizer lists each thing that it has its text from."""
    listed = [history.subject]
    for origin in listed:
        listed += [each for each in origin.takes_from if origin.version.kind != "dataset" and each not in listed]
    return [
        Contents(ref=origin.ref, shares=_shares(origin))
        for origin in listed
        if origin.version.kind not in ("export", MODEL) or not origin.takes_from
    ]


def _shares(origin: Origin) -> list[Share]:
    facts = origin.facts
    if origin.version.kind == "tokenizer":
        shares = list(_learned(origin))
    elif facts.mix:
        shares = list(_mixed(origin))
    elif origin.takes_from:  # a teacher's output keeps no count of the domains
        theirs = (share for source in origin.takes_from for share in _shares(source))
        return [Share(domain=share.domain, sources=share.sources) for share in theirs]
    else:
        shares = [_counted(domain, [_stated(origin, domain)], amount) for domain, amount in facts.domains.items()]
    documents = (facts.documents or 0) - sum(share.documents or 0 for share in shares)
    if documents > 0 or not shares:
        label, tokens = REST if shares else UNKNOWN, facts.tokens and facts.tokens - sum(s.tokens or 0 for s in shares)
        sources = [*_unlisted(origin, facts.domains), _unstated(origin, label)]
        shares.append(Share(domain=label, sources=sources, documents=documents or None, tokens=tokens))
    return shares


def _counted(domain: str, sources: list[Stated], amount: Amount) -> Share:
    return Share(domain=domain, sources=sources, documents=amount.documents, tokens=amount.tokens)


def _stated(origin: Origin, domain: str) -> Stated:
    source = origin.stated.get(domain, Source())
    return Stated(ref=origin.ref, domain=domain, **dict(source) | {"license": source.license or NOT_STATED})


def _unlisted(origin: Origin, listed: Collection[str]) -> list[Stated]:
    """Return the sources of the domains that it may hold under another name, so that no licence is lost."""
    read = set(origin.outcome.funnel or [REST])
    return [_stated(origin, name) for name in origin.stated if name not in listed and (name in read or REST in read)]


def _unstated(origin: Origin, domain: str) -> Stated:
    return Stated(ref=origin.ref, domain=domain, license=NOT_STATED)


def _mixed(mix: Origin) -> Iterator[Share]:
    """A mix by release 0.1.0 counted its domains, but not which dataset gave how much of each."""
    theirs = {source.version.digest: _shares(source) for source in mix.takes_from}
    groups: list[tuple[list[str], Mapping[str, Amount]]] = [(list(theirs), mix.facts.domains)]
    if mix.facts.drawn is not None:
        groups = [([digest], domains) for digest, domains in mix.facts.drawn.items()]
    for digests, domains in groups:
        for domain, amount in domains.items():
            sources = [each for digest in digests for each in _sources_of(theirs.get(digest, []), domain)]
            yield _counted(domain, list(dict.fromkeys(sources)) or [_unstated(mix, domain)], amount)


def _sources_of(shares: list[Share], domain: str) -> list[Stated]:
    """A domain that is not listed may be among the rest."""
    sources = [source for share in shares for source in share.sources]
    return [each for each in sources if each.domain == domain] or [s for s in sources if s.domain in (REST, UNKNOWN)]


def _learned(tokenizer: Origin) -> Iterator[Share]:
    """Training takes a sample, and growth counts the words of whole documents, or is given such counts."""
    outcome, grown = tokenizer.outcome, bool(tokenizer.takes_from)
    if outcome.sample and not grown:
        for domain, sampled in outcome.sample.domains.items():
            unweighted = domain == OTHER and tokenizer.run.settings.get("domain_field")
            others = _unlisted(tokenizer, outcome.sample.domains) if unweighted else []
            yield Share(domain=domain, sources=[_stated(tokenizer, domain), *others], bytes=sampled.bytes)
        return
    kept = Counter({domain: funnel.kept for domain, funnel in (outcome.funnel or {}).items()})
    for file in () if outcome.funnel else filter(is_corpus, tokenizer.inputs):
        kept[UNKNOWN if tokenizer.run.settings.get("domain_field") else file.domain] += file.written or 0
    for domain, documents in kept.items():
        yield Share(domain=domain, sources=[_stated(tokenizer, domain)], documents=documents or None)
    if tokenizer.run.settings.get("contributions"):
        yield Share(domain="(contributions)", sources=[_unstated(tokenizer, "(contributions)")])
