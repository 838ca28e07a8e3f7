"""What a search for documents found: the files that hold them, and all that they reached."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tokenmill.arrays.hash_sets import NO_KEYS
from tokenmill.arrays.ragged import Array
from tokenmill.sampling.sample import COUNTS_FILE
from tokenmill.storage.records import MODEL, Artifact, StoredFile, Takedown


@dataclass(frozen=True)
class Match:
    """A document that was found: its number in the file, and the input's hash and record that it came from."""

    document: int
    content_hash: str
    id: str
    domain: str
    source: str
    record: int


@dataclass(frozen=True)
class Hit:
    """A file that holds some of the documents. With no `count`, it keeps no hashes and only may hold them.

    Without `content` it has neither text nor ids, but names the documents beside figures or a verdict.
    """

    file: StoredFile
    count: int | None = None
    documents: Sequence[Match] = ()
    content: bool = True


@dataclass
class Stored:
    """With `has_sidecars` it is a dataset whose shards keep no hashes: files beside them name the documents."""

    artifact: Artifact
    kind: str
    refs: list[str] = field(default_factory=list)
    has_sidecars: bool = False
    of_actions: bool = False


@dataclass
class Erased:
    """An artifact that was purged. `trace` has the hashes of all its documents, where those were kept."""

    kind: str
    trace: Artifact | None
    takedown: int | None
    refs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Learner:
    """A tokenizer whose sample has, or had, `count` of the documents; with None, perhaps some."""

    ref: str
    digest: str
    sample: str | None
    count: int | None


@dataclass(frozen=True)
class PurgedVersion:
    """It held `count` of the documents; with None, perhaps some. `takedown` erased it, for these or for others."""

    ref: str
    kind: str
    digest: str
    count: int | None
    takedown: int | None


@dataclass(frozen=True)
class ReachedModel:
    """`datasets` are the datasets and exports with the documents that it, or its base, was trained on."""

    ref: str
    digest: str
    datasets: list[str]
    tokenizers: list[str]


