"""`tokenmill peek`: documents as a model gets them, token by token."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators
from rich.text import Text

from tokenmill.cli.output import Home, Json, console, print_json, printable, say
from tokenmill.dataset.browse import Browser, Excerpt
from tokenmill.dataset.manifest import MANIFEST_FILE, TOKENIZER_FOLDER, Manifest
from tokenmill.errors import InputError
from tokenmill.io.locations import is_url
from tokenmill.json_records import to_json
from tokenmill.kinds import kind_of
from tokenmill.storage.records import Artifact
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.base import Store

_BOUNDARY, _OPEN, _CLOSE = "│", "⟦", "⟧"
_ESCAPES = {ord(mark): mark.encode("unicode_escape").decode() for mark in (_BOUNDARY, _OPEN, _CLOSE)}
_NATURAL = validators.Number(gte=0)


def peek(
    dataset: Annotated[str, Parameter(help="A reference, or a dataset's folder.")],
    /,
    *,
    split: Annotated[str | None, Parameter(help="By default train, or else the first with documents.")] = None,
    count: Annotated[int, Parameter(alias="-n", help="How many documents.", validator=_NATURAL)] = 3,
    start: Annotated[int, Parameter(help="How many documents to pass over.", validator=_NATURAL)] = 0,
    domain: Annotated[str | None, Parameter(help="Only documents of this domain.")] = None,
    id: Annotated[str | None, Parameter(help="Only documents with this id.")] = None,
    max_tokens: Annotated[int, Parameter(help="The most tokens shown of each.", validator=_NATURAL)] = 2000,
    home: Home = None,
    json: Json = False,
) -> None:
    opened, locations = open_dataset(dataset, home)
    split = opened.choose_split(split)
    labels = {name: label for name, label in (("domain", domain), ("id", id)) if label is not None}
    documents = list(islice(opened.documents(split, start=start, labels=labels, max_tokens=max_tokens), count))
    if json:
        listed = [to_json(document) | {"location": locations.get(document.source)} for document in documents]
        print_json({"kind": opened.manifest.kind, "split": split, "documents": listed})
        return
    for document in documents:
        _print_document(document, locations.get(document.source))
    if not documents:
        say(f'No document of the split "{split}" matches.')
    elif opened.manifest.kind == "chat":
        say(f"{_BOUNDARY} divides tokens; {_OPEN}these{_CLOSE} are trained.", style="dim")


def open_dataset(dataset: str, home: str | None) -> tuple[Browser, dict[str, str]]:
    """Return the dataset, and where the run that made it found each input."""
    if is_url(dataset):
        raise InputError("A dataset cannot be read from a URL here. Give its reference, or a local copy's folder.")
    path = Path(dataset)
    if path.name == MANIFEST_FILE or (path / MANIFEST_FILE).is_file() or dataset.startswith(("/", ".")):
        folder = path.parent if path.name == MANIFEST_FILE else path
        return Browser.of_folder(folder), {}
    with Registry.open(home) as registry:
        version = registry.get(dataset, "dataset")
        locations = {file.sha256: file.location for file in registry.inputs(version.run)} if version.run else {}
    kind_of(version.details).require_documents(version.ref)
    if is_url(version.path):
        return _remote(registry.store, version.artifact), locations
    return Browser.of_folder(Path(version.path)), locations


def _remote(store: Store, artifact: Artifact) -> Browser:
    """Download the manifest and the tokenizer now, and a shard only when it is needed."""
    prefix = f"{TOKENIZER_FOLDER}/"
    files = [replace(file, name=file.name[len(prefix) :]) for file in artifact.files if file.name.startswith(prefix)]
    manifest = Manifest.parse(store.file(artifact.file(MANIFEST_FILE)).read_bytes(), MANIFEST_FILE)
    return Browser(manifest, store.folder(Artifact.of(files)), lambda name: store.file(artifact.file(name)))


def _print_document(document: Excerpt, location: str | None) -> None:
    origin = location or f"sha256:{document.source[:12]}"
    labels = [f"{name} {label}" for name in ("domain", "group", "id") if (label := getattr(document, name))]
    size = f"{document.length:,} tokens" + ("" if document.trained is None else f", {document.trained:,} trained")
    heading = "  ".join([f"#{document.index}", f"{origin}, record {document.record}", *labels, size])
    say(heading.replace("\n", "\\n"), style="bold")
    text = Text.assemble(*_spans(document.pieces, document.loss_mask))
    if left := document.length - len(document.tokens):
        text.append(f" … {left:,} more tokens; raise --max-tokens to see them", "dim")
    console().print(text, end="\n\n", soft_wrap=True)


def _spans(pieces: Sequence[str], mask: Sequence[int] | None) -> Iterator[tuple[str, str]]:
    """Yield text and style. Trained spans are bracketed as well as coloured, so that they survive a pipe."""
    pairs = zip(pieces, mask or [0] * len(pieces), strict=True)
    for trained, run in groupby(pairs, key=lambda pair: pair[1]):
        if trained:
            yield _OPEN, "bold green"
        for number, (piece, _) in enumerate(run):
            if number:
                yield _BOUNDARY, "dim"
            yield printable(piece.translate(_ESCAPES)).replace("\n", "\\n\n"), "green" if trained else ""
        if trained:
            yield _CLOSE, "bold green"
