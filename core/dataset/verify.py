"""The checks of a dataset folder. They need no registry, and trust nothing that they can work out again."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tokenmill import progress
from tokenmill.arrays.documents import Documents
from tokenmill.arrays.ragged import Array
from tokenmill.arrays.tables import TableFile, map_table
from tokenmill.dataset.checking import Checker, Failure, Problem
from tokenmill.dataset.manifest import (
    ANCESTORS_FOLDER,
    MANIFEST_FILE,
    TOKENIZER_FOLDER,
    Encoding,
    Manifest,
    ShardEntry,
    Sidecar,
)
from tokenmill.dataset.repeats import ShardSet, content_keys, group_keys
from tokenmill.dataset.shard import SHARD_SCHEMA, describe_shard, layout_problems, token_dtype
from tokenmill.errors import CheckError
from tokenmill.io.files import is_inside
from tokenmill.io.hashing import artifact_digest, hash_folder, sha256_file
from tokenmill.tokenizer.ancestry import read_ancestors

SHARD_CHECKS = ("hashes", "sidecar", "schema", "offsets", "totals", "id_range")
CROSS_CHECKS = ("splits", "groups")

MAX_FAILURES = 20  # reported for each shard, and for each check across shards

_BATCH_TOKENS = 2_000_000
_REFERENCE_TOKENS = (4_000, 50_000)  # bounds on the 1% of a shard that the slower reference library encodes


class Apart(NamedTuple):
    """The files of a dataset whose folder holds only its manifest and tokenizers, as one in a store may."""

    hashes: Mapping[str, str]  # under which they are stored, by name
    hash_again: Callable[[Sequence[str]], Iterable[str | None]]  # reads those with these names


def check_folder(folder: Path, apart: Apart | None = None) -> Iterator[Failure]:
    """Check the manifest, its paths and the tokenizers. No other check is safe until this one has passed."""
    try:
        manifest = Manifest.read(folder)
    except CheckError as error:
        yield Failure.at("manifest", MANIFEST_FILE, None, str(error))
        return
    if failures := list(_check_paths(folder, manifest, apart)):
        yield from failures
        return
    if not any(entry.documents for _, entry in manifest.shards()):
        yield Failure.at("manifest", MANIFEST_FILE, None, "it lists no documents")
    names = [dropped.file for dropped in manifest.dropped]
    hashes = apart.hash_again(names) if apart else (sha256_file(folder / name) for name in names)
    for dropped, sha256 in zip(manifest.dropped, hashes, strict=True):
        if sha256 != dropped.sha256:
            yield Failure.at("hashes", dropped.file, None, "its SHA-256 is not the manifest's")
    for digest, name in tokenizer_folders(folder, manifest).items():
        paths = [name, *(path.relative_to(folder).as_posix() for path in (folder / name).rglob("*"))]
        if not all(is_inside(folder, path) for path in paths):
            yield Failure.at("paths", name, None, "a link in it leads out of the dataset's folder")
        elif (found := artifact_digest(hash_folder(folder / name))) != digest:
            yield Failure.at("tokenizer", name, None, f"its digest is {found}, not {digest}")
        elif digest != manifest.tokenizer and digest not in read_ancestors(folder / TOKENIZER_FOLDER):
            yield Failure.at("tokenizer", name, None, "the dataset's tokenizer was not grown from it")


def _check_paths(folder: Path, manifest: Manifest, apart: Apart | None) -> Iterator[Failure]:
    listed = [pair for _, e in manifest.shards() for pair in ((e.file, e.sha256), (e.sidecar, e.sidecar_sha256))]
    listed += [(entry.file, entry.sha256) for entry in manifest.dropped]
    counts = Counter(name for name, _ in listed)
    for name, sha256 in dict(listed).items():
        if not apart and not is_inside(folder, name):
            yield Failure.at("paths", name, None, "it lies outside the dataset's folder")
        elif not (name in apart.hashes if apart else (folder / name).is_file()):
            yield Failure.at("paths", name, None, "the file is missing")
        elif counts[name] > 1:
            yield Failure.at("paths", name, None, f"the manifest lists it {counts[name]} times")
        elif apart and apart.hashes[name] != sha256:
            yield Failure.at("hashes", name, None, "its SHA-256 is not the manifest's")


def tokenizer_folders(folder: Path, manifest: Manifest) -> dict[str, str]:
    """Return the digest and the relative folder of each tokenizer that a dataset carries."""
    ancestors = sorted((folder / ANCESTORS_FOLDER).glob("*"))
    folders = {f"sha256:{path.name}": f"{ANCESTORS_FOLDER}/{path.name}" for path in ancestors}
    return folders | {manifest.tokenizer: TOKENIZER_FOLDER}


@dataclass(frozen=True)
class ShardToCheck:
    path: Path
    sidecar_path: Path
    entry: ShardEntry
    split: str
    encoding: Encoding


def check_shard(shard: ShardToCheck, checkers: dict[str, Checker], *, deep: bool) -> list[Failure]:
    """Check one shard in full. `checkers` holds one for each of the dataset's tokenizers, by digest."""
    entry = shard.entry
    files = [(entry.file, shard.path, entry.sha256), (entry.sidecar, shard.sidecar_path, entry.sidecar_sha256)]
    if damaged := [name for name, path, sha256 in files if sha256_file(path) != sha256]:
        return [Failure.at("hashes", name, None, "its SHA-256 is not the manifest's") for name in damaged]
    problems = islice(_shard_problems(shard, checkers, deep), MAX_FAILURES)
    return [Failure.at(check, entry.file, row, message) for check, row, message in problems]