@dataclass
class Findings:
    """`hashes` are those asked for and those that the documents turned out to have, before and after any edits."""

    stored: dict[str, Stored]
    children: dict[str, list[str]]
    erased: dict[str, Erased] = field(default_factory=dict)
    models: dict[str, list[str]] = field(default_factory=dict)  # their refs, by digest
    removed: dict[str, list[str]] = field(default_factory=dict)  # the refs of other versions that `rm` took
    read_by: dict[str, set[str]] = field(default_factory=dict)  # the input files asked for that each run read
    made_by: dict[str, set[str]] = field(default_factory=dict)  # what each of those runs made
    kept_from: dict[str, set[str]] = field(default_factory=dict)  # the files of which takedowns left each nothing
    everywhere: bool = True
    runs_seen: int = 0
    hashes: Array = field(default_factory=lambda: NO_KEYS)
    sources: Array = field(default_factory=lambda: NO_KEYS)
    origins: Array = field(default_factory=lambda: NO_KEYS)  # the input files that the documents came from
    near_copies: Array = field(default_factory=lambda: NO_KEYS)  # other documents, which --near-dedup dropped for these
    dropped_by: list[str] = field(default_factory=list)  # datasets that name some only among what they left out
    documents: int = 0
    hits: dict[str, list[Hit]] = field(default_factory=dict)  # by artifact
    held: dict[str, int | None] = field(default_factory=dict)  # by erased dataset
    trained: dict[str, int | None] = field(default_factory=dict)  # by sample or counts: those not merely held out
    read_whole: set[str] = field(default_factory=set)  # tokenizers with no sample, whose run read the documents' files
    nameless: list[str] = field(default_factory=list)  # samples that hold the text, and do not say in which document
    takedowns: list[Takedown] = field(default_factory=list)  # those that keep some of the documents out
    unreadable: list[str] = field(default_factory=list)

    def datasets(self) -> list[tuple[str, str]]:
        """Return the ref and the digest of each dataset that has a hit."""
        return [(ref, d) for d in self.hits if self.stored[d].kind == "dataset" for ref in self.stored[d].refs]

    def others(self) -> dict[str, Stored]:
        """Return the rest of what has a hit, by digest."""
        named = {digest for _, digest in self.datasets()}
        return {digest: self.stored[digest] for digest in self.hits if digest not in named}

    def doomed(self) -> dict[str, int]:
        """Return the sizes, by hash, of the files with a hit. A list of dropped documents stays with its dataset."""
        kept = {file.sha256 for d, each in self.stored.items() if d not in self.hits for file in each.artifact.files}
        files = (hit.file for hits in self.hits.values() for hit in hits)
        return {file.sha256: file.size for file in files if file.sha256 not in kept}

    def tokenizers(self) -> list[Learner]:
        found: dict[str, Learner] = {}
        origins = sorted(self.trained.items(), key=lambda item: -(item[1] or 0))
        for origin, count in [*origins, *((digest, None) for digest in sorted(self.read_whole))]:
            for digest in self._below(origin, lambda _: True):
                for ref in self._names(digest) if digest in self.stored and self._kind(digest) == "tokenizer" else ():
                    found.setdefault(ref, Learner(ref, digest, origin if origin in self.trained else None, count))
        return list(found.values())

    def purged(self) -> list[PurgedVersion]:
        return [
            PurgedVersion(ref, self.erased[digest].kind, digest, count, self.erased[digest].takedown)
            for dataset, count in self.held.items()
            for digest in self._below(dataset, lambda child: child in self.erased and self._kind(child) == "export")
            for ref in self.erased[digest].refs
        ]

    def reached_models(self) -> list[ReachedModel]:
        """A mix of a dataset may have drawn none of the documents, so the way to a model leads through no other."""
        found: dict[str, ReachedModel] = {}

        def below(origin: str) -> Iterator[ReachedModel]:
            for digest in self._below(origin, lambda child: self._kind(child) in ("export", MODEL)):
                for ref in self.models.get(digest, ()):
                    yield found.setdefault(ref, ReachedModel(ref, digest, [], []))

        named = [(ref, digest) for digest in self.hits for ref in self._names(digest)]
        for ref, digest in [*named, *((each.ref, each.digest) for each in self.purged())]:
            for model in below(digest):
                model.datasets.append(ref)
        for learner in self.tokenizers():
            for model in below(learner.digest):
                model.tokenizers.append(learner.ref)
        return list(found.values())

    def grown(self) -> list[str]:
        """Return the tokenizers whose sample has word counts in place of passages."""
        samples = (d for d, each in self.stored.items() if any(f.name == COUNTS_FILE for f in each.artifact.files))
        children = {child for digest in samples for child in self.children.get(digest, ())}
        return sorted(ref for child in children if self._kind(child) == "tokenizer" for ref in self._names(child))

    def made_from_purged(self) -> list[str]:
        """Return the tokenizers and models behind which lies text that is gone, and can no longer be searched."""
        below = {digest for erased in self.erased for digest in self._below(erased, lambda _: True)}
        tokenizers = (self._names(digest) for digest in below if self._kind(digest) == "tokenizer")
        return sorted(ref for refs in (*tokenizers, *(self.models.get(each, []) for each in below)) for ref in refs)

    def unsearched(self) -> list[str]:
        """Return what a model used, and `gc` had deleted before that was recorded."""
        return [ref for digest in self.removed if self._kind(digest) is None for ref in self._names(digest)]

    def _names(self, digest: str) -> list[str]:
        """A removed version still counts if a model was recorded with it."""
        if digest in self.stored and self.stored[digest].refs:
            return self.stored[digest].refs
        is_used = digest in self.removed and self.models.keys() & self._below(digest, lambda _: True)
        return self.removed[digest] if is_used else []

    def _kind(self, digest: str) -> str | None:
        known = self.stored.get(digest) or self.erased.get(digest)
        return MODEL if digest in self.models else known.kind if known else None

    def _below(self, digest: str, follow: Callable[[str], bool]) -> list[str]:
        """Return an artifact and its descendants, nearer ones first."""
        seen, found = {digest}, [digest]
        for each in found:
            new = [child for child in self.children.get(each, ()) if child not in seen and follow(child)]
            seen.update(new)
            found += new
        return found
