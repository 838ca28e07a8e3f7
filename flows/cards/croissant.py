"""A card as Croissant 1.0. Users' text is only ever a plain string: never a key, an id or a link."""

import json
from collections.abc import Iterator
from pathlib import PurePosixPath
from urllib.parse import quote

from tokenmill.errors import list_counts
from tokenmill.flows.cards.card import Card
from tokenmill.flows.cards.cleaning import Cleaning
from tokenmill.flows.cards.contents import NOT_STATED, Share, Stated
from tokenmill.io.files import JsonObject
from tokenmill.storage.records import StoredFile

_TERMS = (
    "citeAs", "column", "equivalentProperty", "extract", "field", "fileObject", "fileProperty", "fileSet", "format",
    "includes", "isLiveDataset", "jsonPath", "key", "md5", "parentField", "path", "recordSet", "references", "regex",
    "repeated", "replace", "samplingRate", "separator", "source", "subField", "transform",
)  # fmt: skip

# The format's standard context, written out so that a reader fetches nothing.
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    **{term: f"cr:{term}" for term in _TERMS},
}
_MEDIA_TYPES = {".json": "application/json", ".jsonl": "application/jsonlines", ".parquet": "application/x-parquet"}


def as_croissant(card: Card) -> str:
    """Croissant knows only datasets, so a model or a tokenizer is described as a set of files."""
    summary = f"The {card.kind} {card.ref}, registered by tokenmill {card.release}."
    document = {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": card.name,
        "version": f"{card.number}.0.0",
        "identifier": card.digest,
        "description": " ".join([summary, *card.alerts, *(f"To reproduce: `{line}`." for line in card.reproduce)]),
        "datePublished": f"{card.created_at:%Y-%m-%d}",
        "license": card.licenses if card.is_data else [NOT_STATED],
        "inLanguage": card.languages,
        "size": _amounts(card.facts.documents, card.facts.tokens, None),
        "hasPart": [_share(each.ref, share) for each in card.contents for share in each.shares],
        "isBasedOn": [
            {"@type": "sc:CreativeWork", "name": each.name, "identifier": each.digest, "creativeWorkStatus": each.state}
            for each in card.ancestors
        ],
        "rai:dataPreprocessingProtocol": [line for cleaning in card.cleaning for line in _cleaning(cleaning)],
        "rai:dataReleaseMaintenancePlan": "\n".join(card.takedowns),
        "rai:dataLimitations": [*card.alerts, *card.limits],
        "distribution": [_file(number, file) for number, file in enumerate(card.files, 1)],
    }
    return json.dumps(_given(document), indent=2).replace("<", "\\u003c") + "\n"  # such JSON is often put in a page


def _given(values: JsonObject) -> JsonObject:
    return {key: value for key, value in values.items() if value}


def _amounts(documents: int | None, tokens: int | None, size: int | None) -> list[JsonObject]:
    amounts = {"documents": documents, "tokens": tokens, "sampled bytes": size}
    return [{"@type": "sc:QuantitativeValue", "value": n, "unitText": u} for u, n in amounts.items() if n is not None]


def _share(ref: str, share: Share) -> JsonObject:
    return _given(
        {
            "@type": "sc:CreativeWork",
            "name": share.domain,
            "isPartOf": ref,
            "size": _amounts(share.documents, share.tokens, share.bytes),
            "isBasedOn": list(map(_source, share.sources)),
        }
    )


def _source(source: Stated) -> JsonObject:
    named = {"@type": "sc:CreativeWork", "name": source.domain, "isPartOf": source.ref, "license": source.license}
    return _given(named | {"url": source.url, "temporal": source.collected, "description": source.description})


def _cleaning(cleaning: Cleaning) -> Iterator[str]:
    lines = list(cleaning.remarks)
    for verb, rules in (("dropped", cleaning.dropped), ("altered", cleaning.repaired)):
        for rule in rules:
            amount = "an unknown number of" if rule.documents is None else f"{rule.documents:,}"
            lines.append(f"{rule.name}{f' ({rule.setting})' if rule.setting else ''} {verb} {amount} documents.")
    for domain, funnel in cleaning.funnel.items():
        lost = list_counts(funnel.dropped) or "none"
        lines.append(f"Of the domain {domain}, {funnel.read:,} were read and {funnel.kept:,} kept. Dropped: {lost}.")
    lines += [f"Kept by language: {list_counts(cleaning.languages)}."] if cleaning.languages else []
    lines += [f"Screened for the benchmark {each.name} (SHA-256 {each.sha256})." for each in cleaning.benchmarks]
    lines += [f"Not done: {'; '.join(cleaning.not_done)}."] if cleaning.not_done else []
    return (f"{cleaning.ref}: {line}" for line in lines)


def _file(number: int, file: StoredFile) -> JsonObject:
    return {
        "@type": "cr:FileObject",
        "@id": f"file-{number}",
        "name": file.name,
        "contentUrl": quote(file.name),
        "contentSize": f"{file.size} B",
        "encodingFormat": _MEDIA_TYPES.get(PurePosixPath(file.name).suffix, "application/octet-stream"),
        "sha256": file.sha256,
    }