def _shard_problems(shard: ShardToCheck, checkers: dict[str, Checker], deep: bool) -> Iterator[Problem]:
    """Each step relies on the ones before it, so the first that fails is the last to run."""
    try:
        sidecar = Sidecar.parse(shard.sidecar_path.read_bytes(), shard.entry.sidecar)
    except CheckError as error:
        yield Problem("sidecar", None, str(error))
        return
    try:
        table = map_table(shard.path, schema=SHARD_SCHEMA)
    except CheckError as error:
        yield Problem("schema", None, str(error))
        return
    if problem := _layout_problem(table, shard.encoding) or _tokenizer_problem(sidecar, shard.encoding, checkers):
        yield problem
        return
    documents, checker = table.documents(), checkers[sidecar.tokenizer]
    problems = [*_total_problems(documents, shard, sidecar), *_id_problems(documents, checker.vocab_size)]
    yield from problems or _document_problems(documents, checker, _reference_rows(documents, shard.entry, deep))


def _layout_problem(table: TableFile, encoding: Encoding) -> Problem | None:
    dtype = token_dtype(encoding.vocab_size)
    if "tokens" in table.names and (found := table.tensor("tokens").dtype) != dtype:
        return Problem("schema", None, f"tokens is {found}; {encoding.vocab_size} ids need {dtype}")
    if ("loss_mask" in table.names) != (encoding.kind == "chat"):
        return Problem("schema", None, "a chat shard, and no other, must have the tensor loss_mask")
    return next((Problem(*problem) for problem in layout_problems(table)), None)


def _tokenizer_problem(sidecar: Sidecar, encoding: Encoding, checkers: dict[str, Checker]) -> Problem | None:
    if sidecar.tokenizer not in checkers:
        return Problem("tokenizer", None, f"it was made by {sidecar.tokenizer}, which is not the dataset's tokenizer")
    if (size := checkers[encoding.tokenizer].vocab_size) != encoding.vocab_size:
        return Problem("tokenizer", None, f"the tokenizer has {size} ids, but the manifest says {encoding.vocab_size}")
    return None


def _total_problems(documents: Documents, shard: ShardToCheck, sidecar: Sidecar) -> Iterator[Problem]:
    actual = describe_shard(documents, sha256=shard.entry.sha256, split=shard.split, tokenizer=sidecar.tokenizer)
    for name in ("documents", "tokens"):
        if (found := getattr(actual, name)) != (listed := getattr(shard.entry, name)):
            yield Problem("totals", None, f"it holds {found} {name}, but the manifest says {listed}")
    for name, found in actual:
        if found != getattr(sidecar, name):
            yield Problem("sidecar", None, f'"{name}" in {shard.entry.sidecar} does not describe this shard')


def _id_problems(documents: Documents, vocab_size: int) -> Iterator[Problem]:
    tokens = documents.ragged("tokens")
    if len(tokens.data) and tokens.data.max() >= vocab_size:
        for position in np.flatnonzero(tokens.data >= vocab_size)[:MAX_FAILURES]:
            row = int(np.searchsorted(tokens.offsets, position, "right")) - 1
            yield Problem("id_range", row, f"id {tokens.data[position]} is outside the vocabulary of {vocab_size}")


def _reference_rows(documents: Documents, entry: ShardEntry, deep: bool) -> Array:
    """Choose the documents for the reference library: all, or a sample seeded by the shard's hash and never empty."""
    lengths = documents.ragged("tokens").lengths
    if deep or not len(lengths):
        return np.arange(len(lengths))
    budget = max(np.clip(entry.tokens // 100, *_REFERENCE_TOKENS), lengths.min())
    order = np.random.default_rng(int(entry.sha256, 16)).permutation(np.flatnonzero(lengths <= budget))
    return np.sort(order[np.cumsum(lengths[order]) <= budget])


def _document_problems(documents: Documents, checker: Checker, reference: Array) -> Iterator[Problem]:
    for start, stop in documents.ragged("tokens").spans(_BATCH_TOKENS):
        progress.check_cancelled()
        rows = reference[(start <= reference) & (reference < stop)] - start
        for check, row, message in checker.check(documents.slice(start, stop), rows):
            if row is not None and (name := documents.ragged("id").string(start + row)):
                message += f" (its id is {name[:200]!r})"
            yield Problem(check, None if row is None else start + row, message)


def check_across(shards: ShardSet, names: Sequence[str], scratch: Path) -> Iterator[Failure]:
    """Check that no document and no group lies in two splits. The shards must have passed their own checks."""

    def place(number: Array) -> tuple[str, int]:
        shard = int(shards.shard_of(number))
        return names[shard], int(number - shards.starts[shard])

    for check, keys, noun in (("splits", content_keys, "its content"), ("groups", group_keys, "its group")):
        pairs = (
            pair
            for later, first, _ in shards.repeats(keys, scratch, within_splits=False)
            for pair in zip(later, first, strict=True)
        )
        for later, first in islice(pairs, MAX_FAILURES):
            file, row = place(first)
            yield Failure.at(check, *place(later), f"{noun} is in another split too: {file}, document {row}")
